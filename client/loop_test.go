package client_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar"
)

// upTo returns a turn that counts to n, and calls each on the way.
func upTo(n int, each func(context.Context) error) func(context.Context, int) (int, bool, error) {
	return func(ctx context.Context, i int) (int, bool, error) { return i + 1, i+1 == n, each(ctx) }
}

// stepping returns code that runs one step, which counts itself.
func stepping(count *counter) func(context.Context) error {
	return func(ctx context.Context) error { return client.Do(ctx, "work", count.then(nil)) }
}

// rotten is text that a rottingStore damages.
const rotten = "this will rot"

type rottingStore struct{ journal.Store }

func (s rottingStore) Append(ctx context.Context, appends ...*journal.Append) error {
	for _, a := range appends {
		for i, w := range a.Writes {
			if bytes.Contains(w.Value, []byte(rotten)) {
				a.Writes[i].Value = bytes.ReplaceAll(w.Value, []byte(rotten), bytes.ToUpper([]byte(rotten)))
			}
		}
	}
	return s.Store.Append(ctx, appends...)
}

func serveRotting(t *testing.T) (addr string) {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	store, err := pebblestore.Open(t.TempDir(), pebblestore.Options{MinFree: 1, Logger: log})
	must(t, err)
	t.Cleanup(func() { ok(t, store.Close()) })
	s, err := sidecar.Start(sidecar.Config{Store: rottingStore{store}, Listen: "127.0.0.1:0", Logger: log})
	must(t, err)
	t.Cleanup(func() { ok(t, s.Close()) })
	return s.Addr()
}

func TestALoopResumesAtACostThatItsPastDoesNotRaise(t *testing.T) {
	f := start(t)
	const turns = 60
	var bodies, entered, calls, pages, outcomes counter
	workflow := func(ctx context.Context, die func()) error {
		ok(t, client.Do(ctx, "before", bodies.then(nil)))
		n, err := client.Loop(ctx, "count", 0, upTo(turns, func(ctx context.Context) error {
			err := errOf(client.Run(ctx, "work", giving(&bodies, make([]byte, resultSize)))) // eight fill a page
			if entered.Add(1) == turns {
				die()
			}
			return err
		}))
		if err == nil {
			equal(t, "the last state", n, turns)
		}
		return err
	}
	f.crash(workflow)
	c := f.dial(counting(&calls), wire{reply: func(r *pb.Reply) bool {
		if page := r.GetReadOutcomes(); page != nil {
			pages.Add(1)
			outcomes.Add(int32(len(page.GetSteps())))
		}
		return false
	}}.option())
	must(t, execute(t.Context(), c, func(ctx context.Context) error { return workflow(ctx, nil) }, client.LeaseTTL(day)))
	entered.want(t, turns+1)
	bodies.want(t, turns+1)
	if pages.Load() > 2 || outcomes.Load() > 3 || calls.Load() > 10 {
		t.Errorf("the resume made %d calls, and read %d outcomes in %d pages", calls.Load(), outcomes.Load(), pages.Load())
	}
}

func TestFinishedLoopsReplayWithNoTurnWhetherNestedOrRepeated(t *testing.T) {
	f := start(t)
	var turns counter
	f.twice(func(ctx context.Context) {
		for range 2 {
			n, err := client.Loop(ctx, "l", 0, upTo(1, func(ctx context.Context) error {
				return errOf(client.Loop(ctx, "l", 0, upTo(2, turns.then(nil))))
			}))
			ok(t, err)
			equal(t, "the last state", n, 1)
		}
	})
	turns.want(t, 4)
	equal(t, "the checkpoints", f.checkpointIDs(), []string{"l#2/1", "l#2/1/l/2", "l#2/1/l/1", "l#2/1/l/0", "l#2/0", "l/1", "l/1/l/2", "l/1/l/1", "l/1/l/0", "l/0"})
}

func TestANestedLoopResumesAtItsOwnNewestTurn(t *testing.T) {
	f := start(t)
	var outer, inner counter
	workflow := func(ctx context.Context, die func()) error {
		return errOf(client.Loop(ctx, "outer", 0, upTo(3, func(ctx context.Context) error {
			outer.Add(1)
			return errOf(client.Loop(ctx, "inner", 0, upTo(3, func(context.Context) error {
				if inner.Add(1) == 6 {
					die()
				}
				return nil
			})))
		})))
	}
	f.crash(workflow)
	must(t, f.execute(func(ctx context.Context) error { return workflow(ctx, nil) }))
	outer.want(t, 3+1)
	inner.want(t, 9+1)
}

