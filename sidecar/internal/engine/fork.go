package engine

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The bounds of one commit of a fork.
const (
	forkEvents = 1000
	forkBytes  = 1 << 20
)

// ForkWorkflow copies a workflow, as of one moment, up to a checkpoint.
func (e *Engine) ForkWorkflow(ctx context.Context, c Caller, req *pb.ForkWorkflowRequest) (*pb.ForkWorkflowResponse, error) {
	return inspect(ctx, e, req.GetWorkflowId(), func(tx *workflow.Tx, src *logs.Source) (*pb.ForkWorkflowResponse, error) {
		fork, err := tx.Fork(req, e.randomBytes())
		if err != nil || tx.Err() != nil {
			return nil, err
		}
		resp := &pb.ForkWorkflowResponse{Cut: fork.Cut}
		if req.GetDryRun() {
			return resp, nil
		}
		f := &forking{Engine: e, caller: c, id: req.GetForkId(), fork: fork, original: tx, src: src, copied: map[journal.Ref]bool{}}
		if err := f.copyAll(ctx); err != nil {
			return nil, err
		}
		resp.Workflow, err = view(ctx, e, f.id, func(tx *workflow.Tx, _ *logs.Source) (*pb.Workflow, error) {
			return tx.Summary(), tx.Exists()
		})
		e.dispatcher.NoteWorkers(resp.GetWorkflow())
		return resp, err
	})
}

// A forking is the work of one ForkWorkflow call. It copies the original in bounded commits.
type forking struct {
	*Engine
	caller   Caller
	id       string
	fork     *workflow.Fork
	original *workflow.Tx
	src      *logs.Source
	copied   map[journal.Ref]bool
	through  uint64
}

func (f *forking) copyAll(ctx context.Context) error {
	// Nothing is uploaded to an ID that would be refused.
	if _, err := view(ctx, f.Engine, f.id,
		func(tx *workflow.Tx, _ *logs.Source) (*pb.ForkCopied, error) { return tx.BeginFork(f.fork) }); err != nil {
		return err
	}
	if err := f.copyChunks(ctx, txn.Event{Payload: f.fork.Input}); err != nil {
		return err
	}
	copied, err := decide(ctx, f.Engine, f.caller, f.id, func(tx *workflow.Tx) (*pb.ForkCopied, error) { return tx.BeginFork(f.fork) })
	if err != nil || copied.GetComplete() {
		return err
	}
	f.through = copied.GetThroughSequence()

	var batch []txn.Event
	size := 0
	for event, err := range f.src.Events(f.through+1, f.original.Sequence()) {
		if err != nil {
			return err
		}
		for _, c := range f.fork.Copy(event.Event) {
			batch, size = append(batch, c), size+len(c.Payload.Bytes)
		}
		if len(batch) >= forkEvents || size >= forkBytes {
			if err := f.commit(ctx, batch, &pb.ForkCopied{ThroughSequence: event.Sequence}); err != nil {
				return err
			}
			batch, size = nil, 0
		}
	}
	return f.commit(ctx, append(batch, f.fork.Closing()...), &pb.ForkCopied{ThroughSequence: f.original.Sequence(), Complete: true})
}

func (f *forking) commit(ctx context.Context, batch []txn.Event, to *pb.ForkCopied) error {
	if err := f.original.Err(); err != nil {
		return err
	}
	for _, event := range batch {
		if err := f.copyChunks(ctx, event); err != nil {
			return err
		}
	}
	from := f.through
	f.through = to.GetThroughSequence()
	return transact(ctx, f.Engine, f.caller, f.id, func(_ *transaction, tx *workflow.Tx) error {
		return tx.ExtendFork(f.fork, from, batch, to)
	})
}

// copyChunks gives the fork the chunks that an event needs.
func (f *forking) copyChunks(ctx context.Context, event txn.Event) error {
	var refs []journal.Ref
	if ref := logs.RefOf(event.Payload); event.Change.GetSnapshotTaken() != nil {
		parts, err := f.src.SnapshotParts(ref)
		if err != nil {
			return err
		}
		refs = append(append(refs, parts...), ref)
	} else if ref.Chunked() {
		refs = append(refs, ref)
	}
	for _, ref := range refs {
		if !f.copied[ref] {
			if err := f.copyBlob(ctx, f.src, f.id, ref); err != nil {
				return err
			}
			f.copied[ref] = true
		}
	}
	return nil
}
