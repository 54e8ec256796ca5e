package workflow

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A fakeSource is a [txn.Source] that holds one log in memory.
type fakeSource struct {
	events         []txn.Event
	entries, index map[string][]byte
	full           bool
	// damaged holds the events whose payload cannot be read.
	damaged map[uint64]bool
	// join begins a decision on a namespace.
	join func(id string) txn.Tx
}

var errDamaged = errors.New("a payload is damaged")

func newFakeSource() *fakeSource {
	return &fakeSource{entries: map[string][]byte{}, index: map[string][]byte{}, damaged: map[uint64]bool{}}
}

func (m *fakeSource) commit(tx txn.Tx) {
	if tx.Base().Dropped() {
		m.events = nil
		clear(m.entries)
	} else if len(tx.Base().Events) == 0 {
		return
	}
	for _, e := range tx.Base().Events {
		e.Change = proto.CloneOf(e.Change)
		m.events = append(m.events, e)
	}
	m.write(tx.Writes())
}

func (m *fakeSource) write(writes []txn.Write) {
	for _, w := range writes {
		space := m.entries
		if w.Index {
			space = m.index
		}
		space[w.Key] = append([]byte{}, w.Value...)
		if w.Delete {
			delete(space, w.Key)
		}
	}
}

func (m *fakeSource) Entry(key string) ([]byte, error) { return m.entries[key], nil }

func (m *fakeSource) Keys(prefix, from string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, key := range slices.Sorted(maps.Keys(m.entries)) {
			if strings.HasPrefix(key, prefix) && key >= from && !yield(key, nil) {
				return
			}
		}
	}
}

func (m *fakeSource) Event(sequence uint64) (txn.Event, error) { return m.events[sequence-1], nil }

func (m *fakeSource) Outcome(p txn.Payload) (*pb.Outcome, error) {
	switch p.Kind {
	case pb.PayloadKind_PAYLOAD_KIND_JSON:
		return &pb.Outcome{Kind: &pb.Outcome_Result{Result: &pb.Value{Kind: &pb.Value_Json{Json: string(p.Bytes)}}}}, nil
	case pb.PayloadKind_PAYLOAD_KIND_DATA:
		return &pb.Outcome{Kind: &pb.Outcome_Result{Result: &pb.Value{Kind: &pb.Value_Data{Data: p.Bytes}}}}, nil
	case pb.PayloadKind_PAYLOAD_KIND_ERROR:
		failure := &pb.Error{}
		return &pb.Outcome{Kind: &pb.Outcome_Error{Error: failure}}, proto.Unmarshal(p.Bytes, failure)
	default:
		return nil, nil
	}
}

func (m *fakeSource) Room() error {
	if m.full {
		return refusal.New(pb.Reason_REASON_NO_SPACE, "the disk is full")
	}
	return nil
}

func (m *fakeSource) Changes(first, last uint64) iter.Seq2[txn.Event, error] {
	return func(yield func(txn.Event, error) bool) {
		for n := first; n <= last && yield(m.events[n-1], nil); n++ {
			continue
		}
	}
}

func (m *fakeSource) Read(sequence uint64) ([]byte, error) {
	return m.events[sequence-1].Payload.Bytes, m.Check(sequence)
}

func (m *fakeSource) Check(sequence uint64) error {
	if m.damaged[sequence] {
		return errDamaged
	}
	return nil
}

func (m *fakeSource) IsDamage(err error) bool        { return errors.Is(err, errDamaged) }
func (m *fakeSource) Reserve(int)                    {}
func (m *fakeSource) Join(id string) (txn.Tx, error) { return m.join(id), nil }
