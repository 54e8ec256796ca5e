package client

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/deadline"
)

// Each replay starts the workflow's own timeouts afresh. A worker unloads and replays a workflow at
// each long wait, so a timeout around a loop of waits would never expire. To prevent that, the time
// that the replayed waits took on the first run is deducted from the timeout.

// timeouts tracks the workflow's timeouts that have a replayed wait under them. A timeout is known
// by the context that has its timer.
type timeouts struct {
	mu      sync.Mutex
	byTimer map[context.Context]*timeout
}

type timeout struct {
	// length is the time that the timeout had left at its first wait.
	length time.Duration
	// due is when the timeout fires, after the deductions so far.
	due time.Time
	// firstWait and lastWait are the IDs of the first and the latest replayed wait under the
	// timeout.
	firstWait string
	// lastWait is "" once the time up to it has been deducted.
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

// dueTime returns when a timer fires, after it has deducted the replayed waits.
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

// deduct takes off a timer the time that was spent up to the end of lastWait. It does nothing if a
// later wait has been replayed meanwhile.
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

// firstTimer returns the one of the workflow's timers in ctx that fires first, or nil if there is
// none.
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

// timeLeft returns the time until the workflow's own deadline in ctx, or nil if it has set none.
// The sidecar uses it to end a wait on time, even if a worker has unloaded the workflow.
func (x *execution) timeLeft(ctx context.Context) (*durationpb.Duration, error) {
	due, own := deadline.Own(ctx)
	if !own {
		return nil, nil
	}
	timer, fires, err := x.firstTimer(ctx)
	if timer != nil && fires.Before(due) {
		due = fires
	}
	left := min(max(time.Until(due), 0), century)
	return durationpb.New(left), err
}

// expire fires, on a replay, the timeout that cut a step off. The code then finds the same contexts
// done as it did on the first run.
func (x *execution) expire(ctx context.Context) {
	if ctx.Err() == nil && len(deadline.Timers(ctx)) > 1 {
		// If the sidecar cannot be asked, the execution is ending, and any of them will do.
		if timer, _, _ := x.firstTimer(ctx); timer != nil {
			deadline.Expire(timer)
		}
	}
	deadline.Expire(ctx)
}
