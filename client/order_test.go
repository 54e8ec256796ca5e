package client_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A latch lets one goroutine wait for another.
type latch chan struct{}

func (l latch) open() { close(l) }

func (l latch) wait() { <-l }

func TestAnErrgroupGetsTheSameFirstErrorOnEveryReplay(t *testing.T) {
	f := start(t)
	var bodies counter
	for range 5 {
		f.partly(func(ctx context.Context) {
			g, ctx := errgroup.WithContext(ctx)
			hotelBegan := make(latch)
			g.Go(func() error {
				return client.Do(ctx, "hotel", func(ctx context.Context) error {
					bodies.Add(1)
					hotelBegan.open()
					return untilDone(ctx)
				})
			})
			g.Go(func() error {
				return client.Do(ctx, "flight", func(context.Context) error {
					bodies.Add(1)
					hotelBegan.wait()
					return errBoom
				})
			})
			wantIs(t, g.Wait(), errBoom, "flight")
		})
	}
	bodies.want(t, 2)
}

func TestAStepThatWasCanceledBeforeItBeganWaitsForTheCause(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		g, ctx := errgroup.WithContext(ctx)
		g.Go(func() error { return client.Do(ctx, "flight", func(context.Context) error { return errBoom }) })
		<-ctx.Done()
		wantIs(t, client.Do(ctx, "hotel", untilDone), context.Canceled, "hotel")
		wantIs(t, g.Wait(), errBoom, "flight")
	})
	f.partly(func(ctx context.Context) {
		g, ctx := errgroup.WithContext(ctx)
		g.Go(func() error { return client.Do(ctx, "hotel", untilDone) })
		time.Sleep(20 * time.Millisecond) // The hotel's goroutine asks first.
		g.Go(func() error { return client.Do(ctx, "flight", untilDone) })
		wantIs(t, g.Wait(), errBoom, "flight")
	})
}

// The goroutine of the step that ended last asks first, and still gets its outcome last.
func TestAnOutcomeWaitsForOneThatEndedWhileItRan(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		ok(t, client.Do(ctx, "slow", func(context.Context) error {
			return background(func() error { return client.Do(ctx, "fast", nothing) })()
		}))
	})
	f.partly(func(ctx context.Context) {
		slowAsked := make(latch)
		var fastAsked counter
		ok(t, together(func() error {
			slowAsked.open()
			err := client.Do(ctx, "slow", forbidden(t))
			fastAsked.want(t, 1)
			return err
		}, func() error {
			slowAsked.wait()
			f.workflow() // This takes long enough for the other goroutine to have asked.
			fastAsked.Add(1)
			return client.Do(ctx, "fast", forbidden(t))
		}))
	})
}

func TestCodeThatNoLongerAsksForAnEarlierOutcomeGoesOn(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		ok(t, client.Do(ctx, "slow", func(context.Context) error {
			return background(func() error { return client.Do(ctx, "dropped", nothing) })()
		}))
	})
	must(t, f.execute(func(ctx context.Context) error { return client.Do(ctx, "slow", forbidden(t)) }))
}

// The reply that ends the wait is held up, so that of the step overtakes it.
func TestTheFirstRunSeesOutcomesInTheOrderOfTheLog(t *testing.T) {
	f := start(t)
	var waitIsOver, finished counter
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetFinishStep() != nil {
			equal(t, "the step that came before", r.GetFinishStep().GetPreviousStepId(), "go")
			finished.Add(1)
		}
		if r.GetBeginStep().GetRecorded() != nil {
			waitIsOver.Add(1)
		}
		return false
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		return together(func() error { return errOf(client.Receive[any](ctx, "go", 0)) }, func() error {
			err := client.Do(ctx, "work", func(context.Context) error {
				f.AwaitWaiting(id, "go")
				f.Signal(id, "go", nil)
				return nil
			})
			waitIsOver.want(t, 1)
			return err
		})
	}))
	finished.want(t, 1)
}

