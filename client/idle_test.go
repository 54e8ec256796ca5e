package client_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

var atOnce = client.IdleTime(time.Millisecond)

// awaitUnloaded waits until the workflow waits with no owner.
func (f *fixture) awaitUnloaded() {
	f.t.Helper()
	poll.Until(f.t, "it is unloaded", func() bool {
		w := f.workflow()
		return w.GetState() == waiting && w.GetOwner() == "" && w.GetExecutions() > 0
	})
}

func TestAnIdleWorkflowIsUnloadedAndEachKindOfWaitWakesIt(t *testing.T) {
	skip, approve := func(f *fixture) { f.Skip(day) }, func(f *fixture) { f.Approve(id) }
	for name, c := range map[string]struct {
		wait func(context.Context) error
		wake func(*fixture)
	}{
		"sleep":  {func(ctx context.Context) error { return client.Sleep(ctx, "nap", day) }, skip},
		"signal": {func(ctx context.Context) error { return receives(ctx, t, 1) }, func(f *fixture) { f.Signal(id, "go", 1) }},
		"timeout": {func(ctx context.Context) error {
			return unless(client.ErrTimeout, errOf(client.Receive[int](ctx, "go", day)))
		}, skip},
		"approval": {func(ctx context.Context) error { return errOf(client.RequestApproval(ctx, "ask", 1)) }, approve},
		"question": {func(ctx context.Context) error { return errOf(client.Ask[int](ctx, "ask", 1)) }, func(f *fixture) { f.Answer(id, 2) }},
		"gate":     {func(ctx context.Context) error { return client.Do(ctx, "pay", nothing, client.RequireApproval(1)) }, approve},
		"review":   {func(ctx context.Context) error { return client.Do(ctx, "pay", nothing, client.RequireReview()) }, approve},
		"retry": {func(ctx context.Context) error {
			return client.Do(ctx, "pay", func(ctx context.Context) error {
				return []error{client.RetryAfter(errBoom, day), nil}[client.Step(ctx).Attempt-1]
			}, quickly)
		}, skip},
		"child": {func(ctx context.Context) error { return errOf(awaitChild[any](ctx, nil)) }, func(f *fixture) {
			serveChild(f, func(context.Context, any) (any, error) { return nil, nil })
		}},
		"race": {racing(t, 1, "now", napping(day), listening("go")), func(f *fixture) { f.Signal(id, "go", "now") }},
		"map": {func(ctx context.Context) error {
			return errOf(client.Map(ctx, "all", []time.Duration{0, time.Hour, day}, 3, func(ctx context.Context, d time.Duration) (string, error) {
				return napping(d)(ctx)
			}))
		}, skip},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var before, after, loaded, suspensions counter
			f.work(func(ctx context.Context) error {
				loaded.Add(1)
				defer loaded.Add(-1)
				ok(t, client.Do(ctx, "before", before.then(nil)))
				if err := c.wait(ctx); err != nil {
					wantIs(t, err, client.ErrSuspended)
					suspensions.Add(1)
				}
				_ = client.Do(ctx, "after", after.then(nil)) // a swallowed suspension sticks
				return nil
			}, atOnce)
			f.AwaitWaiting(id)
			f.awaitUnloaded()
			f.Restart()
			poll.Until(t, "its defers have run", func() bool { return loaded.Load() == 0 && suspensions.Load() > 0 })
			after.want(t, 0)
			c.wake(f)
			must(t, f.await(id))
			before.want(t, 1)
			after.want(t, 1)
			equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
			if n := f.workflow().GetExecutions(); n > 4 {
				t.Errorf("it was loaded %d times", n)
			}
		})
	}
}

// It is not parallel, since it looks at every goroutine of the process.
func TestUnloadedWorkflowsHoldNoGoroutineOrSlot(t *testing.T) {
	f := &fixture{sidecartest.Start(t), t}
	const workflows = 20
	var unloaded counter
	f.work(func(ctx context.Context) error {
		defer unloaded.Add(1)
		return client.Sleep(ctx, "nap", day)
	}, atOnce, client.Concurrency(2))
	for n := range workflows - 1 {
		must(t, f.Client().Start(t.Context(), "job", fmt.Sprint(n), nil))
	}
	stacks := make([]byte, 4<<20)
	poll.Until(t, "no goroutine is left of them", func() bool {
		if unloaded.Load() < workflows {
			return false
		}
		all := string(stacks[:runtime.Stack(stacks, true)])
		runsAWorkflow := strings.Contains(all, "client.(*execution)") || strings.Contains(all, "client.(*workerRun).run")
		return !runsAWorkflow && strings.Contains(all, "client.(*workerRun)")
	})
	unloaded.want(t, workflows)
}

