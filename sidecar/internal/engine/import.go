package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Records returns the next record of a file, or io.EOF.
type Records func() (*pb.Record, error)

func badFile(format string, args ...any) error {
	return refusal.New(pb.Reason_REASON_INVALID, "the file cannot be used: %s", fmt.Sprintf(format, args...))
}

func (next Records) required() (*pb.Record, error) {
	r, err := next()
	if errors.Is(err, io.EOF) {
		return nil, badFile("it is cut short or empty")
	} else if err != nil {
		return nil, badFile("%v", err)
	}
	return r, nil
}

func (next Records) manifest() (*pb.Manifest, error) {
	r, err := next.required()
	if m := r.GetManifest(); err == nil && m.GetFormat() == 0 {
		return nil, badFile("it does not start with a manifest, so it is no export or backup")
	} else if err == nil && m.GetFormat() > exportFormat {
		return nil, badFile("it has format %d, and this version reads format %d; upgrade stepkeep", m.GetFormat(), exportFormat)
	}
	return r.GetManifest(), err
}

func (next Records) end() error {
	if r, err := next.required(); err != nil {
		return err
	} else if !r.GetEnd() {
		return badFile("it has more than its manifest says")
	}
	if _, err := next(); !errors.Is(err, io.EOF) {
		return badFile("it goes on after its end")
	}
	return nil
}

// ImportWorkflow takes in an export. Nothing of it shows until all has been verified.
func (e *Engine) ImportWorkflow(ctx context.Context, c Caller, next Records) (*pb.ImportWorkflowResponse, error) {
	m, err := next.manifest()
	if err != nil {
		return nil, err
	}
	r, err := next.required()
	if err != nil {
		return nil, err
	}
	id := r.GetBegin().GetWorkflowId()
	if m.GetBackup() || m.GetLogs() != 1 || id == "" || r.GetBegin().GetNamespace() != "" {
		return nil, badFile("it is not the export of one workflow; for a backup, use: stepkeep restore")
	} else if err := c.MayUse(id); err != nil {
		return nil, err
	}
	complete := func() error { return cmp.Or(next.end(), e.mayRelate(ctx, c, r.GetBegin())) }
	if _, err := e.importLog(ctx, r.GetBegin(), next, complete, (*workflow.Tx).Imported); err != nil {
		return nil, err
	}
	// This also sets its timers, so it is done even if the caller has gone.
	return decide(context.WithoutCancel(ctx), e, c, id, func(tx *workflow.Tx) (*pb.ImportWorkflowResponse, error) {
		return &pb.ImportWorkflowResponse{Workflow: tx.Summary()}, tx.Exists()
	})
}

// mayRelate refuses a staged history with a parent, a child or a staged write outside
// the caller's prefix, since the sidecar would write to those on its behalf.
func (e *Engine) mayRelate(ctx context.Context, c Caller, log *pb.LogBegin) error {
	if c.Prefix == "" {
		return nil
	}
	for record, err := range journal.ReadEvents(ctx, e.store, log.GetWorkflowId(), 1, log.GetSequence()) {
		if err != nil {
			return err
		}
		event, err := decodeEvent(record)
		change := event.Change
		named := cmp.Or(change.GetWorkflowCreated().GetParent().GetWorkflowId(), change.GetStepWaiting().GetStartChild().GetWorkflowId(),
			change.GetChildChanged().GetWorkflowId(), change.GetEffectKept().GetChildWorkflowId(), change.GetErrandQueued().GetCancelChild(),
			change.GetWriteStaged().GetNamespace(), c.Prefix)
		if err := cmp.Or(err, c.MayUse(named)); err != nil {
			return err
		}
	}
	return nil
}

// importLog holds the log's turn throughout. It stores the records beside a head
// that says there are none, and moves the head only when they verify and complete
// has agreed. So a crash leaves nothing that counts, and a write through another
// sidecar meanwhile is a conflict.
func (e *Engine) importLog(ctx context.Context, begin *pb.LogBegin, next Records, complete func() error, arrive func(*workflow.Tx)) (isNew bool, err error) {
	id := logID(begin)
	if limit.ID("", begin.GetWorkflowId()+begin.GetNamespace(), limit.WorkflowID) != nil || begin.GetSequence() == 0 || len(begin.GetHeadHash()) != len(journal.Hash{}) {
		return false, badFile("a log does not start with its name and head")
	} else if !bytes.Equal(begin.GetNameHash(), nameHash(begin)) || begin.GetWorkflowId() != "" && begin.GetNamespace() != "" {
		return false, badFile("the name or the head of %q was changed", begin.GetWorkflowId()+begin.GetNamespace())
	}
	head := journal.Head{Sequence: begin.GetSequence(), Hash: journal.Hash(begin.GetHeadHash())}
	s := e.acquire(id)
	defer e.release(s)
	if err := s.take(ctx); err != nil {
		return false, err
	}
	defer func() { s.stale.Store(true); <-s.turn }()
	staged, err := e.store.Head(ctx, id)
	if err != nil {
		return false, explain(id, err)
	} else if there, err := e.holds(ctx, id, staged, head); there || err != nil {
		return false, explain(id, err)
	}

	defer e.collected.Store(false)
	staged, err = e.stage(ctx, id, staged, head, next)
	if err == nil {
		err = complete()
	}
	if err == nil {
		err = e.publish(ctx, journal.NewAppend(id, staged), head, arrive)
	}
	if err != nil { // if this fails too, what is left is never read, and is collected
		_ = e.store.Append(context.WithoutCancel(ctx), &journal.Append{Log: id, Expect: staged, Drop: true, Writes: []journal.Write{unmarkUpload(id)}})
	}
	if errors.Is(err, journal.ErrDamaged) {
		subject, _ := workflow.Subject(id)
		return false, badFile("%s: %s", subject, damageIn(err))
	}
	return true, explain(id, err)
}

