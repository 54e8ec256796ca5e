package client

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/deadline"
)

// Each replay starts the workflow's own timeouts again. One that is round a loop of waits
// would then never run out in a worker, which unloads the workflow at each wait. So the
// time that the replayed waits once took is taken off it.

// timeouts has those with a replayed wait under them, by the context of their timer.
type timeouts struct {
	mu      sync.Mutex
	byTimer map[context.Context]*timeout
}

type timeout struct {
	// length is the time that it had left at the first wait.
	length time.Duration
	// due is when it fires, less what has been taken off.
	due       time.Time
	firstWait string
	// lastWait is "" once its time has been taken off.
	lastWait string
}

// noteReplayedWait notes a wait that began in an earlier execution, and has ended.
func (t *timeouts) noteReplayedWait(ctx context.Context, stepID string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, timer := range deadline.Timers(ctx) {
		if t.byTimer[timer] == nil {
			t.add(timer, stepID)
		}
		t.byTimer[timer].lastWait = stepID
	}
}

func (t *timeouts) add(timer context.Context, firstWait string) {
	if t.byTimer == nil {
		t.byTimer = map[context.Context]*timeout{}
	}
	due, _ := timer.Deadline()
	t.byTimer[timer] = &timeout{length: time.Until(due), due: due, firstWait: firstWait}
	context.AfterFunc(timer, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.byTimer, timer)
	})
}

// dueTime returns when a timer fires, once the replayed waits have been taken off it.
func (x *execution) dueTime(timer context.Context) (time.Time, error) {
	for {
		use := x.timeouts.get(timer)
		if use.lastWait == "" {
			return use.due, nil
		}
		// No lock is held here, since the calls last for as long as the sidecar is away.
		spent, err := x.timeBetween(use.firstWait, use.lastWait)
		if err != nil {
			return time.Time{}, err
		}
		x.timeouts.deduct(timer, use.lastWait, spent)
	}
}

// get returns a copy of what is known of a timer.
func (t *timeouts) get(timer context.Context) timeout {
	t.mu.Lock()
	defer t.mu.Unlock()
	if use := t.byTimer[timer]; use != nil {
		return *use
	}
	due, _ := timer.Deadline()
	return timeout{due: due}
}

// deduct takes off a timer the time until the end of a wait, unless that wait is no longer its last.
func (t *timeouts) deduct(timer context.Context, lastWait string, spent time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	use := t.byTimer[timer]
	if use == nil || use.lastWait != lastWait {
		return
	}
	use.lastWait = ""
	if left := use.length - spent; left < time.Until(use.due) {
		use.due = time.Now().Add(left)
		deadline.Reset(timer, left)
	}
}

// timeBetween returns the time from the start of one recorded step to the end of another.
func (x *execution) timeBetween(firstID, lastID string) (time.Duration, error) {
	getStep := x.c.operator().GetStep
	first, err := unary(x.ctx, x.c, getStep, &pb.GetStepRequest{WorkflowId: x.id, StepId: firstID})
	if err != nil {
		return 0, err
	}
	last, err := unary(x.ctx, x.c, getStep, &pb.GetStepRequest{WorkflowId: x.id, StepId: lastID})
	if err != nil {
		return 0, err
	}
	began := first.GetStep().GetBeginTime()
	ended := last.GetStep().GetEndTime()
	if began == nil || ended == nil { // A wait that was cut off before it began took no time.
		return 0, nil
	}
	return ended.AsTime().Sub(began.AsTime()), nil
}

// firstTimer returns the one of ctx's own timers that fires first, or nil.
func (x *execution) firstTimer(ctx context.Context) (first context.Context, due time.Time, _ error) {
	for _, timer := range deadline.Timers(ctx) {
		at, err := x.dueTime(timer)
		if err != nil {
			return nil, time.Time{}, err
		}
		if first == nil || at.Before(due) {
			first = timer
			due = at
		}
	}
	return first, due, nil
}

// timeLeft returns how long it is until a deadline of the workflow's own, or nil if there is
// none. The sidecar then ends a wait on time, although a worker has unloaded the workflow.
func (x *execution) timeLeft(ctx context.Context) (*durationpb.Duration, error) {
	due, own := deadline.Own(ctx)
	if !own {
		return nil, nil
	}
	timer, fires, err := x.firstTimer(ctx)
	if timer != nil && fires.Before(due) {
		due = fires
	}
	return durationpb.New(min(max(time.Until(due), 0), century)), err
}

// expire has the timeout that cut a step off run out again, so that the code finds the same
// contexts done as it did the first time.
func (x *execution) expire(ctx context.Context) {
	if ctx.Err() == nil && len(deadline.Timers(ctx)) > 1 {
		// If the sidecar cannot be asked, the execution is ending, and any of them will do.
		if timer, _, _ := x.firstTimer(ctx); timer != nil {
			deadline.Expire(timer)
		}
	}
	deadline.Expire(ctx)
}
