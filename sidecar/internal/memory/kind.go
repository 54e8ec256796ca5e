// Package memory holds the rules of memory: versioned keys in namespaces.
//
// A namespace is a log of its own kind, and its history is its change feed. The package
// imports txn, and keeps to the invariants there. It knows nothing of workflows, which
// join a namespace's transaction to their own in order to write.
package memory

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// The keys of a namespace's entries:
//
//	'w'                      -> storedv1.NamespaceRecord
//	'm' key                  -> pb.Memory, the key's newest version
//	'v' text(key) ^version:8 -> pb.Memory
//	'x' key                  -> nothing; the key has a value
//	'u' 'm' request          -> the version:8 that a write made or found
//	'u' 'v' request_id       -> nothing; the request has set the governance
const (
	newestPrefix  = "m"
	versionPrefix = "v"
	presentPrefix = "x"

	writeCall  = "m"
	governCall = "v"
)

// IndexPrefix is followed, in the shared index, by the name of each namespace.
const IndexPrefix = "m"

// idPrefix is followed by a namespace's name in the ID of its log.
const idPrefix = "\x01"

// ID returns the ID of a namespace's log.
func ID(namespace string) string { return idPrefix + namespace }

// NamespaceOf returns the name of the namespace that has a log's ID, if one does.
func NamespaceOf(id string) (name string, ok bool) { return strings.CutPrefix(id, idPrefix) }

// Kind is the kind of log that a namespace is.
var Kind txn.Kind = kind{}

type kind struct{}

func (kind) Prefix() string { return idPrefix }

func (kind) Listings() []txn.Listing { return []txn.Listing{{Prefix: IndexPrefix, ID: ID}} }

func (kind) Subject(id string) txn.Subject {
	name, _ := NamespaceOf(id)
	return txn.Subject{Name: "namespace " + strconv.Quote(name), Verify: shell.Command("verify")}
}

func (k kind) Load(id string, source txn.Source, _ txn.State) (txn.State, error) {
	name, _ := NamespaceOf(id)
	stored, err := source.Entry(txn.RecordKey)
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return &state{name: name}, nil
	}
	record := &storedv1.NamespaceRecord{}
	if proto.Unmarshal(stored, record) != nil || record.GetNamespace() == nil {
		return nil, k.Subject(id).Damaged("its record")
	}
	return &state{name: name, record: record}, nil
}

func (k kind) Begin(loaded txn.State, source txn.Source, now time.Time, actor string) txn.Tx {
	s := loaded.(*state)
	return &Tx{state: s, Overlay: txn.NewOverlay(k, ID(s.name), s.Sequence(), source, now, actor)}
}

// state is what is kept in memory of one namespace. Its keys are read as commands touch them.
type state struct {
	name string
	// record is nil until the namespace has an event.
	record *storedv1.NamespaceRecord
}

// Sequence returns the number of the namespace's newest event.
func (s *state) Sequence() uint64 { return s.record.GetSequence() }

// A Tx is one decision on a namespace.
type Tx struct {
	*state
	txn.Overlay
}

// emit adds an event and folds it in.
func (tx *Tx) emit(change *pb.Change, payload txn.Payload) {
	e := txn.Event{Sequence: tx.Sequence() + 1, Time: tx.Now, Actor: tx.Actor, Change: change, Payload: payload}
	tx.Apply(e)
	tx.Events = append(tx.Events, e)
}

// Apply folds in the next event. A namespace exists from its first event on.
func (tx *Tx) Apply(e txn.Event) {
	if tx.record == nil {
		tx.record = &storedv1.NamespaceRecord{CreateTime: e.Time.UnixNano(), Namespace: &storedv1.Namespace{}}
		tx.SetIndex(IndexPrefix+tx.name, []byte{})
	}
	tx.record.Sequence = e.Sequence
	tx.record.UpdateTime = e.Time.UnixNano()

	switch change := e.Change.GetKind().(type) {
	case *pb.Change_MemoryWritten:
		tx.applyWritten(e, change.MemoryWritten)
	case *pb.Change_GovernanceSet:
		tx.applyGovernance(change.GovernanceSet)
	default:
		tx.FailDamaged("its history")
	}
}

// Writes implements [txn.Tx].
func (tx *Tx) Writes() []txn.Write {
	if tx.record == nil {
		return nil
	}
	writes := tx.AppendIndexWrites(nil)
	writes = append(writes, txn.Write{Key: txn.RecordKey, Value: txn.Marshal(tx.record)})
	return tx.AppendEntryWrites(writes)
}

// TimeEntries implements [txn.Tx]. A namespace has no timers.
func (*Tx) TimeEntries() []txn.TimeEntry { return nil }

// Tick implements [txn.Tx]. Nothing of a namespace ever falls due.
func (*Tx) Tick() {}

// Founded implements [txn.Tx]. Any event of a namespace can be its first.
func (tx *Tx) Founded() bool { return tx.record != nil }

// Exists refuses a namespace that has had no event.
func (tx *Tx) Exists() error {
	if tx.record == nil {
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "there is no namespace %q", tx.name)
	}
	return nil
}
