package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// Steps that share a name are numbered: llm, llm#2. Goroutines reach them in any order, so
// on a replay a call with an input takes the number of the recorded step with that input.
// A call with no input has only its position. If that could differ between runs, the
// execution halts, since the call could get another's result.

// A nameUse is what a frame knows of the calls of one name.
type nameUse struct {
	// Numbers up to count are taken, and so are those in beyond.
	count  int
	beyond map[int]bool
	// open counts the calls under way, and openByPosition those of them with no input.
	open, openByPosition int
	// lastByPosition is the latest call with no input.
	lastByPosition *callSpan
}

func (u *nameUse) isTaken(number int) bool { return number <= u.count || u.beyond[number] }

func (u *nameUse) take(number int) {
	if number != u.count+1 {
		if u.beyond == nil {
			u.beyond = map[int]bool{}
		}
		u.beyond[number] = true
		return
	}
	for u.count++; u.beyond[u.count+1]; u.count++ {
		delete(u.beyond, u.count+1)
	}
}

// checkPosition refuses a step whose context or name will not do.
func checkPosition(p *position, name string) error {
	switch {
	case p == nil:
		return invalid("step %q is outside any workflow; give it the context that Execute passes to its function", name)
	case p.err != nil:
		return p.err
	case p.frame.reconciling:
		return invalid("step %q is inside a Reconcile function, which must ask the destination afresh each time; call it directly", name)
	}
	return checked(limit.ID("the name of a step", name, limit.StepID))
}

// identifyingHash returns what tells the call from others of its name, or nil.
func (s *step) identifyingHash() []byte {
	if s.fansOut {
		return nil
	}
	return s.boundHash
}

// openName notes that a call of a name is under way, until closeName.
func (s *step) openName() error {
	f := s.frame
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return invalid("step %q began after the function that its context belongs to had returned; wait for goroutines that run steps", s.key)
	}
	use := f.names[s.key]
	if use == nil {
		use = &nameUse{}
	}
	if err := limit.Size("the step's ID", len(stepid.Numbered(s.key, use.count+use.open+1)), limit.StepID); err != nil {
		return checked(err)
	}
	s.span = s.position.goroutines.begin()
	if why := s.ambiguity(use); why != "" {
		s.position.goroutines.end(s.span)
		return ambiguousError{fmt.Sprintf(why, strconv.Quote(s.key))}
	}

	if f.names == nil {
		f.names = map[string]*nameUse{}
	}
	f.names[s.key] = use
	s.use = use
	s.sharesName = use.open > 0
	use.open++
	if s.identifyingHash() == nil {
		use.openByPosition++
		use.lastByPosition = s.span
	}
	f.runs.Add(1)
	return nil
}

// ambiguity returns why a replay could take this call for another of its name, if it could.
// The text has a verb for the name.
func (s *step) ambiguity(use *nameUse) string {
	const advice = "; give each an Input, or each goroutine its own client.Scope"
	byPosition := s.identifyingHash() == nil
	switch {
	case s.interchangeable:
		return ""
	case use.openByPosition > 0, byPosition && use.open > 0:
		return "step %s is already running, and a replay could not tell the two calls apart" + advice
	case byPosition && s.guarded && use.count > 0:
		return "guarded step %s is used again with no Input, so a replay could take one effect for another; add client.Input or a client.Scope"
	case byPosition && s.span.ranBeside(use.lastByPosition):
		return "goroutines that run side by side share step %s, and a replay could give each the other's result" + advice
	}
	return ""
}

// An ambiguousError refuses a call that nothing tells from another.
type ambiguousError struct{ message string }

func (e ambiguousError) Error() string { return e.message }

func (e ambiguousError) Is(target error) bool {
	return errors.Is(target, ErrInvalid) || errors.Is(target, ErrMismatch) || errors.Is(target, ErrParked)
}

// haltIfAmbiguous makes a halt of such a refusal. Code that caught it as an ordinary error
// would go on without the step, and its effect would silently never happen.
func (s *step) haltIfAmbiguous(err error) error {
	if _, ok := errors.AsType[ambiguousError](err); !ok {
		return err
	}
	x := s.x
	x.mu.Lock()
	if x.halting == nil {
		x.mismatched = cmp.Or(x.mismatched, &pb.Mismatch{StepId: s.key, Message: limit.Clip(err.Error(), limit.Note), Ambiguous: true})
	}
	x.mu.Unlock()
	s.frame.halted.Store(true)
	return x.halt(err)
}

func (s *step) closeName() {
	f := s.frame
	f.mu.Lock()
	defer f.mu.Unlock()
	s.position.goroutines.end(s.span)
	s.use.open--
	if s.identifyingHash() == nil {
		s.use.openByPosition--
	}
	f.runs.Done()
}

