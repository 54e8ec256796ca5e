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

// A replay is the table of the recorded steps that the code has yet to reach. It is read ahead of
// the code, a page at a time, so that replaying a step costs no call. It may lack the outcome of a
// step that is on record, so only BeginStep can say that a step is new.
type replay struct {
	mu sync.Mutex
	// entries has each step under its ID, and a renamed one under its new ID too.
	entries map[string]*entry
	// byName indexes the entries by name, and by name and input. It is built only once a call does
	// not match the entry at its own position.
	byName map[nameKey][]numberedEntry
	// newest is the last outcome that was read, for each body.
	newest map[string]*entry
	// missed has the IDs of the steps that were called before their page arrived.
	missed map[string]bool
	// effects lists, in order, the recorded effects that the code must reach. unreached has those
	// that it has not reached yet.
	effects   []string
	unreached map[string]bool

	// bytes is about how much memory the entries take.
	bytes int
	// wanted is set once a caller needs every page, although the table is full.
	wanted bool
	// complete is set once no more pages will come. err is set too if a page could not be read.
	complete bool
	err      error
	// changed is closed, and replaced, when a page arrives or room is made.
	changed chan struct{}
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

// newReplay returns a table that is empty and complete. To fill it, call read.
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
		mayRead := func() bool { return !r.full() || r.wanted }
		var from uint64
		for r.wait(x.leaseCtx, mayRead) {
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

// weight estimates the memory that a step takes in the table.
func weight(s *pb.RecordedStep) int {
	const overhead = 300
	result := s.GetOutcome().GetResult()
	failure := s.GetOutcome().GetError()
	outcomeSize := len(result.GetJson()) + len(result.GetData()) + len(result.GetHints()) + len(failure.GetMessage())
	return overhead + len(s.GetStepId()) + outcomeSize
}

func (r *replay) notify() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// wait calls done, with the lock held, each time that the table changes. It returns true once done
// does, and false if ctx is done first.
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

// add adds a page to the table. A failure to read a page counts as an empty last page.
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

// putBack adds the steps that an attempt called, so that the next attempt finds them by their
// inputs.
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

// isUsedUp reports whether the table was read whole, and the code has reached all its steps.
func (r *replay) isUsedUp() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.complete && r.err == nil && len(r.entries) == 0
}

// awaitEntry waits until the table has a step, or is complete. It also gives up if the table is
// full.
func (r *replay) awaitEntry(ctx context.Context, id string) {
	r.wait(ctx, func() bool { return r.entries[id] != nil || r.complete || r.full() })
}

// awaitAll waits for the last page. It returns an error if a page could not be read, or ctx is
// done.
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

// take notes that the code has reached a step. It removes and returns the step's entry, or returns
// nil.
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

// firstWithName returns the unreached step that has the given name and input, and the lowest
// number. A nil inputHash matches any step of the name that was not declared removed. The table
// must be complete.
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

// unreachedEffects returns the recorded effects that the code has yet to reach, up to the limit of
// a request.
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