// holds reports whether the log has this history already, and refuses any other.
func (e *Engine) holds(ctx context.Context, id string, has, head journal.Head) (bool, error) {
	if has.Sequence == 0 {
		return false, e.store.Room()
	}
	if has.Sequence >= head.Sequence {
		if event, err := journal.ReadEvent(ctx, e.store, id, head.Sequence); err != nil || event.Head() == head {
			return err == nil, err
		}
	}
	subject, _ := workflow.Subject(id)
	return false, refusal.New(pb.Reason_REASON_CONFLICT, "%s exists here with another history; delete it first", subject)
}

// stage stores a log's records, and returns the head that it has left, even with an error.
func (e *Engine) stage(ctx context.Context, id string, staged, head journal.Head, next Records) (journal.Head, error) {
	a, size := journal.NewAppend(id, staged), 0
	for sequence := uint64(0); sequence < head.Sequence; {
		r, err := next.required()
		if err != nil {
			return staged, err
		}
		switch kind := r.GetKind().(type) {
		case *pb.Record_Chunk:
			err = a.AddPiece(journal.Piece{Chunk: kind.Chunk})
		case *pb.Record_Root:
			root := kind.Root
			if len(root.GetSha256()) != len(journal.Hash{}) || len(root.GetChunk()) != len(journal.Hash{}) {
				return staged, badFile("the root of a value is malformed")
			}
			value := journal.Ref{Type: byte(root.GetKind()), SHA256: journal.Hash(root.GetSha256()), Size: root.GetSize()}
			err = a.AddPiece(journal.Piece{Root: &journal.Root{Value: value, Height: byte(root.GetHeight()), Chunk: journal.Hash(root.GetChunk())}})
		case *pb.Record_Event:
			sequence++
			err = a.AddChained(sequence, kind.Event.GetChained(), append([]byte(kind.Event.GetJson()), kind.Event.GetData()...))
		default:
			err = fmt.Errorf("%w: it has %d of its %d events", journal.ErrDamaged, sequence, head.Sequence)
		}
		size += proto.Size(r)
		if err == nil && (size >= limit.BlobPart || sequence == head.Sequence) {
			e.markUpload(a, nil)
			err = e.store.Append(ctx, a)
			if err == nil {
				staged = a.Head
			}
			a, size = journal.NewAppend(id, staged), 0
		}
		if err != nil {
			return staged, err
		}
	}
	return staged, nil
}

// publish makes the staged records the log, with all that is derived from them. What
// arrive decides is in the same commit, so nobody can take the workflow up before it.
func (e *Engine) publish(ctx context.Context, a *journal.Append, head journal.Head, arrive func(*workflow.Tx)) error {
	tx, err := e.rebuild(ctx, e.at(a.Log, a.Expect), a.Log, head)
	if err := cmp.Or(err, coherent(tx)); err != nil {
		return err
	}
	arrive(tx)
	if tx.Err() != nil {
		return tx.Err()
	}
	a.Head = head
	for _, event := range tx.Events {
		if err := a.AddEvent(ctx, e.store, encodeEvent(event), event.Payload.Bytes); err != nil {
			return err
		}
	}
	var keys []string
	for _, w := range tx.Writes() {
		if !w.Delete {
			a.Writes = append(a.Writes, journal.Write{Space: space(w), Key: w.Key, Value: w.Value})
			if w.Index {
				keys = append(keys, w.Key)
			}
		}
	}
	if taken, err := e.store.Has(ctx, "", journal.Index, keys); err != nil {
		return err
	} else if slices.Contains(taken, true) {
		return refusal.New(pb.Reason_REASON_CONFLICT, "the approvals of workflow %q are here already, under another ID", a.Log)
	}
	tx.Events, a.Writes = nil, append(a.Writes, unmarkUpload(a.Log))
	return e.appendImport(ctx, tx, a)
}

// coherent refuses a rebuilt history whose links hold but whose events make no sense.
func coherent(tx *workflow.Tx) error {
	if tx.Err() != nil || !tx.Founded() {
		return fmt.Errorf("%w: its events do not make up its history", journal.ErrDamaged)
	}
	return nil
}
