package client_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAShutdownIsNeitherAnOutcomeNorACrash(t *testing.T) {
	f := start(t)
	var attempts []client.StepInfo
	for range 4 {
		ctx, shutDown := context.WithCancel(t.Context())
		wantIs(t, execute(ctx, f.Client(), func(ctx context.Context) error {
			err := client.Do(ctx, "long", func(ctx context.Context) error {
				attempts = append(attempts, client.Step(ctx))
				shutDown()
				return errors.New("an error that does not wrap the context's")
			}, client.Retry(client.RetryPolicy{MaxAttempts: 1}))
			return errors.New(err.Error())
		}), context.Canceled)
		f.wantState(pending)
	}
	equal(t, "the number of crashes", f.workflow().GetCrashes(), 0)
	equal(t, "the number of failures", f.step("long").GetStep().GetFailures(), 0)
	equal(t, "the last attempt", attempts[3], client.StepInfo{ID: "long", Attempt: 4, IdempotencyKey: attempts[0].IdempotencyKey})
}

func TestAStepThatFinishesDuringShutdownIsRecorded(t *testing.T) {
	for kind, opts := range kinds {
		t.Run(kind, func(t *testing.T) {
			f := start(t)
			ctx, shutDown := context.WithCancel(t.Context())
			wantIs(t, execute(ctx, f.Client(), func(ctx context.Context) error {
				ok(t, client.Do(ctx, "pay", func(context.Context) error {
					shutDown()
					return nil
				}, opts...))
				return client.Do(ctx, "next", forbidden(t), opts...)
			}), context.Canceled)
			must(t, f.execute(func(ctx context.Context) error { return client.Do(ctx, "pay", forbidden(t), opts...) }))
		})
	}
}

func TestAShutdownWhileAGuardedStepIsClaimedLeavesNoDoubt(t *testing.T) {
	f := start(t)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetBeginStep() != nil {
			shutDown()
		}
		return false
	}}.option())
	wantIs(t, execute(ctx, c, func(ctx context.Context) error { return client.Do(ctx, "pay", forbidden(t), client.AtMostOnce()) }), context.Canceled)
	f.wantStep("pay", pb.StepState_STEP_STATE_READY)
}

func TestAShutdownInAGuardedBodyIsUncertainUnlessItSaysNotDone(t *testing.T) {
	for want, mark := range map[pb.StepState]func(error) error{
		pb.StepState_STEP_STATE_UNCERTAIN: func(err error) error { return err },
		pb.StepState_STEP_STATE_READY:     client.NotDone,
	} {
		t.Run(want.String(), func(t *testing.T) {
			f := start(t)
			ctx, shutDown := context.WithCancel(t.Context())
			wantIs(t, execute(ctx, f.Client(), func(ctx context.Context) error {
				return client.Do(ctx, "pay", func(ctx context.Context) error {
					shutDown()
					return mark(ctx.Err())
				}, client.AtMostOnce())
			}), context.Canceled)
			f.wantStep("pay", want)
		})
	}
}

// cutShort runs a step whose own context ends inside its body.
func cutShort(ctx context.Context, name string, opts ...client.StepOption) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return client.Do(ctx, name, func(ctx context.Context) error {
		cancel()
		return ctx.Err()
	}, opts...)
}

func TestAStepWhoseOwnContextEndsLeavesTheOthersRunning(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		wantIs(t, cutShort(ctx, "optional"), context.Canceled)
		return client.Do(ctx, "next", nothing)
	}))
	f.wantStep("optional", pb.StepState_STEP_STATE_FAILED)
}

func TestANestedStepThatIsInterruptedDoesNotFailItsParentForGood(t *testing.T) {
	f := start(t)
	ctx, shutDown := context.WithCancel(t.Context())
	wantIs(t, execute(ctx, f.Client(), func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			_ = client.Do(ctx, "child", func(ctx context.Context) error {
				shutDown()
				return ctx.Err()
			})
			return nil
		})
	}), context.Canceled)
	f.wantStep("parent", pb.StepState_STEP_STATE_READY)
}

func TestAPanicReachesTheCallerAndLeavesTheWorkflowResumable(t *testing.T) {
	for where, fn := range map[string]func(context.Context) error{
		"in the function": func(context.Context) error { panic("bug") },
		"in a step": func(ctx context.Context) error {
			return client.Do(ctx, "step", func(context.Context) error { panic("bug") })
		},
	} {
		t.Run(where, func(t *testing.T) {
			f := start(t)
			equal(t, "the panic", recovered(func() { _ = f.execute(fn) }), any("bug"))
			f.wantState(pending)
			equal(t, "the number of crashes", f.workflow().GetCrashes(), 1)
			must(t, f.execute(func(ctx context.Context) error { return client.Do(ctx, "step", nothing) }, client.NoWait()))
		})
	}
}

func TestARecoveredPanicStillHaltsAndLeavesAGuardedStepUncertain(t *testing.T) {
	f := start(t)
	wantSays(t, f.execute(func(ctx context.Context) error {
		recovered(func() { _ = client.Do(ctx, "pay", func(context.Context) error { panic("bug") }, client.AtMostOnce()) })
		wantSays(t, client.Do(ctx, "next", forbidden(t)), "panicked")
		return nil
	}), "panicked")
	f.wantStep("pay", pb.StepState_STEP_STATE_UNCERTAIN)
}

func TestAParentThatRecoversItsChildsPanicIsNotRecorded(t *testing.T) {
	f := start(t)
	wantSays(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			return fmt.Errorf("recovered: %v", recovered(func() { _ = client.Do(ctx, "child", func(context.Context) error { panic("bug") }) }))
		})
	}), "panicked")
	f.wantStep("parent", pb.StepState_STEP_STATE_READY)
}

func TestGoexitReleasesTheWorkflow(t *testing.T) {
	f := start(t)
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		_ = f.execute(func(context.Context) error {
			runtime.Goexit()
			return nil
		})
	}()
	<-gone
	ok(t, f.execute(nothing, client.NoWait()))
}

func dieIn(name string, opts ...client.StepOption) func(context.Context, func()) error {
	return func(ctx context.Context, die func()) error {
		return client.Do(ctx, name, func(context.Context) error {
			die()
			return nil
		}, opts...)
	}
}

func TestACrashLoopParksUntilItIsResumed(t *testing.T) {
	for crashes, opts := range map[int][]client.WorkflowOption{3: nil, 1: {client.MaxCrashes(1)}} {
		t.Run(fmt.Sprint(crashes), func(t *testing.T) {
			f := start(t)
			for range crashes {
				f.crash(dieIn("poison"), opts...)
			}
			wantIs(t, f.execute(forbidden(t)), client.ErrParked, `"poison"`, "stepkeep resume w")
			f.wantParked(pb.ParkReason_PARK_REASON_CRASH_LOOP)
			must(t, f.execute(nothing, client.ResumeFailed()))
		})
	}
}

func TestCrashesThatEachAdvanceDoNotPark(t *testing.T) {
	f := start(t)
	var count counter
	for crash := range 6 {
		f.crash(func(ctx context.Context, die func()) error {
			for range crash + 1 {
				ok(t, client.Do(ctx, "work", count.then(nil)))
			}
			return dieIn("work")(ctx, die)
		})
	}
	count.want(t, 6)
	f.wantState(pending)
}
