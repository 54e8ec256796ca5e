package workflow

import (
	"cmp"
	"fmt"
	"iter"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A namespace of memory is kept as a workflow is: a history, and entries that are
// derived from it. So a Tx serves for both, and the history is the change feed.
// Besides 'w' and 'u', its entries are:
//
//	'm' key                  -> pb.Memory, its newest version
//	'v' text(key) ^version:8 -> pb.Memory
//	'x' key                  -> nothing; it has a value
const (
	newestPrefix  = "m"
	versionPrefix = "v"
	presentPrefix = "x"

	// namespaceMark starts the ID of a namespace. No workflow's has a control character.
	namespaceMark = "\x01"
	// NamespacePrefix is followed, in the shared index, by the name of each namespace.
	NamespacePrefix = "m"
)

// NamespaceID returns the ID under which a namespace is kept.
func NamespaceID(name string) string { return namespaceMark + name }

// NamespaceOf returns the name of the namespace that an ID stands for, if it does.
func NamespaceOf(id string) (name string, ok bool) { return strings.CutPrefix(id, namespaceMark) }

// Subject names what an ID stands for in a message, with the command that checks it.
func Subject(id string) (subject, verify string) {
	if name, ok := NamespaceOf(id); ok {
		return "namespace " + quote(name), command("verify")
	}
	return "workflow " + quote(id), command("verify", id)
}

func (s *State) namespace() string { return s.ID[len(namespaceMark):] }

// Namespace describes a namespace, which need not exist.
func (s *State) Namespace() *pb.Namespace {
	n := s.record.GetNamespace()
	return &pb.Namespace{Name: s.namespace(), Governed: n.GetGoverned(), Keys: n.GetKeys(), Sequence: s.Sequence()}
}

// Govern says whether writes to the namespace need approval. A request with an ID is
// recorded even if it changes nothing, so that a late copy changes nothing either.
func (tx *Tx) Govern(req *pb.GovernNamespaceRequest) (*pb.GovernNamespaceResponse, error) {
	set := &pb.GovernanceSet{Governed: req.GetGoverned(), RequestId: req.GetRequestId()}
	if !tx.served(governing, set.GetRequestId()) && (set.GetRequestId() != "" || set.GetGoverned() != tx.record.GetNamespace().GetGoverned()) {
		tx.emit(&pb.Change{Kind: &pb.Change_GovernanceSet{GovernanceSet: set}}, Payload{})
	}
	return &pb.GovernNamespaceResponse{Namespace: tx.Namespace()}, nil
}

// namespaceRecord is for apply: a namespace exists from its first event.
func (tx *Tx) namespaceRecord() *storedv1.Namespace {
	if tx.record.GetNamespace() == nil {
		tx.record.Namespace = &storedv1.Namespace{}
		tx.index(NamespacePrefix+tx.namespace(), []byte{})
	}
	return tx.record.GetNamespace()
}

func versionKey(key string, version uint64) string {
	return versionPrefix + text(key) + number(^version)
}

// memory returns a version of a key, the newest if version is 0, or nil.
func (tx *Tx) memory(key string, version uint64) *pb.Memory {
	m, entry := &pb.Memory{}, newestPrefix+key
	if version != 0 {
		entry = versionKey(key, version)
	}
	if !tx.getMessage(entry, m) {
		return nil
	}
	return m
}

func hasValue(m *pb.Memory) bool { return m != nil && !m.GetDeleted() }

// Written describes the version that an event of a namespace made, or returns nil.
func (tx *Tx) Written(e Event) *pb.Memory {
	w := e.Change.GetMemoryWritten().GetMemory()
	if w == nil {
		return nil
	}
	return &pb.Memory{
		Namespace: tx.namespace(), Key: w.GetKey(), Version: w.GetVersion(), Deleted: e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED,
		Sequence: e.Sequence, Time: timestamppb.New(e.Time), Actor: e.Actor, Size: e.Payload.Size,
		WorkflowId: w.GetWorkflowId(), StepId: w.GetStepId(), ApprovalId: w.GetApprovalId(), RevertsTo: w.GetRevertsTo(),
	}
}

// Reached refuses a place in the change feed that the namespace has not come to.
// Whoever has one has followed another history, and would miss changes in this.
func (s *State) Reached(sequence uint64) error {
	if sequence > s.Sequence() {
		return refusal.New(pb.Reason_REASON_INVALID, "namespace %q is at sequence %d, so it has had no change %d; read it again from 0", s.namespace(), s.Sequence(), sequence)
	}
	return nil
}

// WithValue fills in a version's value.
func (tx *Tx) WithValue(m *pb.Memory) *pb.Memory {
	if hasValue(m) {
		m.Json = string(tx.read(m.GetSequence()))
	}
	return m
}

func (tx *Tx) applyWritten(e Event, written *pb.MemoryWritten) {
	n, m := tx.namespaceRecord(), tx.Written(e)
	if m == nil {
		tx.put(servedPrefix+writing+written.GetRequestId(), []byte(number(written.GetFoundVersion())))
		return
	}
	if had := hasValue(tx.memory(m.GetKey(), 0)); had && m.GetDeleted() {
		tx.put(presentPrefix+m.GetKey(), nil)
		n.Keys--
	} else if !had && !m.GetDeleted() {
		tx.put(presentPrefix+m.GetKey(), []byte{})
		n.Keys++
	}
	tx.putMessage(newestPrefix+m.GetKey(), m)
	tx.putMessage(versionKey(m.GetKey(), m.GetVersion()), m)
	if written.GetRequestId() != "" {
		tx.put(servedPrefix+writing+written.GetRequestId(), []byte(number(m.GetVersion())))
	}
}

func (tx *Tx) noMemory(key string, version uint64) *refusal.Error {
	what := "no value"
	if version != 0 {
		what = fmt.Sprintf("no version %d", version)
	}
	return refusal.New(pb.Reason_REASON_NOT_FOUND, "key %q of namespace %q has %s; see its versions with: %s",
		key, tx.namespace(), what, command("memory", "history", tx.namespace(), key))
}

// GetMemory returns a version with its value.
func (tx *Tx) GetMemory(req *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	m := tx.memory(req.GetKey(), req.GetVersion())
	if m == nil || m.GetDeleted() && req.GetVersion() == 0 {
		return nil, tx.noMemory(req.GetKey(), req.GetVersion())
	}
	return &pb.GetMemoryResponse{Memory: tx.WithValue(m)}, nil
}

// Memories yields the present version of each key that has a prefix, from a key on.
func (tx *Tx) Memories(prefix, from string) iter.Seq[*pb.Memory] {
	return tx.memories(presentPrefix+prefix, presentPrefix+from, func(entry string) string { return newestPrefix + entry[len(presentPrefix):] })
}

// Versions yields a key's versions from one down, or from the newest if that is 0.
func (tx *Tx) Versions(key string, from uint64) iter.Seq[*pb.Memory] {
	return tx.memories(versionPrefix+text(key), versionKey(key, cmp.Or(from, ^uint64(0))), func(entry string) string { return entry })
}

func (tx *Tx) memories(prefix, from string, entryOf func(string) string) iter.Seq[*pb.Memory] {
	return func(yield func(*pb.Memory) bool) {
		for key, err := range tx.source.Keys(prefix, from) {
			tx.spoil(err)
			if err != nil {
				return
			}
			m := &pb.Memory{}
			if !tx.getMessage(entryOf(key), m) {
				tx.spoil(damaged(tx.ID, "its list of keys"))
			}
			if tx.err != nil || !yield(m) {
				return
			}
		}
	}
}

// A draft is a write that has been checked against its namespace.
type draft struct {
	*pb.WriteStaged
	// value is none for a deletion.
	value Payload
	// idle is set if there is nothing to delete.
	idle bool
}

// draft checks a write, and refuses with NOT_FOUND or CONFLICT.
func (tx *Tx) draft(w *pb.MemoryWrite) (*draft, *refusal.Error) {
	now := tx.memory(w.GetKey(), 0)
	d := &draft{WriteStaged: &pb.WriteStaged{Namespace: tx.namespace(), Key: w.GetKey(), BaseVersion: now.GetVersion(), RevertsTo: w.GetRevertTo()}}
	if w.IfVersion != nil && w.GetIfVersion() != now.GetVersion() && (w.GetIfVersion() != 0 || hasValue(now)) {
		return nil, tx.movedOn(w.GetKey(), w.GetIfVersion())
	}
	document := w.GetJson()
	if version := w.GetRevertTo(); version != 0 {
		old := tx.memory(w.GetKey(), version)
		if old == nil {
			return nil, tx.noMemory(w.GetKey(), version)
		}
		document = tx.WithValue(old).GetJson()
	}
	d.idle = document == "" && !hasValue(now)
	if document != "" {
		d.value = newPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, []byte(document))
	}
	return d, nil
}

