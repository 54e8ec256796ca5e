package engine

import (
	"context"
	"errors"
	"iter"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// exportFormat is the version of the records of an export or a backup.
const exportFormat = 1

// A batcher sends records a page at a time.
type batcher struct {
	send    func([]*pb.Record) error
	records []*pb.Record
	size    int
}

func (b *batcher) add(r *pb.Record) error {
	b.records, b.size = append(b.records, r), b.size+proto.Size(r)
	if b.size < maxPageBytes/4 && !r.GetEnd() {
		return nil
	}
	records := b.records
	b.records, b.size = nil, 0
	return b.send(records)
}

func manifest(logs uint64) *pb.Record {
	return &pb.Record{Kind: &pb.Record_Manifest{Manifest: &pb.Manifest{Format: exportFormat, Logs: logs}}}
}

func endRecord() *pb.Record { return &pb.Record{Kind: &pb.Record_End{End: true}} }

// ExportWorkflow sends one workflow, once it has been verified.
func (e *Engine) ExportWorkflow(ctx context.Context, req *pb.ExportWorkflowRequest, send func([]*pb.Record) error) error {
	id, out := req.GetWorkflowId(), &batcher{send: send}
	_, err := inspect(ctx, e, id, func(_ *workflow.Tx, src *source) (bool, error) {
		finding, err := e.verify(ctx, src.reader, id, "")
		if err == nil {
			err = out.add(manifest(1))
		}
		if err == nil {
			err = src.export(finding, out)
		}
		return true, err
	})
	if err != nil {
		return err
	}
	return out.add(endRecord())
}

// Backup sends every log as of one moment, each once it has been verified. A
// damaged one is named and left out, so that it does not cost the others their backup.
func (e *Engine) Backup(ctx context.Context, send func([]*pb.Record) error) error {
	snapshot, err := e.store.Snapshot(ctx)
	if err != nil {
		return explain("", err)
	}
	defer snapshot.Close()
	var logs uint64
	for range listed(ctx, snapshot) {
		logs++
	}
	out := &batcher{send: send}
	if err := out.add(manifest(logs)); err != nil {
		return err
	}
	for finding, err := range e.findings(ctx, snapshot, "") {
		if err != nil {
			return err
		}
		if finding.GetDamage() != "" {
			left := &pb.LogDamaged{WorkflowId: finding.GetWorkflowId(), Namespace: finding.GetNamespace(), Damage: finding.GetDamage()}
			err = out.add(&pb.Record{Kind: &pb.Record_Damaged{Damaged: left}})
		} else {
			src := newSource(ctx, e.store, snapshot, logID(finding), sidecar)
			err = explain(src.id, src.export(finding, out))
		}
		if err != nil {
			return err
		}
	}
	return out.add(endRecord())
}

func logID(log interface {
	GetWorkflowId() string
	GetNamespace() string
},
) string {
	if log.GetNamespace() != "" {
		return workflow.NamespaceID(log.GetNamespace())
	}
	return log.GetWorkflowId()
}

func (s *source) export(f *pb.VerifyResponse, out *batcher) error {
	for record, err := range s.records(f) {
		if err := errors.Join(err, s.ctx.Err()); err != nil {
			return err
		} else if err := out.add(record); err != nil {
			return err
		}
	}
	return nil
}

func (s *source) records(f *pb.VerifyResponse) iter.Seq2[*pb.Record, error] {
	return func(yield func(*pb.Record, error) bool) {
		begin := &pb.LogBegin{WorkflowId: f.GetWorkflowId(), Namespace: f.GetNamespace(), Sequence: f.GetSequence(), HeadHash: f.GetHeadHash()}
		if !yield(&pb.Record{Kind: &pb.Record_Begin{Begin: begin}}, nil) {
			return
		}
		for p, err := range journal.Pieces(s.ctx, s.reader, s.id) {
			record := &pb.Record{Kind: &pb.Record_Chunk{Chunk: p.Chunk}}
			if r := p.Root; r != nil {
				record.Kind = &pb.Record_Root{Root: &pb.ValueRoot{
					Kind: pb.PayloadKind(r.Value.Type), Sha256: r.Value.SHA256[:], Size: r.Value.Size, Chunk: r.Chunk[:], Height: uint32(r.Height),
				}}
			}
			if !yield(record, err) {
				return
			}
		}
		for e, err := range s.events(1, f.GetSequence()) {
			if err == nil {
				e.Payload, err = s.payload(e.record)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			chained := &pb.ChainedEvent{Chained: e.record.Chained(), Event: e.listed()}
			if b := e.Payload.Bytes; len(b) > 0 && e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_JSON {
				chained.Payload = &pb.ChainedEvent_Json{Json: string(b)}
			} else if len(b) > 0 {
				chained.Payload = &pb.ChainedEvent_Data{Data: b}
			}
			if !yield(&pb.Record{Kind: &pb.Record_Event{Event: chained}}, nil) {
				return
			}
		}
	}
}
