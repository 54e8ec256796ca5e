package client_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

type branch = func(context.Context) (string, error)

func napping(d time.Duration) branch {
	return func(ctx context.Context) (string, error) { return d.String(), client.Sleep(ctx, "nap", d) }
}

func listening(signal string) branch {
	return func(ctx context.Context) (string, error) { return client.Receive[string](ctx, signal, 0) }
}

// racing returns a workflow of one race, which checks the winner if there is one.
func racing(t *testing.T, winner int, result string, branches ...branch) func(context.Context) error {
	return func(ctx context.Context) error {
		i, got, err := client.Race(ctx, "race", branches...)
		if err == nil && (i != winner || got != result) {
			t.Errorf("branch %d won with %q, want %d with %q", i, got, winner, result)
		}
		return err
	}
}

func TestAReplayGetsTheSameWinnerAndRunsNoBranch(t *testing.T) {
	f := start(t)
	slow := func(ctx context.Context) (string, error) { return "slow", client.Do(ctx, "work", untilDone) }
	fast := func(ctx context.Context) (string, error) { return client.Run(ctx, "work", stepID) }
	f.partly(func(ctx context.Context) { ok(t, racing(t, 1, "race/1/work", slow, fast)(ctx)) })
	never := func(ctx context.Context) (string, error) { return "", forbidden(t)(ctx) }
	for range 100 {
		f.partly(func(ctx context.Context) { ok(t, racing(t, 1, "race/1/work", never, never)(ctx)) })
	}
	wantIs(t, f.execute(racing(t, 1, "", never, never, never)), client.ErrMismatch)
}

func TestOfBranchesThatEndedWhileAwayTheEarliestWins(t *testing.T) {
	nested := func(ctx context.Context) (string, error) {
		_, got, err := client.Race(ctx, "inner", listening("never"), listening("b"))
		return got, err
	}
	for name, c := range map[string]struct {
		second branch
		waits  []string
	}{
		"plain":  {listening("b"), []string{"race/1/b"}},
		"nested": {nested, []string{"race/1/inner/0/never", "race/1/inner/1/b"}},
	} {
		for winner, order := range [][]string{{"a", "b"}, {"b", "a"}} {
			t.Run(name+" "+order[0], func(t *testing.T) {
				f := start(t)
				race := racing(t, winner, order[0], listening("a"), c.second, napping(time.Hour))
				f.dieWaiting(race, append(slices.Clip(c.waits), "race/0/a", "race/2/nap")...)
				for _, signal := range order {
					f.Signal(id, signal, signal)
				}
				f.Skip(day)
				f.twice(func(ctx context.Context) {
					ok(t, race(ctx))
					got, err := client.Receive[string](ctx, order[1], -1)
					ok(t, err)
					equal(t, "the loser's signal", got, order[1])
				})
				equal(t, "the count of queued signals", f.workflow().GetQueuedSignals(), 0)
			})
		}
	}
}

func TestTheLosersStopWaiting(t *testing.T) {
	f := start(t)
	asking := func(ctx context.Context) (string, error) { return client.Ask[string](ctx, "ask", "well?") }
	wait := f.launch(func(ctx context.Context) error {
		ok(t, racing(t, 2, "1h0m0s", listening("go"), asking, napping(time.Hour))(ctx))
		equal(t, "the count of waits", f.workflow().GetWaitingSteps(), 0)
		return receives(ctx, t, "late")
	})
	f.AwaitWaiting(id, "race/0/go", "race/1/ask", "race/2/nap")
	f.Skip(time.Hour)
	f.AwaitWaiting(id, "go")
	f.wantApproval(f.approvalOf("race/1/ask"), pb.ApprovalState_APPROVAL_STATE_WITHDRAWN)
	f.Signal(id, "go", "late")
	must(t, wait())
}

func TestNoSignalIsLostToRacesBetweenTwoKinds(t *testing.T) {
	f := start(t)
	const each = 15
	got := map[int]string{}
	wait := f.launch(func(ctx context.Context) error {
		for range 2 * each {
			i, v, err := client.Race(ctx, "race", listening("a"), listening("b"))
			if err != nil {
				return err
			}
			got[i] += v
		}
		return nil
	})
	want := ""
	for n := range each {
		v := fmt.Sprint(n, ",")
		want += v
		must(t, together(func() error { f.Signal(id, "a", v); return nil }, func() error { f.Signal(id, "b", v); return nil }))
	}
	must(t, wait())
	equal(t, "the signals", got, map[int]string{0: want, 1: want})
}

func TestALosingGuardedBodyFinishes(t *testing.T) {
	f := start(t)
	began := make(chan struct{})
	paying := func(branchCtx context.Context) (string, error) {
		return client.Run(branchCtx, "pay", func(ctx context.Context) (string, error) {
			close(began)
			<-branchCtx.Done()
			return client.Run(ctx, "receipt", stepID)
		}, client.AtMostOnce())
	}
	must(t, f.execute(racing(t, 1, "quick", paying, func(ctx context.Context) (string, error) {
		return client.Run(ctx, "quick", func(context.Context) (string, error) {
			<-began
			return "quick", nil
		})
	})))
	f.wantStep("race/0/pay", pb.StepState_STEP_STATE_SUCCEEDED)
}

