package client

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// maxReplayBytes bounds the outcomes that are read ahead of the code.
const maxReplayBytes = 16 << 20

// A replay is the table of the steps that an execution found on record, and that its code
// has yet to reach. It is read ahead of the code, a page at a time, so that a replayed step
// costs no call. For an outcome that it lacks, BeginStep has the last word.
type replay struct {
	mu sync.Mutex
	// entries has each step under its ID, and a renamed one under its new ID too.
	entries map[string]*entry
	// byName indexes them by name, and by name and input. It is built for the first call
	// that is not where its position says.
	byName map[nameKey][]numberedEntry
	// newest is the last outcome that was read, for each body.
	newest map[string]*entry
	// missed has the steps that began before their page came.
	missed map[string]bool
	// effects are the steps that the code must reach, in order, and unreached those that it has not.
	effects   []string
	unreached map[string]bool

	bytes int
	// wanted is set once a caller needs every page, although the table is full.
	wanted   bool
	complete bool
	err      error         // why a page could not be read
	changed  chan struct{} // closed when a page arrives or room is made
}

// An entry is one step in the table.
type entry struct {
	*pb.RecordedStep
	// overlapped is the step that ended last before this one, if that was while this one ran.
	overlapped *entry
	taken      atomic.Bool
}

type nameKey struct{ name, input string }

// A numberedEntry is an entry, with the number that it has among the steps of a name.
type numberedEntry struct {
	*entry
	number int
}

// newReplay returns a table that is empty for good, unless read is called.
func newReplay() *replay {
	return &replay{complete: true, entries: map[string]*entry{}, changed: make(chan struct{})}
}

// read starts to fill the table with the steps that were recorded up to an event.
func (r *replay) read(x *execution, through uint64) {
	r.complete = false
	r.newest = map[string]*entry{}
	r.missed = map[string]bool{}
	r.unreached = map[string]bool{}
	x.spawn(func() {
		for from := uint64(0); r.wait(x.leaseCtx, func() bool { return !r.full() || r.wanted }); {
			req := &pb.ReadOutcomesRequest{Lease: x.lease, FromSequence: from, ThroughSequence: through}
			reply, err := x.c.call(x.leaseCtx, &pb.Call{Request: &pb.Call_ReadOutcomes{ReadOutcomes: req}})
			r.add(reply.GetReadOutcomes(), err)
			from = reply.GetReadOutcomes().GetNextSequence()
			if from == 0 {
				return
			}
		}
	})
}

func (r *replay) full() bool { return r.bytes >= maxReplayBytes }

func weight(s *pb.RecordedStep) int {
	const overhead = 300
	result := s.GetOutcome().GetResult()
	failure := s.GetOutcome().GetError()
	return overhead + len(s.GetStepId()) + len(result.GetJson()) + len(result.GetData()) + len(result.GetHints()) + len(failure.GetMessage())
}

