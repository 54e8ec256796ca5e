package memory

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A Draft is a write that has been checked against its namespace, and has yet to take effect.
type Draft struct {
	*pb.WriteStaged
	// Value is none for a deletion.
	Value txn.Payload
	// noOp is set for the deletion of a key that has no value.
	noOp bool
}

// Draft checks a write. It refuses with NOT_FOUND or CONFLICT.
func (tx *Tx) Draft(w *pb.MemoryWrite) (*Draft, *refusal.Error) {
	current := tx.newest(w.GetKey())
	if w.IfVersion != nil && !isAt(current, w.GetIfVersion()) {
		return nil, tx.conflict(w.GetKey(), w.GetIfVersion())
	}
	document := w.GetJson()
	if version := w.GetRevertTo(); version != 0 {
		old := tx.version(w.GetKey(), version)
		if old == nil {
			return nil, tx.notFound(w.GetKey(), version)
		}
		document = tx.WithValue(old).GetJson()
	}
	d := &Draft{
		WriteStaged: &pb.WriteStaged{Namespace: tx.name, Key: w.GetKey(), BaseVersion: current.GetVersion(), RevertsTo: w.GetRevertTo()},
		noOp:        document == "" && !hasValue(current),
	}
	if document != "" {
		d.Value = txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte(document))
	}
	return d, nil
}

// isAt reports whether a key is at a version. A key with no value is also at version 0.
func isAt(current *pb.Memory, version uint64) bool {
	return version == current.GetVersion() || version == 0 && !hasValue(current)
}

// CheckBase refuses a draft whose key has been written since the draft was made.
func (tx *Tx) CheckBase(d *Draft) *refusal.Error {
	if tx.newest(d.GetKey()).GetVersion() != d.GetBaseVersion() {
		return tx.conflict(d.GetKey(), d.GetBaseVersion())
	}
	return nil
}

func (tx *Tx) conflict(key string, expected uint64) *refusal.Error {
	return refusal.New(pb.Reason_REASON_CONFLICT,
		"key %q of namespace %q is at version %d, not %d, so nothing was written; read it again with: %s",
		key, tx.name, tx.newest(key).GetVersion(), expected, shell.Command("memory", "get", tx.name, key))
}

// NeedsApproval reports whether a person must approve a draft before it takes effect.
func (tx *Tx) NeedsApproval(d *Draft) bool { return tx.governed() && !d.noOp }

// Write makes a draft take effect, and returns the key's version. by names the workflow,
// step and approval that it comes from, if any. request, if set, is recorded as served.
func (tx *Tx) Write(d *Draft, by *pb.Memory, request string) uint64 {
	if d.noOp {
		if request != "" {
			tx.emitWritten(&pb.MemoryWritten{RequestId: request, FoundVersion: d.GetBaseVersion()}, txn.Payload{})
		}
		return d.GetBaseVersion()
	}
	by.Key = d.GetKey()
	by.Version = d.GetBaseVersion() + 1
	by.RevertsTo = d.GetRevertsTo()
	tx.emitWritten(&pb.MemoryWritten{Memory: by, RequestId: request}, d.Value)
	return by.GetVersion()
}

func (tx *Tx) emitWritten(written *pb.MemoryWritten, value txn.Payload) {
	tx.emit(&pb.Change{Kind: &pb.Change_MemoryWritten{MemoryWritten: written}}, value)
}

func (tx *Tx) applyWritten(e txn.Event, written *pb.MemoryWritten) {
	servedKey := txn.ServedKey(writeCall, written.GetRequestId())
	m := tx.Written(e)
	if m == nil { // The request found nothing to delete.
		tx.Put(servedKey, []byte(txn.Number(written.GetFoundVersion())))
		return
	}
	hadValue := hasValue(tx.newest(m.GetKey()))
	switch {
	case hadValue && m.GetDeleted():
		tx.Put(presentPrefix+m.GetKey(), nil)
		tx.record.Namespace.Keys--
	case !hadValue && !m.GetDeleted():
		tx.Put(presentPrefix+m.GetKey(), []byte{})
		tx.record.Namespace.Keys++
	}
	tx.PutMessage(newestPrefix+m.GetKey(), m)
	tx.PutMessage(versionKey(m.GetKey(), m.GetVersion()), m)
	if written.GetRequestId() != "" {
		tx.Put(servedKey, []byte(txn.Number(m.GetVersion())))
	}
}

// HasWritten reports whether a request from outside any workflow has taken effect.
func (tx *Tx) HasWritten(request string) bool { return tx.Served(writeCall, request) }

// WriteMemory serves a write from outside any workflow. request identifies it, and is the
// same when it is sent again.
//
// It returns nil if the write needs approval, or was already submitted for it. A write that
// was denied therefore stays denied when it is sent again, even if the namespace is no
// longer governed.
func (tx *Tx) WriteMemory(w *pb.MemoryWrite, request string, submitted bool) (*pb.WriteMemoryResponse, error) {
	if tx.HasWritten(request) {
		version, _ := txn.SplitNumber(string(tx.Get(txn.ServedKey(writeCall, request))))
		return &pb.WriteMemoryResponse{Version: version}, nil
	}
	if submitted {
		return nil, nil
	}
	d, refused := tx.Draft(w)
	if refused != nil {
		return nil, refused
	}
	if err := tx.Source.Room(); err != nil {
		return nil, err
	}
	if tx.NeedsApproval(d) {
		return nil, nil
	}
	return &pb.WriteMemoryResponse{Version: tx.Write(d, &pb.Memory{}, request)}, nil
}