func TestALoserThatReturnsItsContextsCauseDoesNotWin(t *testing.T) {
	stepped := make(chan struct{})
	must(t, start(t).execute(racing(t, 1, "race/1/second", func(ctx context.Context) (string, error) {
		ok(t, client.Do(ctx, "first", nothing))
		close(stepped)
		<-ctx.Done()
		return "", context.Cause(ctx)
	}, func(ctx context.Context) (string, error) {
		<-stepped
		return client.Run(ctx, "second", stepID)
	})))
}

func TestAnInterruptedRaceLeavesNoWaitToStealASignal(t *testing.T) {
	for _, who := range []string{"a branch", "the caller"} {
		t.Run(who, func(t *testing.T) {
			f := start(t)
			must(t, f.execute(func(ctx context.Context) error {
				giveUp := make(chan context.CancelFunc, 1)
				cancelable := func(ctx context.Context, by string) context.Context {
					if by == who {
						var cancel context.CancelFunc
						ctx, cancel = context.WithCancel(ctx)
						giveUp <- cancel
					}
					return ctx
				}
				wait := background(func() error {
					return racing(t, -1, "", listening("go"), func(ctx context.Context) (string, error) {
						return napping(day)(cancelable(ctx, "a branch"))
					})(cancelable(ctx, "the caller"))
				})
				f.AwaitWaiting(id, "race/0/go", "race/1/nap")
				(<-giveUp)()
				equal(t, "the code", as[*client.StepError](t, wait()).Code, "canceled")
				equal(t, "the count of waits", f.workflow().GetWaitingSteps(), 0)
				return nil
			}))
		})
	}
}

func TestAWinnerThatTookASignalStandsIfTheCallerGivesUp(t *testing.T) {
	f := start(t)
	wait := f.launch(func(ctx context.Context) error {
		ctx, giveUp := context.WithCancel(ctx)
		defer giveUp()
		return racing(t, 1, "taken", napping(day), func(ctx context.Context) (string, error) {
			defer giveUp()
			return listening("go")(ctx)
		})(ctx)
	})
	f.Signal(id, "go", "taken")
	must(t, wait())
}

func TestAFailedRaceRunsAgainOnResume(t *testing.T) {
	f := start(t)
	var before, flaky counter
	workflow := func(ctx context.Context) error {
		winner, _, err := client.Race(ctx, "race", napping(day), func(ctx context.Context) (string, error) {
			ok(t, client.Do(ctx, "before", before.then(nil)))
			return "", client.Do(ctx, "flaky", failingOnce(&flaky, errDeclined))
		})
		equal(t, "the winner", winner, map[bool]int{true: 1, false: -1}[err == nil])
		return err
	}
	wantIs(t, f.execute(workflow), errDeclined)
	must(t, f.execute(workflow, client.ResumeFailed()))
	before.want(t, 1)
	flaky.want(t, 2)
}

func TestAPanicInABranchStopsTheOthersAndIsACrash(t *testing.T) {
	f := start(t)
	p := recovered(func() {
		_ = f.execute(racing(t, 0, "", napping(day), func(context.Context) (string, error) { panic("oops") }))
	})
	equal(t, "whether the panic came through", strings.HasPrefix(fmt.Sprint(p), "oops"), true)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 1)
}

func TestARaceRefusesMisuse(t *testing.T) {
	must(t, start(t).execute(func(ctx context.Context) error {
		wantIs(t, racing(t, 0, "")(ctx), client.ErrInvalid, "no branch")
		_, _, err := client.Race(ctx, "race", giving(new(counter), hidden{}))
		wantIs(t, err, client.ErrInvalid, "unexported")
		return nil
	}))
}

func TestNoFallbackRunsPastADeadOwnersPayment(t *testing.T) {
	for name, abandon := range map[string]func(context.Context, branch){
		"a lost race": func(ctx context.Context, pay branch) { _, _, _ = client.Race(ctx, "race", pay, napping(time.Hour)) },
		"a context of its own": func(ctx context.Context, pay branch) {
			if client.Step(ctx).Attempt > 1 {
				var giveUp func()
				ctx, giveUp = context.WithCancel(ctx)
				giveUp()
			}
			_, _ = pay(ctx)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var asked, awaits counter
			workflow := func(ctx context.Context, die func()) error {
				return client.Do(ctx, "order", func(ctx context.Context) error {
					abandon(ctx, func(ctx context.Context) (string, error) {
						return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
							die()
							return "", untilDone(ctx)
						}, client.Timeout(day), client.Reconcile(func(context.Context) (string, bool, error) { return "paid", asked.Add(1) > 0, nil }))
					})
					if ctx.Err() == nil {
						asked.want(t, 1)
					}
					return ctx.Err()
				})
			}
			f.crash(workflow)
			c := f.dial(wire{call: func(c *pb.Call) bool {
				return strings.HasSuffix(c.GetAwaitStep().GetStepId(), "pay") && awaits.Add(1) < 0
			}}.option())
			wait := background(func() error {
				return execute(t.Context(), c, func(ctx context.Context) error { return workflow(ctx, func() { t.Error("it paid again") }) })
			})
			poll.Until(t, "the payment is waited for", func() bool { return awaits.Load() > 0 })
			if name == "a lost race" {
				f.AwaitWaiting(id, "order/race/1/nap")
				f.Skip(time.Hour)
				poll.Until(t, "it is waited for again", func() bool { return awaits.Load() > 1 })
			}
			asked.want(t, 0)
			f.Skip(day)
			must(t, wait())
		})
	}
}