// identify gives the call its ID, and the entry of its step if that is on record. It looks
// even if the caller's own context is done, since a recorded outcome beats a live timer.
func (s *step) identify() {
	table := s.x.replay
	if s.identifyingHash() != nil && !table.isEmpty() {
		s.matchByInput(s.x.ctx)
		s.passOverRepeatedTries()
	} else {
		s.takeNumber(func() int { return s.use.count + 1 })
		table.awaitEntry(s.x.ctx, s.id)
		s.entry = table.take(s.id)
	}
	s.adoptEntry()
}

// adoptEntry lets a renamed step go on under the ID and the parent that it was recorded with.
func (s *step) adoptEntry() {
	s.parent = s.frame.parent
	if s.entry != nil && s.entry.GetStepId() != s.id {
		s.id = s.entry.GetStepId()
		s.parent = s.entry.GetParentStepId()
	}
	if s.x.script != nil && s.x.script.RecordedID != "" {
		s.id = s.x.script.RecordedID
	}
	s.x.order.identify(s.ticket, s.id, s.entry)
}

// takeNumber gives the call the number that choose returns, unless that is 0. No other call
// of the frame takes a number meanwhile.
func (s *step) takeNumber(choose func() int) bool {
	s.frame.mu.Lock()
	defer s.frame.mu.Unlock()
	number := choose()
	if number != 0 {
		s.use.take(number)
		s.id = stepid.Numbered(s.key, number)
	}
	return number != 0
}

// takeRecorded is takeNumber for a call that also takes its entry, so that no other chooses it.
func (s *step) takeRecorded(choose func() int) bool {
	return s.takeNumber(func() int {
		number := choose()
		if number != 0 {
			s.entry = s.x.replay.take(stepid.Numbered(s.key, number))
		}
		return number
	})
}

func (s *step) matchByInput(ctx context.Context) {
	table := s.x.replay
	if s.lossy != nil && table.awaitAll(ctx) == nil && s.takeRecorded(s.adoptLossyDigest) {
		return
	}
	s.frame.mu.Lock()
	next := stepid.Numbered(s.key, s.use.count+1)
	s.frame.mu.Unlock()
	table.awaitEntry(ctx, next)
	if s.takeRecorded(s.numberInSequence) {
		return
	}
	if table.awaitAll(ctx) != nil { // Without the whole table, only the position is left.
		s.takeRecorded(func() int { return s.use.count + 1 })
		return
	}
	if s.takeRecorded(s.numberWithSameInput) {
		return
	}

	// The steps that are left may belong to goroutines that have yet to come.
	s.x.order.setSearching(s.ticket, false)
	s.catchUp(ctx, func() bool {
		left, found := table.firstWithName(s.key, nil)
		return !found || left.GetUnbound()
	})
	s.takeRecorded(s.numberLeftOver)
}

// numberInSequence returns the next number, if its step has the call's input.
func (s *step) numberInSequence() int {
	next := s.use.count + 1
	if !s.x.replay.hasInput(stepid.Numbered(s.key, next), s.boundHash) {
		return 0
	}
	return next
}

func (s *step) numberWithSameInput() int {
	same, _ := s.x.replay.firstWithName(s.key, s.boundHash)
	return same.number
}

// adoptLossyDigest returns the number of a step that release 0.1.0 recorded for this call, if
// there is one. The call then goes on under that step's digest.
func (s *step) adoptLossyDigest() int {
	old, found := s.x.replay.firstWithName(s.key, s.lossy.boundHash)
	if !found || bytes.Equal(old.GetMatchHash(), literalMark) {
		return 0
	}
	s.digest = *s.lossy
	return old.number
}

// numberLeftOver returns that of a recorded step which no call has matched, for the sidecar
// to report the mismatch. If there is none, it returns the first that is free.
func (s *step) numberLeftOver() int {
	left, found := s.x.replay.firstWithName(s.key, nil)
	if found {
		return left.number
	}
	number := s.use.count + 1
	for s.use.isTaken(number) || s.x.replay.has(stepid.Numbered(s.key, number)) {
		number++
	}
	return number
}

// mustClaimFirst reports whether a crash could give this call's number, and with it the
// idempotency key, to a call with another input.
func (s *step) mustClaimFirst() bool {
	if s.kind() != pb.StepKind_STEP_KIND_PLAIN || s.identifyingHash() == nil {
		return false
	}
	return s.sharesName || !s.position.scoped && s.position.goroutines.isShared()
}

// noteForRetry tells the enclosing body which number the call had, and those nested in it
// that may be called again. A retry of that body then matches them by their inputs.
func (s *step) noteForRetry() {
	body := s.frame.body
	if body == nil || !body.mayBeRetried {
		return
	}
	body.mu.Lock()
	defer body.mu.Unlock()
	if !s.succeeded {
		body.called = append(body.called, s.called...)
	}
	if s.identifyingHash() != nil {
		called := &pb.RecordedStep{
			StepId:       s.id,
			InputHash:    s.boundHash,
			MatchHash:    s.matchHash,
			ParentStepId: s.parent,
			Unbound:      !s.succeeded,
		}
		if s.entry != nil {
			called.CallId = s.entry.GetCallId()
		}
		body.called = append(body.called, called)
	}
}