func TestLoopsInAMapResumeEachAtItsOwnTurn(t *testing.T) {
	f := start(t)
	var bodies, turns counter
	workflow := func(ctx context.Context) error {
		got, err := client.Map(ctx, "all", []int{2, 3, 4}, 3, func(ctx context.Context, n int) (int, error) {
			return client.Loop(ctx, "l", 0, func(ctx context.Context, i int) (int, bool, error) {
				turns.Add(1)
				err := stepping(&bodies)(ctx)
				if i+1 == n {
					err = errors.Join(err, client.Sleep(ctx, "nap", day))
				}
				return i + 1, i+1 == n, err
			})
		})
		if err == nil {
			equal(t, "the states", got, []int{2, 3, 4})
		}
		return err
	}
	f.dieWaiting(workflow, "all/0/l/2/nap", "all/1/l/3/nap", "all/2/l/4/nap")
	f.Skip(day)
	must(t, f.execute(workflow))
	bodies.want(t, 9)
	turns.want(t, 9+3)
}

func TestALoopThatLosesARaceStops(t *testing.T) {
	f := start(t)
	endless := func(ctx context.Context) (string, error) {
		return "", errOf(client.Loop(ctx, "l", 0, upTo(-1, func(ctx context.Context) error { return errOf(listening("tick")(ctx)) })))
	}
	race := racing(t, 1, "now", endless, listening("stop"))
	wait := f.launch(race)
	f.Signal(id, "tick", "")
	f.AwaitWaiting(id, "race/0/l/2/tick")
	f.Signal(id, "stop", "now")
	must(t, wait())
	equal(t, "the checkpoints", f.checkpointIDs(), []string{"race/0/l/1", "race/0/l/0"})
}

func TestALoopThatEndedFirstWinsItsRaceOnAReplayToo(t *testing.T) {
	f := start(t)
	looping := func(ctx context.Context) (string, error) {
		return "loop", errOf(client.Loop(ctx, "l", 0, upTo(2, nothing)))
	}
	f.crash(func(ctx context.Context, die func()) error {
		looped := make(chan bool)
		_, _, err := client.Race(ctx, "race", func(ctx context.Context) (string, error) {
			ok(t, errOf(looping(ctx)))
			close(looped)
			return "", untilDone(ctx)
		}, func(ctx context.Context) (string, error) {
			<-looped
			defer die()
			return client.Run(ctx, "step", stepID)
		})
		return err
	})
	must(t, f.execute(racing(t, 0, "loop", func(ctx context.Context) (string, error) {
		<-ctx.Done() // the other is replayed sooner
		return looping(ctx)
	}, func(ctx context.Context) (string, error) { return client.Run(ctx, "step", stepID) })))
}

func TestALoopsStateComesThroughItsRecordedForm(t *testing.T) {
	type state struct {
		Any  any
		Lost int `json:"-"`
	}
	f := start(t)
	want := state{Any: json.Number("1")}
	f.twice(func(ctx context.Context) {
		got, err := client.Loop(ctx, "l", state{1, 1}, func(_ context.Context, s state) (state, bool, error) {
			equal(t, "the state of a turn", s, want)
			return state{1, 2}, true, nil
		})
		ok(t, err)
		equal(t, "the last state", got, want)
		raw, err := client.Loop(ctx, "raw", nil, func(context.Context, []byte) ([]byte, bool, error) { return large, true, nil })
		ok(t, err)
		equal(t, "whether a large state is whole", bytes.Equal(raw, large), true)
		_, err = client.Loop(ctx, "bad", nil, func(context.Context, any) (any, bool, error) { return func() {}, true, nil })
		wantIs(t, err, client.ErrInvalid, `turn 1 of loop "bad"`)
	})
	wantIs(t, f.execute(func(ctx context.Context) error { return errOf(client.Loop(ctx, "l", 0, upTo(1, forbidden(t)))) }), client.ErrMismatch)
	f.wantParked(pb.ParkReason_PARK_REASON_MISMATCH)
}

