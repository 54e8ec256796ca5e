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

// This file gives each call its step ID.
//
// Steps that share a name are numbered: llm, llm#2. Goroutines reach them in any order, so
// on a replay a call with an input takes the number of the recorded step with that input.
// A call with no input has only its position. If that could differ between runs, the
// execution halts, since the call could get another's result.

// A nameUse is what a frame knows of the calls of one name.
type nameUse struct {
	// The numbers up to count are taken, and so are the higher ones in beyond.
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

// checkPosition refuses a step that is called where no step may be, or whose name is malformed.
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

// identifyingHash returns the hash that tells the call from others of its name. It is nil if only
// the call's position does.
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
		return invalid("step %q began after the function that its context belongs to had returned; wait for goroutines that run steps",
			s.key)
	}
	use := f.names[s.key]
	if use == nil {
		use = &nameUse{}
	}
	longestID := stepid.Numbered(s.key, use.count+use.open+1)
	if err := limit.Size("the step's ID", len(longestID), limit.StepID); err != nil {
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

// ambiguity explains how a replay could mistake this call for another of its name. It returns a
// format string that takes the name, or "" if no mistake is possible.
func (s *step) ambiguity(use *nameUse) string {
	const advice = "; give each an Input, or each goroutine its own client.Scope"
	byPosition := s.identifyingHash() == nil
	switch {
	case s.interchangeable:
		return ""
	case use.openByPosition > 0, byPosition && use.open > 0:
		return "step %s is already running, and a replay could not tell the two calls apart" + advice
	case byPosition && s.guarded && use.count > 0:
		return "guarded step %s is used again with no Input, so a replay could take one effect for another; " +
			"add client.Input or a client.Scope"
	case byPosition && s.span.ranBeside(use.lastByPosition):
		return "goroutines that run side by side share step %s, and a replay could give each the other's result" + advice
	}
	return ""
}

// An ambiguousError refuses a call that a replay could not tell from another.
type ambiguousError struct{ message string }

func (e ambiguousError) Error() string { return e.message }

func (e ambiguousError) Is(target error) bool {
	return errors.Is(target, ErrInvalid) || errors.Is(target, ErrMismatch) || errors.Is(target, ErrParked)
}

// haltIfAmbiguous turns an ambiguousError into a halt. Code that caught it as an ordinary error
// would go on without the step, and the step's effect would silently never happen.
func (s *step) haltIfAmbiguous(err error) error {
	if _, ok := errors.AsType[ambiguousError](err); !ok {
		return err
	}
	x := s.x
	x.mu.Lock()
	if x.halting == nil {
		mismatch := &pb.Mismatch{StepId: s.key, Message: limit.Clip(err.Error(), limit.Note), Ambiguous: true}
		x.mismatched = cmp.Or(x.mismatched, mismatch)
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

// identify gives the call its ID, and its entry in the replay table if the step is on record. It
// ignores the caller's own context, because a recorded outcome takes precedence over a live
// timeout.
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

// takeRecorded is takeNumber, and also takes that number's entry out of the replay table, so that
// no other call chooses it.
func (s *step) takeRecorded(choose func() int) bool {
	return s.takeNumber(func() int {
		number := choose()
		if number != 0 {
			s.entry = s.x.replay.take(stepid.Numbered(s.key, number))
		}
		return number
	})
}

// matchByInput gives a call that has an input the number of the recorded step with that input. It
// tries the next number first, since that needs only the next page of the table.
func (s *step) matchByInput(ctx context.Context) {
	table := s.x.replay
	if s.lossy != nil && table.awaitAll(ctx) == nil {
		if s.takeRecorded(s.adoptLossyDigest) {
			return
		}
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

	// No recorded step has this input. Those that are left may belong to goroutines that have yet
	// to call them, so those goroutines get time to do so.
	s.x.order.setSearching(s.ticket, false)
	s.catchUp(ctx, func() bool {
		left, found := table.firstWithName(s.key, nil)
		return !found || left.GetUnbound()
	})
	s.takeRecorded(s.numberLeftOver)
}

// numberInSequence returns the next number if the step recorded under it has the call's input, and
// otherwise 0.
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

// numberLeftOver returns the number of a recorded step that no call has matched. The sidecar will
// then report the mismatch. If there is no such step, it returns the first free number.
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

// mustClaimFirst reports whether the call's claim must be on disk before its body runs. It must if
// a crash could give the call's number, and so its idempotency key, to a call with another input.
func (s *step) mustClaimFirst() bool {
	if s.kind() != pb.StepKind_STEP_KIND_PLAIN || s.identifyingHash() == nil {
		return false
	}
	return s.sharesName || !s.position.scoped && s.position.goroutines.isShared()
}

// noteForRetry records the call's number and input in the enclosing body's frame. If the step did
// not succeed, it adds the calls nested in it, which may be made again. A retry of the enclosing
// body can then match all those calls by their inputs.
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
