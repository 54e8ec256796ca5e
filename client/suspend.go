package client

import (
	"context"
	"fmt"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

var errDraining = fmt.Errorf("%w: its worker is stopping", ErrSuspended)

// A shelf is the part of an execution that lets a worker put it aside. Its
// execution's mutex guards the fields that change.
type shelf struct {
	idle time.Duration
	// cleared is called when the workflow has made headway and no body is running.
	cleared func()
	// open is done once the worker drains.
	open  context.Context
	place *place

	// active counts the steps that are under way and not blocked in a wait.
	active int
	// busy counts the strands that have no wait.
	busy     int
	headway  bool
	timer    *time.Timer
	idleFrom time.Time
	// suspension is set if the execution halted because it was idle.
	suspension *pb.Suspension
	// drained is set once the drain has refused a step.
	drained bool
}

// A place is a workflow's share of its worker's concurrency.
type place struct {
	places chan struct{}

	mu      sync.Mutex
	givenUp bool
}

func (p *place) giveUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.givenUp {
		p.givenUp = true
		<-p.places
	}
}

// retake waits until the workflow has a place again, or the execution or the worker stops.
func (p *place) retake(execution, open context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.givenUp {
		return
	}
	select {
	case p.places <- struct{}{}:
		p.givenUp = false
	case <-execution.Done():
	case <-open.Done():
	}
}

// A strand is a goroutine of a Map or a Race. Between two of its steps it is not
// idle: unloaded there, it would go on only when some other strand's wait ended.
// Without a worker there are none, and a nil strand does nothing.
type strand struct {
	x      *execution
	parent *strand
	// waits counts its own and those of the strands that it has forked.
	waits int
}

// fork returns n strands, all busy, for the caller to end.
func (x *execution) fork(ctx context.Context, n int) []*strand {
	strands := make([]*strand, n)
	if x.shelf != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.shelf.busy += n
		for i := range strands {
			strands[i] = &strand{x: x, parent: positionOf(ctx).strand}
		}
	}
	return strands
}

// wait notes that a wait has begun or ended. It is called with x.mu held.
func (s *strand) wait(change int) {
	for ; s != nil; s = s.parent {
		if s.waits == 0 || s.waits+change == 0 {
			s.x.shelf.busy -= change
		}
		s.waits += change
	}
}

// end counts the strand as one that waits for good.
func (s *strand) end() {
	if s == nil {
		return
	}
	s.x.mu.Lock()
	s.waits++
	if s.waits == 1 {
		s.x.shelf.busy--
	}
	s.x.mu.Unlock()
	s.x.activity(0)
}

// activity notes that a step has started or stopped doing something.
func (x *execution) activity(change int) {
	x.workload.active.Add(int64(change))
	x.workload.changes.Add(1)
	if x.shelf == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.shelf
	s.active += change
	if s.active > 0 {
		return
	}
	if s.headway || len(x.awaits) > 0 {
		s.cleared()
	}
	if len(x.awaits) > 0 {
		s.idleFrom = time.Now()
		if s.timer == nil {
			s.timer = time.AfterFunc(s.idle, x.suspend)
		} else {
			s.timer.Reset(s.idle)
		}
	}
}

// madeHeadway notes that the execution has recorded an outcome.
func (x *execution) madeHeadway() {
	if x.shelf != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.shelf.headway = true
	}
}

// suspend halts an execution that has done nothing but wait for the idle time.
func (x *execution) suspend() {
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.shelf
	idle := s.active == 0 && s.busy == 0 && len(x.awaits) > 0 && time.Since(s.idleFrom) >= s.idle
	if !idle || x.halting != nil || x.returned || len(x.awaits) > limit.FailedSteps {
		return
	}
	// A timer or a goroutine that only this process has may be about to cancel a wait. Nothing
	// would wake an unloaded workflow for that, so it stays, and only makes room for others.
	for waiting := range x.awaits {
		if waiting.cancelable {
			s.place.giveUp()
			return
		}
	}
	x.halting, s.suspension = ErrSuspended, &pb.Suspension{}
	for waiting, end := range x.awaits {
		s.suspension.StepIds = append(s.suspension.StepIds, waiting.id)
		end(ErrSuspended)
	}
}

// drain ends the waits that are outside any body.
func (x *execution) drain() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.endOuterAwaits(func(*step) error { return errDraining })
}

// draining returns errDraining if a step of this frame may not go on. It is no
// halt, since a running body's nested steps must.
func (f *frame) draining() error {
	if f.x.shelf == nil || f.inBody() || f.x.shelf.open.Err() == nil {
		return nil
	}
	return errDraining
}

// noteDrained keeps the function's outcome from being recorded.
func (x *execution) noteDrained() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.shelf.drained = true
}

func (x *execution) drained() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.shelf != nil && x.shelf.drained {
		return errDraining
	}
	return nil
}
