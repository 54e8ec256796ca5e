package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// within calls fn under a timeout of the workflow's own. It also returns the context's error.
func within(ctx context.Context, d time.Duration, fn func(context.Context) error) (err, ctxErr error) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	err = fn(ctx)
	return err, ctx.Err()
}

// blockedCalls has one of each kind of call, none of which ends by itself.
func blockedCalls(body func(context.Context) error) map[string]func(context.Context) error {
	step := func(ctx context.Context) error { return client.Do(ctx, "slow", body) }
	asResult := func(ctx context.Context) (any, error) { return nil, step(ctx) }
	return map[string]func(context.Context) error{
		"step":     step,
		"nested":   func(ctx context.Context) error { return client.Do(ctx, "outer", step) },
		"sleep":    func(ctx context.Context) error { return client.Sleep(ctx, "nap", 2*day) },
		"receive":  func(ctx context.Context) error { return errOf(client.Receive[any](ctx, "go", 0)) },
		"approval": func(ctx context.Context) error { return errOf(client.RequestApproval(ctx, "ok", "pay")) },
		"gate": func(ctx context.Context) error {
			return client.Do(ctx, "pay", body, client.AtMostOnce(), client.RequireApproval("pay"))
		},
		"map": func(ctx context.Context) error {
			return errOf(client.Map(ctx, "all", []int{1, 2}, 1, func(ctx context.Context, _ int) (any, error) { return asResult(ctx) }))
		},
		"race": func(ctx context.Context) error {
			_, _, err := client.Race(ctx, "first", asResult, asResult)
			return err
		},
		"loop": func(ctx context.Context) error {
			return errOf(client.Loop(ctx, "turn", 0, func(ctx context.Context, _ int) (int, bool, error) { return 0, true, step(ctx) }))
		},
	}
}

// The replay has a day, and would wait that long if the timeout were not replayed at once.
func TestWhatTheWorkflowCutOffStaysCutOff(t *testing.T) {
	for name := range blockedCalls(nil) {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			check := func(d time.Duration, body func(context.Context) error) {
				f.partly(func(ctx context.Context) {
					err, ctxErr := within(ctx, d, blockedCalls(body)[name])
					wantIs(t, as[*client.StepError](t, err), context.DeadlineExceeded)
					wantIs(t, ctxErr, context.DeadlineExceeded)
				})
			}
			check(20*time.Millisecond, untilDone)
			equal(t, "the count of waits", f.workflow().GetWaitingSteps(), 0)
			check(day, forbidden(t))
		})
	}
}

func TestARecordedSuccessBeatsATimerThatHasFired(t *testing.T) {
	f := start(t)
	calls := blockedCalls(nothing)
	for _, d := range []time.Duration{day, 0} {
		f.partly(func(ctx context.Context) {
			for _, name := range []string{"step", "nested", "map", "race", "loop"} {
				err, _ := within(ctx, d, calls[name])
				ok(t, err)
			}
		})
	}
}

func TestAStepThatWasCalledTooLateIsCutOffOnAReplayToo(t *testing.T) {
	f := start(t)
	for _, d := range []time.Duration{0, day} {
		f.partly(func(ctx context.Context) {
			err, _ := within(ctx, d, func(ctx context.Context) error { return client.Do(ctx, "pay", forbidden(t), client.AtMostOnce()) })
			wantIs(t, err, context.DeadlineExceeded)
		})
	}
}

func TestADayLongTimeoutFiresAlthoughTheWorkflowIsUnloaded(t *testing.T) {
	f := start(t)
	var fallbacks counter
	f.work(func(ctx context.Context) error {
		err, ctxErr := within(ctx, day, func(ctx context.Context) error {
			_, _, err := client.Race(ctx, "reply", listening("yes"), listening("no"))
			return err
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		wantIs(t, ctxErr, context.DeadlineExceeded)
		return client.Do(ctx, "fallback", fallbacks.then(nil), client.AtMostOnce())
	}, client.IdleTime(time.Millisecond))
	f.AwaitWaiting(id, "reply/0/yes", "reply/1/no")
	poll.Until(t, "it is unloaded", func() bool { return f.workflow().GetOwner() == "" })
	f.Skip(day)
	must(t, f.await(id))
	fallbacks.want(t, 1)
}

func TestATimeoutRoundALoopOfWaitsRunsOutAcrossUnloads(t *testing.T) {
	f := start(t)
	var polls counter
	f.work(func(ctx context.Context) error {
		polling, cancel := context.WithTimeout(ctx, day)
		defer cancel()
		for polling.Err() == nil {
			err, _ := within(polling, 11*time.Hour, func(ctx context.Context) error {
				return errors.Join(client.Do(ctx, "poll", polls.then(nil)), client.Sleep(ctx, "nap", 10*time.Hour))
			})
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				return err
			}
		}
		return nil
	}, client.IdleTime(time.Millisecond))
	for i, wait := range []time.Duration{10 * time.Hour, 10 * time.Hour, 4 * time.Hour} {
		f.AwaitWaiting(id, stepid.Numbered("nap", i+1))
		poll.Until(t, "it is unloaded", func() bool { return f.workflow().GetOwner() == "" })
		f.Skip(wait)
	}
	must(t, f.await(id))
	polls.want(t, 3)
	f.wantStep("nap#3", pb.StepState_STEP_STATE_FAILED)
}

func TestAShutdownInsideAWorkflowsOwnTimeoutIsNoOutcome(t *testing.T) {
	f := start(t)
	ctx, shutDown := context.WithCancel(t.Context())
	wantIs(t, execute(ctx, f.Client(), func(ctx context.Context) error {
		err, _ := within(ctx, day, func(ctx context.Context) error {
			return client.Do(ctx, "slow", func(ctx context.Context) error {
				shutDown()
				return untilDone(ctx)
			})
		})
		return err
	}), context.Canceled)
	f.wantStep("slow", pb.StepState_STEP_STATE_READY)
}

func TestResumeRunsTheStepsThatAFailureCutOff(t *testing.T) {
	f := start(t)
	var hotels, flights counter
	trip := func(ctx context.Context) error {
		g, ctx := errgroup.WithContext(ctx)
		hotelBegan := make(latch)
		g.Go(func() error {
			return client.Do(ctx, "hotel", func(ctx context.Context) error {
				hotelBegan.open()
				if hotels.Add(1) == 1 {
					return untilDone(ctx)
				}
				return nil
			})
		})
		g.Go(func() error {
			return client.Do(ctx, "flight", func(context.Context) error {
				hotelBegan.wait()
				if flights.Add(1) == 1 {
					return errBoom
				}
				return nil
			})
		})
		return g.Wait()
	}
	wantIs(t, f.execute(trip), errBoom)
	must(t, f.resume())
	must(t, f.execute(trip))
	hotels.want(t, 2)
}

func TestASignalThatOnlyALosingBranchTookStaysQueued(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		f.Signal(id, "a", "first")
		f.Signal(id, "b", "second")
		all := func(ctx context.Context) (string, error) {
			return "", errors.Join(errOf(listening("a")(ctx)), errOf(listening("b")(ctx)), errOf(listening("c")(ctx)))
		}
		ok(t, racing(t, 1, "", all, func(context.Context) (string, error) {
			f.AwaitWaiting(id, "race/0/c")
			return "", nil
		})(ctx))
		return nil
	}))
	equal(t, "the count of queued signals", f.workflow().GetQueuedSignals(), 2)
}
