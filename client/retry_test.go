package client_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

const day = 24 * time.Hour

func retryTomorrow(ctx context.Context) error {
	return client.Do(ctx, "flaky", new(counter).then(errBoom), client.Retry(client.RetryPolicy{InitialDelay: day}))
}

func (f *fixture) awaitRetrying() {
	f.t.Helper()
	poll.Until(f.t, "the step waits for its retry", func() bool { return f.step("flaky").GetStep().GetState() == pb.StepState_STEP_STATE_RETRYING })
}

func TestHowOftenAFailingStepRuns(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		opts []client.StepOption
		runs int
	}{
		"once without Retry":          {client.RetryAfter(errBoom, 0), nil, 1},
		"three times by default":      {errBoom, []client.StepOption{quickly}, 3},
		"as often as MaxAttempts":     {errBoom, []client.StepOption{client.Retry(client.RetryPolicy{MaxAttempts: 5, InitialDelay: 1})}, 5},
		"once if Permanent":           {fmt.Errorf("wrapped: %w", client.Permanent(errBoom)), []client.StepOption{quickly}, 1},
		"sooner if RetryAfter says":   {client.RetryAfter(errBoom, -1), []client.StepOption{client.Retry(client.RetryPolicy{InitialDelay: day})}, 3},
		"no later than MaxDelay says": {errBoom, []client.StepOption{client.Retry(client.RetryPolicy{InitialDelay: day, MaxDelay: 1})}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			f.twice(func(ctx context.Context) { wantSays(t, client.Do(ctx, "flaky", count.then(c.err), c.opts...), "boom") })
			count.want(t, c.runs)
		})
	}
}

func TestMarksLeaveNilAlone(t *testing.T) {
	equal(t, "the marked nils", []error{client.Permanent(nil), client.NotDone(nil), client.RetryAfter(nil, 1)}, make([]error, 3))
}

func TestRetriesShareAKeyAndBackOff(t *testing.T) {
	f := start(t)
	var times []time.Time
	keys := map[string]bool{}
	must(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "flaky", func(ctx context.Context) error {
			times, keys[client.Step(ctx).IdempotencyKey] = append(times, time.Now()), true
			equal(t, "the attempt", client.Step(ctx).Attempt, len(times))
			if len(times) < 3 {
				return errBoom
			}
			return nil
		}, client.Retry(client.RetryPolicy{InitialDelay: 20 * time.Millisecond, Multiplier: 5}))
	}))
	equal(t, "the number of keys", len(keys), 1)
	if a, b := times[1].Sub(times[0]), times[2].Sub(times[1]); a < 16*time.Millisecond || b < 80*time.Millisecond {
		t.Errorf("the delays were %v and %v, want at least four fifths of 20ms and 100ms", a, b)
	}
}

func TestADelayAndACountSurviveARestartOfEverything(t *testing.T) {
	f := start(t)
	const delay = time.Second
	times := make(chan time.Time, 10)
	workflow := func(ctx context.Context) error {
		return client.Do(ctx, "flaky", func(context.Context) error {
			times <- time.Now()
			return client.RetryAfter(errBoom, delay)
		}, client.Retry(client.RetryPolicy{MaxAttempts: 2, InitialDelay: time.Millisecond}))
	}
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetFinishStep() != nil {
			shutDown()
		}
		return false
	}}.option())
	wantIs(t, execute(ctx, c, workflow), context.Canceled)
	f.Restart()

	wantSays(t, f.execute(workflow), "boom")
	equal(t, "the number of attempts", len(times), 2)
	if before, after := <-times, <-times; after.Sub(before) < delay {
		t.Errorf("the second attempt came after %v, want at least %v", after.Sub(before), delay)
	}
}

func TestParallelStepsEachHaveTheirOwnCount(t *testing.T) {
	f := start(t)
	var a, b counter
	f.partly(func(ctx context.Context) {
		wait := background(func() error { return client.Do(ctx, "a", a.then(errBoom), quickly) })
		wantSays(t, client.Do(ctx, "b", b.then(errBoom), client.Retry(client.RetryPolicy{MaxAttempts: 4, InitialDelay: 1})), "boom")
		wantSays(t, wait(), "boom")
	})
	a.want(t, 3)
	b.want(t, 4)
}

func TestAShutdownEndsTheWaitForARetry(t *testing.T) {
	f := start(t)
	ctx, shutDown := context.WithCancel(t.Context())
	wait := background(func() error { return execute(ctx, f.Client(), retryTomorrow) })
	f.awaitRetrying()
	shutDown()
	wantIs(t, wait(), context.Canceled)
	equal(t, "the owner", f.workflow().GetOwner(), "")
}

func TestAFunctionThatLeavesARetryWaitingStillEnds(t *testing.T) {
	f := start(t)
	var wait func() error
	must(t, f.execute(func(ctx context.Context) error {
		wait = background(func() error { return retryTomorrow(ctx) })
		f.awaitRetrying()
		return nil
	}))
	wantIs(t, wait(), client.ErrInvalid, "still waiting")
}

func TestARetriedParentRunsItsFailedChildAgainButNotItsFinishedOne(t *testing.T) {
	f := start(t)
	var fine, flaky counter
	must(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			ok(t, client.Do(ctx, "child", fine.then(nil)))
			return client.Do(ctx, "child", failingOnce(&flaky, errBoom))
		}, quickly)
	}))
	fine.want(t, 1)
	flaky.want(t, 2)
	equal(t, "the number of steps", len(f.stepIDs()), 3)
	equal(t, "the parent of the second child", f.step("parent/child#2").GetStep().GetParentStepId(), "parent")
}