func (r *replay) notify() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// wait calls done with the lock held until it returns true, or ctx is done.
func (r *replay) wait(ctx context.Context, done func() bool) bool {
	for {
		r.mu.Lock()
		ok := done()
		changed := r.changed
		r.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// add takes in a page. An error is an empty last page.
func (r *replay) add(page *pb.ReadOutcomesResponse, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	keepsOutcomes := !r.full()
	for _, s := range page.GetSteps() {
		if r.missed[s.GetStepId()] {
			continue
		}
		if !keepsOutcomes {
			s.Outcome = nil
		}
		e := &entry{RecordedStep: s}
		if s.GetSequence() != 0 && !s.GetRemoved() {
			previous := r.newest[s.GetBodyStepId()]
			if previous != nil && previous.GetSequence() > s.GetBeginSequence() {
				e.overlapped = previous
			}
			r.newest[s.GetBodyStepId()] = e
		}
		r.insert(e)
	}
	for _, id := range page.GetEffectStepIds() {
		if !r.missed[id] && !r.unreached[id] {
			r.effects = append(r.effects, id)
			r.unreached[id] = true
		}
	}
	r.complete = page.GetNextSequence() == 0
	r.err = err
	if r.complete {
		r.newest = nil
		r.missed = nil
	}
	r.notify()
}

func (r *replay) insert(e *entry) {
	r.entries[e.GetStepId()] = e
	if e.GetCallId() != "" {
		r.entries[e.GetCallId()] = e
	}
	r.bytes += weight(e.RecordedStep)
}

// putBack puts back the steps of an attempt, for the next attempt to find by their inputs.
func (r *replay) putBack(steps []*pb.RecordedStep) {
	if len(steps) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range steps {
		r.insert(&entry{RecordedStep: s})
	}
	r.byName = nil
}

// isEmpty reports whether the table has no step, and will get none from a page.
func (r *replay) isEmpty() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.complete && len(r.entries) == 0
}

// awaitEntry waits while a page to come may have a step. It gives up if the table is full.
func (r *replay) awaitEntry(ctx context.Context, id string) {
	r.wait(ctx, func() bool { return r.entries[id] != nil || r.complete || r.full() })
}

// awaitAll waits for the last page, and returns why that cannot be had, if it cannot.
func (r *replay) awaitAll(ctx context.Context) error {
	var err error
	over := r.wait(ctx, func() bool {
		if !r.complete && !r.wanted {
			r.wanted = true
			r.notify()
		}
		err = r.err
		return r.complete
	})
	if !over {
		return ctx.Err()
	}
	return err
}

// take returns the entry of a step that the code has reached, if there is one.
func (r *replay) take(id string) *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[id]
	if e != nil {
		r.remove(e)
	} else if !r.complete {
		r.missed[id] = true
	}
	delete(r.unreached, id)
	return e
}

func (r *replay) remove(e *entry) {
	e.taken.Store(true)
	delete(r.entries, e.GetStepId())
	delete(r.entries, e.GetCallId())
	delete(r.unreached, e.GetStepId())
	wasFull := r.full()
	r.bytes -= weight(e.RecordedStep)
	if wasFull && !r.full() {
		r.notify()
	}
}

// hasInput reports whether the table has a step with this ID and input.
func (r *replay) hasInput(id string, inputHash []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.entries[id]
	return e != nil && bytes.Equal(e.GetInputHash(), inputHash)
}

// has reports whether the table has a step with this ID.
func (r *replay) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entries[id] != nil
}

// firstWithName returns the unreached step of a name that has the lowest number, among
// those with an input or, if that is nil, among all that are not removed. It needs every page.
func (r *replay) firstWithName(name string, inputHash []byte) (_ numberedEntry, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.indexByName()
	}
	key := nameKey{name, string(inputHash)}
	list := r.byName[key]
	for len(list) > 0 && list[0].taken.Load() {
		list = list[1:]
		r.byName[key] = list
	}
	if len(list) == 0 {
		return numberedEntry{}, false
	}
	return list[0], true
}

func (r *replay) indexByName() {
	r.byName = map[nameKey][]numberedEntry{}
	for id, e := range r.entries {
		name, number := stepid.Split(id)
		byName := nameKey{name: name}
		byInput := nameKey{name, string(e.GetInputHash())}
		if !e.GetRemoved() {
			r.byName[byName] = append(r.byName[byName], numberedEntry{e, number})
		}
		if byInput != byName {
			r.byName[byInput] = append(r.byName[byInput], numberedEntry{e, number})
		}
	}
	for _, list := range r.byName {
		slices.SortFunc(list, func(a, b numberedEntry) int { return cmp.Compare(a.number, b.number) })
	}
}

// unreachedEffects returns the first of the steps that the code must reach and has not.
func (r *replay) unreachedEffects() (ids []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.effects = slices.DeleteFunc(r.effects, func(id string) bool { return !r.unreached[id] })
	return slices.Clone(r.effects[:min(len(r.effects), limit.Unreached)])
}

func (r *replay) hasReachedEffects() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.unreached) == 0
}
