package memory

import (
	"cmp"
	"fmt"
	"iter"
	"math"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Namespace describes the namespace, which need not exist.
func (tx *Tx) Namespace() *pb.Namespace {
	return &pb.Namespace{Name: tx.name, Governed: tx.governed(), Keys: tx.record.GetNamespace().GetKeys(), Sequence: tx.Sequence()}
}

func versionKey(key string, version uint64) string {
	return versionPrefix + txn.Text(key) + txn.Number(^version)
}

// newest returns the newest version of a key, or nil if it was never written.
func (tx *Tx) newest(key string) *pb.Memory { return tx.version(key, 0) }

// version returns a version of a key, or nil if there is none. Version 0 means the newest.
func (tx *Tx) version(key string, version uint64) *pb.Memory {
	entry := newestPrefix + key
	if version != 0 {
		entry = versionKey(key, version)
	}
	m := &pb.Memory{}
	if !tx.GetMessage(entry, m) {
		return nil
	}
	return m
}

func hasValue(m *pb.Memory) bool { return m != nil && !m.GetDeleted() }

// Written describes the version that an event made, or returns nil if it made none.
func (tx *Tx) Written(e txn.Event) *pb.Memory {
	w := e.Change.GetMemoryWritten().GetMemory()
	if w == nil {
		return nil
	}
	return &pb.Memory{
		Namespace:  tx.name,
		Key:        w.GetKey(),
		Version:    w.GetVersion(),
		Deleted:    e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED,
		Sequence:   e.Sequence,
		Time:       timestamppb.New(e.Time),
		Actor:      e.Actor,
		Size:       e.Payload.Size,
		WorkflowId: w.GetWorkflowId(),
		StepId:     w.GetStepId(),
		ApprovalId: w.GetApprovalId(),
		RevertsTo:  w.GetRevertsTo(),
	}
}

// Reached refuses a position in the change feed that the namespace has not come to. A
// watcher with such a position has followed another history, and would miss changes.
func (tx *Tx) Reached(sequence uint64) error {
	if sequence > tx.Sequence() {
		return refusal.New(pb.Reason_REASON_INVALID,
			"namespace %q is at sequence %d, so it has had no change %d; read it again from 0", tx.name, tx.Sequence(), sequence)
	}
	return nil
}

// WithValue fills in a version's value.
func (tx *Tx) WithValue(m *pb.Memory) *pb.Memory {
	if hasValue(m) {
		m.Json = string(tx.ReadPayload(m.GetSequence()))
	}
	return m
}

func (tx *Tx) notFound(key string, version uint64) *refusal.Error {
	what := "no value"
	if version != 0 {
		what = fmt.Sprintf("no version %d", version)
	}
	return refusal.New(pb.Reason_REASON_NOT_FOUND, "key %q of namespace %q has %s; see its versions with: %s",
		key, tx.name, what, shell.Command("memory", "history", tx.name, key))
}

// GetMemory returns a version with its value.
func (tx *Tx) GetMemory(req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	m := tx.version(req.GetKey(), req.GetVersion())
	if m == nil || m.GetDeleted() && req.GetVersion() == 0 {
		return nil, tx.notFound(req.GetKey(), req.GetVersion())
	}
	return &pb.GetMemoryResponse{Memory: tx.WithValue(m)}, nil
}

// Memories yields the newest version of each key that has a value and starts with prefix,
// from a key on.
func (tx *Tx) Memories(prefix, from string) iter.Seq[*pb.Memory] {
	newestEntry := func(present string) string { return newestPrefix + present[len(presentPrefix):] }
	return tx.scan(presentPrefix+prefix, presentPrefix+from, newestEntry)
}

// Versions yields a key's versions, newest first. It starts at from, unless that is 0.
func (tx *Tx) Versions(key string, from uint64) iter.Seq[*pb.Memory] {
	sameEntry := func(entry string) string { return entry }
	return tx.scan(versionPrefix+txn.Text(key), versionKey(key, cmp.Or(from, math.MaxUint64)), sameEntry)
}

// scan yields a version for each entry of a range. entryOf returns the key that holds it.
func (tx *Tx) scan(prefix, from string, entryOf func(string) string) iter.Seq[*pb.Memory] {
	return func(yield func(*pb.Memory) bool) {
		for key, err := range tx.Source.Keys(prefix, from) {
			if err != nil {
				tx.Fail(err)
				return
			}
			m := &pb.Memory{}
			if !tx.GetMessage(entryOf(key), m) {
				tx.FailDamaged("its list of keys")
			}
			if tx.Err() != nil || !yield(m) {
				return
			}
		}
	}
}
