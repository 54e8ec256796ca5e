package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"iter"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// exportFormat is the version of the records of an export or a backup. Each format
// only adds to the one before, so all of them can be read.
const exportFormat = 2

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

func manifest(logs uint64, backup bool) *pb.Record {
	return &pb.Record{Kind: &pb.Record_Manifest{Manifest: &pb.Manifest{Format: exportFormat, Logs: logs, Backup: backup}}}
}

func endRecord() *pb.Record { return &pb.Record{Kind: &pb.Record_End{End: true}} }

// ExportWorkflow sends one workflow, once it has been verified.
func (e *Engine) ExportWorkflow(ctx context.Context, req *pb.ExportWorkflowRequest, send func([]*pb.Record) error) error {
	id, out := req.GetWorkflowId(), &batcher{send: send}
	snapshot, release, err := e.longSnapshot(ctx)
	if err != nil {
		return explain(id, err)
	}
	defer release()
	finding, err := e.exportable(ctx, snapshot, id, "")
	if err != nil {
		return explain(id, err)
	} else if err := out.add(manifest(1, false)); err != nil {
		return err
	}
	src := newSource(ctx, e.store, snapshot, id, sidecar)
	if err := src.export(finding, out); err != nil {
		return explain(id, err)
	}
	return out.add(endRecord())
}

// exportable checks all that an export reads. Damage to what is derived does not
// count, since an import derives it again.
func (e *Engine) exportable(ctx context.Context, r journal.Reader, id, listedAs string) (*pb.VerifyResponse, error) {
	finding, tx, err := e.verifyHistory(ctx, r, id, listedAs)
	if err != nil {
		return finding, err
	}
	for _, err := range r.Scan(ctx, journal.Range{Log: id, Space: journal.Chunks}) { // even those that no event needs
		if err != nil {
			return finding, err
		}
	}
	return finding, cmp.Or(tx.Exists(), coherent(tx))
}

// nameHash ties a log's name to its history, so that it cannot come back under another by accident.
func nameHash(begin *pb.LogBegin) []byte {
	sum := sha256.Sum256(slices.Concat(begin.GetHeadHash(), []byte(begin.GetWorkflowId()+begin.GetNamespace())))
	return sum[:]
}

// Backup sends every log as of one moment, each once it has been verified. A
// damaged one is named and left out, so that it does not cost the others their backup.
func (e *Engine) Backup(ctx context.Context, send func([]*pb.Record) error) error {
	snapshot, release, err := e.longSnapshot(ctx)
	if err != nil {
		return explain("", err)
	}
	defer release()
	var logs uint64
	for range listed(ctx, snapshot) { //nolint:errcheck // damage takes the place of a log, and any other error comes again below
		logs++
	}
	out := &batcher{send: send}
	if err := out.add(manifest(logs, true)); err != nil {
		return err
	}
	for finding, err := range findings(ctx, snapshot, "", e.exportable) {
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
		begin.NameHash = nameHash(begin)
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
			if b := e.Payload.Bytes; len(b) > 0 && e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_JSON && utf8.Valid(b) {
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
