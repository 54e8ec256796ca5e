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

// An idleTracker notices when a worker's execution is doing nothing but wait, so that the worker
// can unload it. The execution's mutex guards the fields that change.
type idleTracker struct {
	idleTime time.Duration
	// endProbation is called once the workflow has made progress or is waiting, and no body is
	// running.
	endProbation func()
	// accepting is done once the worker begins to drain.
	accepting context.Context
	slot      *concurrencySlot

	// active counts the steps that are under way and not blocked in a wait.
	active int
	// busy counts the tasks that are not blocked in a wait.
	busy int
	// madeProgress is set once the execution has recorded an outcome.
	madeProgress bool
	// timer fires idleTime after idleFrom.
	timer    *time.Timer
	idleFrom time.Time
	// suspension is set if the execution halted because it was idle.
	suspension *pb.Suspension
	// drained is set once a step has been refused because the worker is draining.
	drained bool
}

// A concurrencySlot is one workflow's share of its worker's Concurrency.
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

// reacquire waits until a released slot is the workflow's again. It gives up if the execution ends,
// or the worker begins to drain.
func (p *concurrencySlot) reacquire(execution, accepting context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.released {
		return
	}
	select {
	case p.slots <- struct{}{}:
		p.released = false
	case <-execution.Done():
	case <-accepting.Done():
	}
}

// A task is a goroutine of a Map or a Race. A task that is between two of its steps keeps the
// workflow loaded. If the workflow were unloaded then, that task would go on only when another
// task's wait ended.
//
// Only a worker's executions have tasks. The methods of a nil task do nothing.
type task struct {
	x      *execution
	parent *task
	// waits counts the waits under way in this task, and in the tasks that it has started.
	waits int
}

// newTasks returns n tasks, which start out busy. The caller must end each of them.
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

// addWaits notes that a wait has begun (+1) or ended (-1). The caller must hold x.mu.
func (t *task) addWaits(change int) {
	for ; t != nil; t = t.parent {
		wasBusy := t.waits == 0
		t.waits += change
		if wasBusy || t.waits == 0 {
			t.x.idleTracker.busy -= change
		}
	}
}

// end notes that the task has returned. From then on it counts as waiting.
func (t *task) end() {
	if t == nil {
		return
	}
	t.x.mu.Lock()
	t.waits++
	if t.waits == 1 {
		t.x.idleTracker.busy--
	}
	t.x.mu.Unlock()
	t.x.addActive(0)
}

// addActive notes that a step has started (+1) or stopped (-1) doing something. If only waits are
// left, it starts the idle timer.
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

// suspend is called by the idle timer. It halts the execution if that has done nothing but wait
// since the timer was set.
func (x *execution) suspend() {
	x.mu.Lock()
	defer x.mu.Unlock()
	s := x.idleTracker
	idle := s.active == 0 && s.busy == 0 && len(x.awaits) > 0 && time.Since(s.idleFrom) >= s.idleTime
	if !idle || x.halting != nil || x.returned || len(x.awaits) > limit.FailedSteps {
		return
	}
	// A timer or a goroutine of this process may be about to cancel a wait. Nothing would wake an
	// unloaded workflow for that. So the workflow stays loaded, and only frees its slot.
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

// draining returns errDraining if the worker is stopping, and a step of this frame may not go on.
// That is not a halt, because the steps nested in a running body must still run.
func (f *frame) draining() error {
	if f.x.idleTracker == nil || f.inBody() || f.x.idleTracker.accepting.Err() == nil {
		return nil
	}
	return errDraining
}

// noteDrained keeps what the workflow function returns from being recorded.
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
