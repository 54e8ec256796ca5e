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

// A idleTracker is the part of an execution that lets a worker put it aside. Its
// execution's mutex guards the fields that change.
type idleTracker struct {
	idleTime time.Duration
	// endProbation is called when the workflow has made headway and no body is running.
	endProbation func()
	// accepting is done once the worker drains.
	accepting context.Context
	slot      *concurrencySlot

	// active counts the steps that are under way and not blocked in a wait.
	active int
	// busy counts the strands that have no wait.
	busy         int
	madeProgress bool
	timer        *time.Timer
	idleFrom     time.Time
	// suspension is set if the execution halted because it was idle.
	suspension *pb.Suspension
	// drained is set once the drain has refused a step.
	drained bool
}

// A concurrencySlot is a workflow's share of its worker's concurrency.
type concurrencySlot struct {
	slots chan struct{}

	mu       sync.Mutex
	released bool
}

func (p *concurrencySlot) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.released {
		p.released = true
		<-p.slots
	}
}

// reacquire waits until the workflow has a place again, or the execution or the worker stops.
func (p *concurrencySlot) reacquire(execution, open context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.released {
		return
	}
	select {
	case p.slots <- struct{}{}:
		p.released = false
	case <-execution.Done():
	case <-open.Done():
	}
}

// A task is a goroutine of a Map or a Race. Between two of its steps it is not
// idle: unloaded there, it would go on only when some other strand's wait ended.
// Without a worker there are none, and a nil strand does nothing.
type task struct {
	x      *execution
	parent *task
	// waits counts its own and those of the strands that it has forked.
	waits int
}

// newTasks returns n strands, all busy, for the caller to end.
func (x *execution) newTasks(ctx context.Context, n int) []*task {
	tasks := make([]*task, n)
	if x.idleTracker != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.idleTracker.busy += n
		for i := range tasks {
			tasks[i] = &task{x: x, parent: positionOf(ctx).task}
		}
	}
	return tasks
}

// addWaits notes that a wait has begun or ended. It is called with x.mu held.
func (s *task) addWaits(change int) {
	for ; s != nil; s = s.parent {
		if s.waits == 0 || s.waits+change == 0 {
			s.x.idleTracker.busy -= change
		}
		s.waits += change
	}
}

// end counts the strand as one that waits for good.
func (s *task) end() {
	if s == nil {
		return
	}
	s.x.mu.Lock()
	s.waits++
	if s.waits == 1 {
		s.x.idleTracker.busy--
	}
	s.x.mu.Unlock()
	s.x.addActive(0)
}

// addActive notes that a step has started or stopped doing something.
func (x *execution) addActive(change int) {
	x.workload.active.Add(int64(change))
	x.workload.changes.Add(1)
	if x.idleTracker == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.idleTracker
	s.active += change
	if s.active > 0 {
		return
	}
	if s.madeProgress || len(x.awaits) > 0 {
		s.endProbation()
	}
	if len(x.awaits) > 0 {
		s.idleFrom = time.Now()
		if s.timer == nil {
			s.timer = time.AfterFunc(s.idleTime, x.suspend)
		} else {
			s.timer.Reset(s.idleTime)
		}
	}
}

// noteOutcome notes that the execution has recorded an outcome.
func (x *execution) noteOutcome() {
	if x.idleTracker != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.idleTracker.madeProgress = true
	}
}

// suspend halts an execution that has done nothing but wait for the idle time.
func (x *execution) suspend() {
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.idleTracker
	idle := s.active == 0 && s.busy == 0 && len(x.awaits) > 0 && time.Since(s.idleFrom) >= s.idleTime
	if !idle || x.halting != nil || x.returned || len(x.awaits) > limit.FailedSteps {
		return
	}
	// A timer or a goroutine that only this process has may be about to cancel a wait. Nothing
	// would wake an unloaded workflow for that, so it stays, and only makes room for others.
	for waiting := range x.awaits {
		if waiting.cancelable {
			s.slot.release()
			return
		}
	}
	x.halting = ErrSuspended
	s.suspension = &pb.Suspension{}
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
	if f.x.idleTracker == nil || f.inBody() || f.x.idleTracker.accepting.Err() == nil {
		return nil
	}
	return errDraining
}

// noteDrained keeps the function's outcome from being recorded.
func (x *execution) noteDrained() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.idleTracker.drained = true
}

func (x *execution) drained() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.idleTracker != nil && x.idleTracker.drained {
		return errDraining
	}
	return nil
}