func TestASignalThatRacesTheSuspensionIsNeverLost(t *testing.T) {
	t.Run("just before the workflow is released", func(t *testing.T) {
		f := start(t)
		f.work(func(ctx context.Context) error {
			err := receives(ctx, t, 1)
			if errors.Is(err, client.ErrSuspended) {
				f.Signal(id, "go", 1)
			}
			return err
		}, atOnce)
		must(t, f.await(id))
	})
	t.Run("at any moment", func(t *testing.T) {
		f := start(t)
		const signals = 40
		f.work(func(ctx context.Context) error {
			for n := range signals {
				if err := racing(t, 1, fmt.Sprint(n), napping(day), listening("go"))(ctx); err != nil {
					return err
				}
			}
			return nil
		}, client.IdleTime(0))
		for n := range signals {
			f.Signal(id, "go", fmt.Sprint(n))
			poll.Until(t, "the race is over", func() bool {
				return f.step(strings.TrimSuffix(fmt.Sprint("race#", n+1), "#1")).GetStep().GetState() == pb.StepState_STEP_STATE_SUCCEEDED
			})
		}
		must(t, f.await(id))
	})
}

func TestWorkBesideAWaitKeepsTheWorkflowLoaded(t *testing.T) {
	dawdle := func(context.Context) error {
		time.Sleep(30 * time.Millisecond) // many times the idle time
		return nil
	}
	busy := func(ctx context.Context) (string, error) {
		return "done", errors.Join(dawdle(ctx), client.Do(ctx, "slow", dawdle), dawdle(ctx), client.Do(ctx, "last", nothing))
	}
	t.Run("race", func(t *testing.T) {
		f := start(t)
		f.work(racing(t, 1, "done", napping(day), busy), atOnce)
		must(t, f.await(id))
		equal(t, "the count of executions", f.workflow().GetExecutions(), 1)
	})
	t.Run("map", func(t *testing.T) {
		f := start(t)
		f.work(func(ctx context.Context) error {
			return errOf(client.Map(ctx, "all", []branch{napping(day), busy}, 2, func(ctx context.Context, b branch) (string, error) { return b(ctx) }))
		}, atOnce)
		f.awaitUnloaded()
		f.wantStep("all/1/last", pb.StepState_STEP_STATE_SUCCEEDED)
	})
	t.Run("a wait inside a body", func(t *testing.T) {
		f := start(t)
		f.work(func(ctx context.Context) error {
			return client.Do(ctx, "pay", func(ctx context.Context) error { return client.Sleep(ctx, "nap", 30*time.Millisecond) }, client.AtMostOnce())
		}, atOnce)
		must(t, f.await(id))
		equal(t, "the count of executions", f.workflow().GetExecutions(), 1)
	})
}

func TestAWaitThatTheWorkflowMayCancelStaysLoadedAndMakesRoomForOthers(t *testing.T) {
	for name, wait := range map[string]func(context.Context) error{
		"receive": func(ctx context.Context) error { return errOf(client.Receive[int](ctx, "go", 0)) },
		"race": func(ctx context.Context) error {
			_, _, err := client.Race(ctx, "reply", listening("yes"), napping(day))
			return err
		},
		"under a deadline": func(ctx context.Context) error {
			err, _ := within(ctx, 2*day, func(ctx context.Context) error { return client.Sleep(ctx, "nap", day) })
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			timers := make(chan *time.Timer, 1)
			f.work(func(ctx context.Context) error {
				if client.WorkflowID(ctx) != id {
					return nil
				}
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				timer := time.AfterFunc(day, cancel)
				defer timer.Stop()
				timers <- timer
				return unless(context.Canceled, wait(ctx))
			}, atOnce, client.Concurrency(1))
			timer := <-timers

			must(t, f.Client().Start(t.Context(), "job", "other", nil))
			must(t, f.await("other"))
			if !timer.Reset(0) {
				t.Fatal("the workflow was unloaded, and its timer stopped")
			}
			must(t, f.await(id))
		})
	}
}