func TestAFailedTurnIsResumedWithoutThoseBeforeIt(t *testing.T) {
	f := start(t)
	var turns counter
	workflow := func(ctx context.Context) error {
		return errOf(client.Loop(ctx, "l", 0, upTo(3, func(ctx context.Context) error {
			return client.Do(ctx, "work", func(context.Context) error { return map[int32]error{2: errBoom}[turns.Add(1)] })
		})))
	}
	equal(t, "the step that failed", as[*client.StepError](t, f.execute(workflow)).Step, "l/2/work")
	must(t, f.execute(workflow, client.ResumeFailed()))
	turns.want(t, 4)
}

func TestALoopReportsADamagedCheckpointAndReplaysFromTheOneBefore(t *testing.T) {
	t.Parallel()
	var log logbook
	c := dial(t, serveRotting(t), client.Logger(log.logger()))
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	var began []string
	var bodies counter
	workflow := func(ctx context.Context) error {
		return errOf(client.Loop(ctx, "l", "zero", func(ctx context.Context, s string) (string, bool, error) {
			began = append(began, s)
			if s == rotten {
				shutDown()
			}
			return map[string]string{"zero": "one", "one": rotten}[s], s == rotten, stepping(&bodies)(ctx)
		}))
	}
	wantIs(t, execute(ctx, c, workflow), context.Canceled)
	must(t, execute(t.Context(), c, workflow))
	equal(t, "the states that turns began with", began, []string{"zero", "one", rotten, "one", rotten})
	bodies.want(t, 3)
	log.await(t, `"passing over a checkpoint" workflow=w checkpoint=3`)
}

func TestAWaitThatATurnLeavesBehindTakesNoLaterSignal(t *testing.T) {
	for stepID, leave := range map[string]func(context.Context) error{
		"l/1/go": func(ctx context.Context) error { return errOf(listening("go")(ctx)) },
		"l/1/race/0/go": func(ctx context.Context) error {
			_, _, err := client.Race(ctx, "race", listening("go"), napping(day))
			return err
		},
	} {
		t.Run(stepID, func(t *testing.T) {
			f := start(t)
			var left func() error
			wait := f.launch(func(ctx context.Context) error {
				return errOf(client.Loop(ctx, "l", 0, upTo(2, func(ctx context.Context) error {
					if left != nil {
						return receives(ctx, t, "mine")
					}
					left = background(func() error { return leave(ctx) })
					f.AwaitWaiting(id, stepID)
					return nil
				})))
			})
			f.AwaitWaiting(id, "l/2/go")
			f.Signal(id, "go", "mine")
			must(t, f.await(id))
			must(t, wait())
			wantSays(t, left(), "still waiting")
		})
	}
}

func TestAWorkerUnloadsALoopAndWakesItAtItsTurn(t *testing.T) {
	f := start(t)
	var bodies, turns counter
	f.work(func(ctx context.Context) error {
		return errOf(client.Loop(ctx, "l", 0, upTo(3, func(ctx context.Context) error {
			turns.Add(1)
			ok(t, stepping(&bodies)(ctx))
			_ = client.Sleep(ctx, "nap", day) // a swallowed suspension must not end the turn
			return nil
		})))
	}, atOnce)
	for n, nap := range []string{"l/1/nap", "l/2/nap", "l/3/nap"} {
		f.AwaitWaiting(id, nap)
		f.awaitUnloaded()
		equal(t, "the count of checkpoints", len(f.checkpoints()), n+1)
		f.Skip(day)
	}
	must(t, f.await(id))
	bodies.want(t, 3)
	turns.want(t, 6)
}

func TestADrainEndsALoopBetweenTwoSteps(t *testing.T) {
	f := start(t)
	var bodies counter
	entered, release := make(chan bool), make(chan bool)
	workflow := func(ctx context.Context) error {
		return errOf(client.Loop(ctx, "l", 0, upTo(3, func(ctx context.Context) error {
			return client.Do(ctx, "work", func(context.Context) error {
				if bodies.Add(1) == 2 {
					close(entered)
					<-release
				}
				return nil
			})
		})))
	}
	begin, drain := f.work(workflow)
	<-entered
	begin()
	close(release)
	must(t, drain())
	f.wantState(pending)
	bodies.want(t, 2)
	serveOn(t, job(f.Client(), workflow))
	must(t, f.await(id))
	bodies.want(t, 3)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
}
