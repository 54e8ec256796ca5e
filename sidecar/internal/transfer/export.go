package transfer

import (
	"cmp"
	"context"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// batchBytes is the size at which a batch of records is sent.
const batchBytes = 256 << 10

// A Service serves the RPCs that move histories in and out of a running sidecar.
type Service struct{ Engine *engine.Engine }

// ExportWorkflow sends one workflow, once it has been verified.
func (s Service) ExportWorkflow(ctx context.Context, _ engine.Caller, req *pb.ExportWorkflowRequest,
	send func(*pb.ExportWorkflowResponse) error,
) error {
	id := req.GetWorkflowId()
	snapshot, release, err := s.Engine.LongSnapshot(ctx)
	if err != nil {
		return logs.Explain(id, err)
	}
	defer release()
	w := &fileWriter{store: s.Engine.Store(), snapshot: snapshot, send: func(records []*pb.Record) error {
		return send(&pb.ExportWorkflowResponse{Records: records})
	}}
	return w.writeExport(ctx, id)
}

// Backup sends every log as of one moment.
func (s Service) Backup(ctx context.Context, c engine.Caller, _ *pb.BackupRequest, send func(*pb.BackupResponse) error) error {
	if err := c.MayUseAll("a backup has everything"); err != nil {
		return err
	}
	snapshot, release, err := s.Engine.LongSnapshot(ctx)
	if err != nil {
		return logs.Explain("", err)
	}
	defer release()
	w := &fileWriter{store: s.Engine.Store(), snapshot: snapshot, send: func(records []*pb.Record) error {
		return send(&pb.BackupResponse{Records: records})
	}}
	return w.writeBackup(ctx)
}

// A fileWriter sends the records of an export or a backup, in batches.
type fileWriter struct {
	store    journal.Store
	snapshot journal.Reader
	send     func([]*pb.Record) error

	batch []*pb.Record
	size  int
}

func (w *fileWriter) writeExport(ctx context.Context, id string) error {
	finding, err := checkExportable(ctx, w.store, w.snapshot, logs.Listed{ID: id})
	if err != nil {
		return logs.Explain(id, err)
	}
	if err := w.writeManifest(1, false); err != nil {
		return err
	}
	if err := w.writeLog(ctx, finding); err != nil {
		return logs.Explain(id, err)
	}
	return w.writeEnd()
}

// writeBackup verifies each log before it writes it. A damaged log is named and left out, so
// that it does not cost the others their backup.
func (w *fileWriter) writeBackup(ctx context.Context) error {
	var count uint64
	for range logs.List(ctx, w.snapshot) { //nolint:errcheck // Damage takes the place of a log, and any other error comes again below.
		count++
	}
	if err := w.writeManifest(count, true); err != nil {
		return err
	}
	for finding, err := range logs.CheckAll(ctx, w.store, w.snapshot, "", checkExportable) {
		if err != nil {
			return err
		}
		if finding.GetDamage() != "" {
			damaged := &pb.LogDamaged{WorkflowId: finding.GetWorkflowId(), Namespace: finding.GetNamespace(), Damage: finding.GetDamage()}
			err = w.write(&pb.Record{Kind: &pb.Record_Damaged{Damaged: damaged}})
		} else {
			err = logs.Explain(logs.ID(finding), w.writeLog(ctx, finding))
		}
		if err != nil {
			return err
		}
	}
	return w.writeEnd()
}

// checkExportable checks all that an export reads. Damage to derived entries does not count,
// since an import derives them again.
func checkExportable(ctx context.Context, store journal.Store, r journal.Reader, log logs.Listed) (*pb.VerifyResponse, error) {
	finding, tx, err := logs.VerifyHistory(ctx, store, r, log)
	if err != nil {
		return finding, err
	}
	// An export also has the chunks that no event needs yet.
	for _, err := range r.Scan(ctx, journal.Range{Log: log.ID, Space: journal.Chunks}) {
		if err != nil {
			return finding, err
		}
	}
	return finding, cmp.Or(tx.Exists(), logs.Coherent(tx))
}

// writeLog writes the log that a finding has verified.
func (w *fileWriter) writeLog(ctx context.Context, f *pb.VerifyResponse) error {
	begin := &pb.LogBegin{WorkflowId: f.GetWorkflowId(), Namespace: f.GetNamespace(), Sequence: f.GetSequence(), HeadHash: f.GetHeadHash()}
	begin.NameHash = nameHash(begin)
	if err := w.write(&pb.Record{Kind: &pb.Record_Begin{Begin: begin}}); err != nil {
		return err
	}
	src := logs.NewSource(ctx, w.store, w.snapshot, logs.ID(f))
	for piece, err := range journal.Pieces(ctx, w.snapshot, src.ID) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if err := w.write(pieceRecord(piece)); err != nil {
			return err
		}
	}
	for event, err := range src.Events(1, f.GetSequence()) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		event.Payload, err = src.Payload(event.Record)
		if err != nil {
			return err
		}
		if err := w.write(eventRecord(event)); err != nil {
			return err
		}
	}
	return nil
}

func pieceRecord(piece journal.Piece) *pb.Record {
	root := piece.Root
	if root == nil {
		return &pb.Record{Kind: &pb.Record_Chunk{Chunk: piece.Chunk}}
	}
	return &pb.Record{Kind: &pb.Record_Root{Root: &pb.ValueRoot{
		Kind:   pb.PayloadKind(root.Value.Type),
		Sha256: root.Value.SHA256[:],
		Size:   root.Value.Size,
		Chunk:  root.Chunk[:],
		Height: uint32(root.Height),
	}}}
}

func eventRecord(e logs.StoredEvent) *pb.Record {
	chained := &pb.ChainedEvent{Chained: e.Record.Chained(), Event: e.Proto()}
	switch b := e.Payload.Bytes; {
	case len(b) == 0:
	case e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_JSON && utf8.Valid(b):
		chained.Payload = &pb.ChainedEvent_Json{Json: string(b)}
	default:
		chained.Payload = &pb.ChainedEvent_Data{Data: b}
	}
	return &pb.Record{Kind: &pb.Record_Event{Event: chained}}
}

func (w *fileWriter) writeManifest(count uint64, backup bool) error {
	return w.write(&pb.Record{Kind: &pb.Record_Manifest{Manifest: &pb.Manifest{Format: fileFormat, Logs: count, Backup: backup}}})
}

func (w *fileWriter) writeEnd() error { return w.write(&pb.Record{Kind: &pb.Record_End{End: true}}) }

// write adds a record to the batch, and sends the batch when it is full or the file has ended.
func (w *fileWriter) write(r *pb.Record) error {
	w.batch = append(w.batch, r)
	w.size += proto.Size(r)
	if w.size < batchBytes && !r.GetEnd() {
		return nil
	}
	batch := w.batch
	w.batch, w.size = nil, 0
	return w.send(batch)
}