func TestGoroutinesThatShareANameEachGetTheirOwnResultAndKey(t *testing.T) {
	f := start(t)
	const n = 6
	keys := make([]string, n)
	fetch := func(ctx context.Context, i int, body func() error) error {
		got, err := client.Run(ctx, "fetch", func(ctx context.Context) (int, error) {
			key := client.Step(ctx).IdempotencyKey
			if keys[i] != "" && keys[i] != key {
				t.Errorf("item %d has another key on attempt %d", i, client.Step(ctx).Attempt)
			}
			keys[i] = key
			return i, body()
		}, client.Input(i))
		if err == nil && got != i {
			t.Errorf("item %d got the result of item %d", i, got)
		}
		return err
	}

	// The even items end. The odd ones are still running when the agent and the sidecar die.
	f.crash(func(ctx context.Context, die func()) error {
		var waits []func() error
		for i := range n {
			began := make(latch)
			waits = append(waits, background(func() error {
				return fetch(ctx, i, func() error {
					began.open()
					if i%2 == 0 {
						return nil
					}
					return untilDone(ctx)
				})
			}))
			began.wait()
			if i%2 == 0 {
				ok(t, waits[i]())
			}
		}
		die()
		return errors.Join(waits[1](), waits[3](), waits[5]())
	})
	f.Restart()

	var bodies counter
	must(t, f.execute(func(ctx context.Context) error {
		for i := n - 1; i >= 0; i-- {
			ok(t, fetch(ctx, i, func() error { return bodies.then(nil)(ctx) }))
		}
		return nil
	}))
	bodies.want(t, n/2)
}

func TestANewCallOfANameWaitsForTheRecordedOnesToBeMatched(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) { ok(t, client.Do(ctx, "fetch", nothing, client.Input("old"))) })
	must(t, f.execute(func(ctx context.Context) error {
		return together(func() error { return client.Do(ctx, "fetch", nothing, client.Input("new")) }, func() error {
			return errors.Join(client.Do(ctx, "inserted", nothing), client.Do(ctx, "fetch", forbidden(t), client.Input("old")))
		})
	}))
	equal(t, "the steps", f.stepIDs(), []string{"fetch", "inserted", "fetch#2"})
}

func TestARetryMatchesItsNestedStepsByInput(t *testing.T) {
	f := start(t)
	var bodies counter
	must(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "turn", func(ctx context.Context) error {
			items, err := []string{"a", "b"}, errBoom
			if client.Step(ctx).Attempt > 1 {
				items, err = []string{"b", "a"}, nil
			}
			for _, item := range items {
				got, err := client.Run(ctx, "fetch", giving(&bodies, item), client.Input(item))
				ok(t, err)
				equal(t, "the result", got, item)
			}
			return err
		}, quickly)
	}))
	bodies.want(t, 2)
}

func TestCallsThatNothingTellsApartHaltEvenIfTheErrorIsSwallowed(t *testing.T) {
	for name, twoCalls := range map[string]func(t *testing.T, ctx context.Context){
		"overlapping": func(t *testing.T, ctx context.Context) {
			_ = client.Do(ctx, "refund", func(context.Context) error { return client.Do(ctx, "refund", forbidden(t)) })
		},
		"guarded": func(t *testing.T, ctx context.Context) {
			_ = client.Do(ctx, "refund", nothing, client.AtMostOnce())
			_ = client.Do(ctx, "refund", forbidden(t), client.AtMostOnce())
		},
		"side by side": func(t *testing.T, ctx context.Context) {
			secondBegan, firstEnded := make(latch), make(latch)
			waiting := func(l latch, then func()) func(context.Context) error {
				return func(context.Context) error {
					then()
					l.wait()
					return nil
				}
			}
			_ = together(func() error {
				defer firstEnded.open()
				return errors.Join(client.Do(ctx, "fetch-a", waiting(secondBegan, func() {})), client.Do(ctx, "refund", nothing))
			}, func() error {
				return errors.Join(client.Do(ctx, "fetch-b", waiting(firstEnded, secondBegan.open)), client.Do(ctx, "refund", forbidden(t)))
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			err := f.execute(func(ctx context.Context) error {
				twoCalls(t, ctx)
				return nil
			})
			wantIs(t, err, client.ErrMismatch, `"refund"`, "Input", "Scope")
			wantIs(t, err, client.ErrInvalid)
			f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)
		})
	}
}

func TestGoroutinesThatFollowEachOtherMayShareANameBesideALongWait(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		wait := background(func() error { return errOf(client.Receive[any](ctx, "stop", 0)) })
		f.AwaitWaiting(id, "stop")
		for range 3 {
			ok(t, together(func() error { return client.Do(ctx, "a", nothing) }, func() error { return client.Do(ctx, "b", nothing) }))
			ok(t, client.Do(ctx, "a", nothing))
		}
		f.Signal(id, "stop", nil)
		return wait()
	}))
}

func TestGoroutinesMayAskForTheTimeAndSleepAtOnce(t *testing.T) {
	f := start(t)
	f.twice(func(ctx context.Context) {
		tick := func() error {
			return errors.Join(errOf(client.Now(ctx)), errOf(client.NewID(ctx)), client.Sleep(ctx, "nap", 1))
		}
		ok(t, together(tick, tick, tick))
	})
	equal(t, fmt.Sprint("the number of steps in ", f.stepIDs()), len(f.stepIDs()), 9)
}
