package simulation

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A life is the model of one workflow, from before its creation to its deletion.
type life struct {
	id string
	// head is the newest event that a reader has been shown.
	head    journal.Head
	hashes  []journal.Hash
	changes []*pb.Change
	// payloads holds the digest of every value and error in the history.
	payloads map[journal.Hash]bool
	// buried is the first event of the workflow that had the ID before.
	buried journal.Head
	parts  parts
}

func newLife(id string) *life {
	return &life{id: id, payloads: map[journal.Hash]bool{}, parts: parts{}}
}

// has reports whether some event of the history matches.
func (l *life) has(match func(*pb.Change) bool) bool { return slices.ContainsFunc(l.changes, match) }

// holds reports whether a log has the given event, and so all those before it.
func (w *world) holds(r journal.Reader, id string, event journal.Head) bool {
	head, err := r.Head(w.ctx, id)
	w.must(durable, err)
	if event.Sequence == 0 || head.Sequence <= event.Sequence {
		return event.Sequence == 0 || head == event
	}
	e, err := journal.ReadEvent(w.ctx, r, id, event.Sequence)
	w.must(durable, err)
	return e.Head() == event
}

// keeps checks that a store has all that is known of a life, and returns its head.
func (w *world) keeps(p promise, r journal.Reader, l *life, deleting string) journal.Head {
	head, err := r.Head(w.ctx, l.id)
	w.must(p, err)
	if head == l.head {
		return head
	}
	if deleted := l.id == deleting && head.Sequence == 0; !deleted && !w.holds(r, l.id, l.head) {
		w.fail(p, "workflow %q has lost or changed event %d, and now has %d", l.id, l.head.Sequence, head.Sequence)
	}
	if l.head.Sequence == 0 && l.buried.Sequence > 0 && w.holds(r, l.id, l.buried) {
		w.fail(p, "workflow %q is back after its deletion", l.id)
	}
	return head
}

// observe reads the histories, so from now on no crash may lose them.
func (w *world) observe(deleting string, restarted bool) {
	p := appendOnly
	if restarted {
		p = durable
	}
	w.checkUnread(w.store.Store, deleting)
	for _, id := range w.logs() {
		l := w.lives[id]
		head := w.keeps(p, w.store.Store, l, deleting)
		if head.Sequence < l.head.Sequence {
			w.lives[id] = newLife(id)
			w.lives[id].buried = journal.Head{Sequence: 1, Hash: l.hashes[0]}
			continue
		}
		for record, e := range w.events(w.store.Store, id, l.head.Sequence+1, head.Sequence) {
			if record.Previous != l.head.Hash {
				w.fail(appendOnly, "event %d of workflow %q does not link to the one before", e.Sequence, id)
			}
			l.head = record.Head()
			l.hashes, l.changes = append(l.hashes, l.head.Hash), append(l.changes, e.Change)
			l.payloads[e.Payload.SHA256] = true
			kind := e.Change.ProtoReflect().WhichOneof(changeKinds).Name()
			w.saw("event: " + string(kind))
			w.note("    %s gains event %d, %s", id, e.Sequence, kind)
			w.witness(l, e)
		}
	}
}

func (w *world) witness(l *life, e txn.Event) {
	// These come last, so that a witness sees the step as the event found it.
	defer trackWaits(l, e)
	defer trackSpans(l, e)
	defer trackTimers(l, e)
	if part[origin](l.parts).copying && e.Change.GetStepFinished() != nil {
		witnessCopy(w, l, e)
		return
	}
	if e.Change.GetStepFinished().GetCutOff() {
		witnessCutOff(w, l, e)
		return
	}
	for _, f := range features {
		if f.witness != nil {
			f.witness(w, l, e)
		}
	}
}

func (w *world) checkUnread(r journal.Reader, deleting string) {
	for _, f := range features {
		if f.unread != nil {
			f.unread(w, r, deleting)
		}
	}
}

var changeKinds = (&pb.Change{}).ProtoReflect().Descriptor().Oneofs().ByName("kind")

// Every kind of event must happen, those of later features included. A restore is
// the exception: it loses acknowledged history, which this model exists to forbid.
// The stories of the rules and the tests of package sidecar cover it.
func init() {
	var f feature
	for i := range changeKinds.Fields().Len() {
		if name := changeKinds.Fields().Get(i).Name(); name != "backup_restored" {
			f.expects = append(f.expects, "event: "+string(name))
		}
	}
	register(f)
}

func (w *world) events(r journal.Reader, id string, first, last uint64) iter.Seq2[*journal.Event, txn.Event] {
	return func(yield func(*journal.Event, txn.Event) bool) {
		for record, err := range journal.ReadEvents(w.ctx, r, id, first, last) {
			w.must(durable, err)
			e := txn.Event{
				Sequence: record.Sequence, Time: record.Time, Actor: record.Actor, Version: record.Version, Change: &pb.Change{},
				Payload: txn.Payload{Kind: pb.PayloadKind(record.Payload.Type), SHA256: record.Payload.SHA256, Size: record.Payload.Size},
			}
			w.must(durable, proto.Unmarshal(record.Body, e.Change))
			if !yield(record, e) {
				return
			}
		}
	}
}

// verifyAll runs the engine's own check of chains, values and entries.
func (w *world) verifyAll(e *engine.Engine) error {
	for _, id := range w.logs() {
		err := e.Verify(w.ctx, engine.Caller{}, &pb.VerifyRequest{WorkflowId: id}, func(finding *pb.VerifyResponse) error {
			if finding.GetDamage() != "" {
				return errors.New(finding.GetDamage())
			}
			return nil
		})
		if err != nil && reason(err) != pb.Reason_REASON_NOT_FOUND {
			return fmt.Errorf("workflow %q: %w", id, err)
		}
	}
	return nil
}

// verify adds to verifyAll that the index has no key that the events do not call for.
func (w *world) verify(e *engine.Engine, r journal.Reader) {
	w.must(derived, w.verifyAll(e))
	rebuilt, stored := map[string]string{}, map[string]string{}
	for _, id := range w.logs() {
		head, err := r.Head(w.ctx, id)
		w.must(derived, err)
		if mark, err := r.Get(w.ctx, "", journal.Index, "u"+id); err == nil {
			rebuilt["u"+id] = string(mark) // of an upload that came before its workflow; it goes in a later round
		}
		kind := logs.Kinds.Of(id)
		empty, err := kind.Load(id, txn.NoEntries{}, nil)
		w.must(derived, err)
		tx := kind.Begin(empty, txn.NoEntries{}, w.now, "")
		for _, e := range w.events(r, id, 1, head.Sequence) {
			tx.Apply(e)
		}
		for _, write := range tx.Writes() {
			if write.Index && !write.Delete {
				rebuilt[write.Key] = string(write.Value)
			}
		}
	}
	for pair, err := range r.Scan(w.ctx, journal.Range{Space: journal.Index}) {
		w.must(derived, err)
		if w.sidecars == 1 || pair.Key[0] != presenceKey {
			stored[pair.Key] = string(pair.Value)
		}
	}
	if !maps.Equal(stored, rebuilt) {
		w.fail(derived, "the index is %q, and a rebuild gives %q", stored, rebuilt)
	}
}