func (tx *Tx) movedOn(key string, base uint64) *refusal.Error {
	return refusal.New(pb.Reason_REASON_CONFLICT, "key %q of namespace %q is at version %d, not %d, so nothing was written; read it again with: %s",
		key, tx.namespace(), tx.memory(key, 0).GetVersion(), base, command("memory", "get", tx.namespace(), key))
}

// write makes a draft take effect, and returns the key's version. by says who wrote it.
func (tx *Tx) write(d *draft, by *pb.Memory, requestID string) uint64 {
	if d.idle {
		if requestID != "" {
			tx.emit(&pb.Change{Kind: &pb.Change_MemoryWritten{MemoryWritten: &pb.MemoryWritten{RequestId: requestID, FoundVersion: d.GetBaseVersion()}}}, Payload{})
		}
		return d.GetBaseVersion()
	}
	by.Key, by.Version, by.RevertsTo = d.GetKey(), d.GetBaseVersion()+1, d.GetRevertsTo()
	tx.emit(&pb.Change{Kind: &pb.Change_MemoryWritten{MemoryWritten: &pb.MemoryWritten{Memory: by, RequestId: requestID}}}, d.value)
	return by.GetVersion()
}

func (tx *Tx) stages(d *draft) bool { return tx.record.GetNamespace().GetGoverned() && !d.idle }

// WriteMemory writes from outside any workflow. holder stands for the request, and
// is the ID of the workflow that would hold it. If one must, the reply is nil. So it
// is if one has held it before: a resend does not get past a no, whatever the namespace allows now.
func (tx *Tx) WriteMemory(w *pb.MemoryWrite, holder string, held bool) (*pb.WriteMemoryResponse, error) {
	if tx.served(writing, holder) {
		version, _ := split(string(tx.get(servedPrefix + writing + holder)))
		return &pb.WriteMemoryResponse{Version: version}, nil
	} else if held {
		return nil, nil
	}
	d, refused := tx.draft(w)
	if refused != nil {
		return nil, refused
	} else if err := tx.source.Room(); err != nil || tx.stages(d) {
		return nil, err
	}
	return &pb.WriteMemoryResponse{Version: tx.write(d, &pb.Memory{}, holder)}, nil
}
