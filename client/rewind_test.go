package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func (f *fixture) rewind(checkpoint, note string) error {
	return errOf(f.Operator().RewindWorkflow(f.t.Context(), &pb.RewindWorkflowRequest{WorkflowId: id, Terms: &pb.RewindTerms{Checkpoint: checkpoint, Note: note}}))
}

// dieAt runs fn as an execution that vanishes in place of making a call.
func (f *fixture) dieAt(fatal func(*pb.Call) bool, fn func(context.Context) error) {
	f.t.Helper()
	reached, dead := make(chan bool, 1), false
	c := f.dial(wire{call: func(call *pb.Call) bool {
		if !dead && fatal(call) {
			dead = true
			reached <- true
		}
		return dead
	}}.option())
	wait := background(func() error { return execute(f.t.Context(), c, fn) })
	<-reached
	_ = c.Close()
	wantIs(f.t, wait(), client.ErrClosed)
	poll.Until(f.t, "the lease is free", func() bool { return f.workflow().GetOwner() == "" })
}

// tries returns a workflow that saves the checkpoint "start", and then runs the first
// of fns, or after n rewinds with a note the one n further on.
func tries(opts []client.CheckpointOption, fns ...func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		mark, err := client.Checkpoint(ctx, "start", nil, opts...)
		if err != nil {
			return err
		}
		return fns[len(mark.Notes)](ctx)
	}
}

// thenBack returns fn followed by a rewind to "start".
func thenBack(fn func(context.Context) error, opts ...client.RewindOption) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := fn(ctx); err != nil {
			return err
		}
		return client.Rewind(ctx, "start", "again", opts...)
	}
}

// An outbox is a destination with no idempotency.
type outbox struct{ sent, keys []string }

func (o *outbox) send(ctx context.Context, to string, opts ...client.StepOption) (string, error) {
	return client.Run(ctx, "email", func(ctx context.Context) (string, error) {
		o.sent, o.keys = append(o.sent, to), append(o.keys, client.Step(ctx).IdempotencyKey)
		return fmt.Sprint("message ", len(o.sent)), nil
	}, append(opts, client.AtMostOnce())...)
}

func (o *outbox) sending(to string) func(context.Context) error {
	return func(ctx context.Context) error { return errOf(o.send(ctx, to, client.Input(to))) }
}

func TestARewindRunsWhatFollowsAgainWithNotesAndNewKeysUpToItsBound(t *testing.T) {
	f := start(t)
	var before counter
	var keys []string
	must(t, f.execute(func(ctx context.Context) error {
		ok(t, client.Do(ctx, "before", before.then(nil)))
		mark, err := client.Checkpoint(ctx, "start", nil)
		ok(t, err)
		equal(t, "the mark", mark, client.Mark{Number: 1, Name: "start", Notes: append([]string(nil), []string{"try 1 \uFFFD", "try 2 \uFFFD"}[:len(keys)]...)})
		ok(t, client.Do(ctx, "llm", func(ctx context.Context) error {
			keys = append(keys, client.Step(ctx).IdempotencyKey)
			return client.Spend(ctx, "usd", 2)
		}))
		later, err := client.Checkpoint(ctx, "later", nil)
		ok(t, err)
		equal(t, "the number of a later checkpoint", later.Number, 1+len(keys))
		return unless(client.ErrRewindLimit, client.Rewind(ctx, mark.ID(), fmt.Sprintf("try %d \xff", len(keys)), client.MaxRewinds(2)))
	}, client.Budget("usd", 100)))
	before.want(t, 1)
	equal(t, "the count of different keys", len(slices.Compact(slices.Sorted(slices.Values(keys)))), 3)
	equal(t, "what is spent", f.workflow().GetSpent()["usd"], 6)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
}

func TestARewindSticksAndAwaitsTheBodiesThatItCancels(t *testing.T) {
	f := start(t)
	var stopped, again counter
	must(t, f.execute(tries(nil, func(ctx context.Context) error {
		entered := make(chan bool)
		background(func() error {
			return client.Do(ctx, "slow", func(ctx context.Context) error {
				close(entered)
				<-ctx.Done()
				equal(t, "the rewinds while a body runs", f.checkpoints()[0].GetRewinds(), 0)
				stopped.Add(1)
				return nil
			})
		})
		<-entered
		wantIs(t, client.Rewind(ctx, "start", "again"), client.ErrRewound)
		wantIs(t, client.Do(ctx, "next", forbidden(t)), client.ErrRewound)
		wantIs(t, errOf(client.Checkpoint(ctx, "next", nil)), client.ErrRewound)
		wantIs(t, client.Rewind(ctx, "start", "a second note"), client.ErrRewound)
		return nil
	}, func(ctx context.Context) error {
		stopped.want(t, 1)
		return client.Do(ctx, "slow", again.then(nil))
	})))
	again.want(t, 1)
}

func TestARewindMayComeFromAnywhereInTheWorkflow(t *testing.T) {
	back := thenBack(nothing)
	f := start(t)
	var last counter
	wait := f.launch(tries(nil,
		func(ctx context.Context) error { return client.Do(ctx, "body", back, quickly) },
		func(ctx context.Context) error {
			return errOf(client.Map(ctx, "all", []func(context.Context) error{back, func(ctx context.Context) error { return errOf(napping(day)(ctx)) }}, 2,
				func(ctx context.Context, fn func(context.Context) error) (any, error) { return nil, fn(ctx) }))
		},
		func(ctx context.Context) error {
			_, _, err := client.Race(ctx, "race", napping(day), func(ctx context.Context) (string, error) { return "", back(ctx) })
			return err
		}, last.then(nil)))
	must(t, wait())
	last.want(t, 1)
	equal(t, "the steps", f.stepIDs(), []string{"start"})
}

func TestARefusedRewindIsRecordedAndTheWorkflowGoesOn(t *testing.T) {
	f := start(t)
	wantIs(t, client.Rewind(t.Context(), "start", ""), client.ErrInvalid, "outside any workflow")
	var o outbox
	f.twice(func(ctx context.Context) {
		wantIs(t, client.Rewind(ctx, "start", ""), client.ErrNotFound, "no checkpoint")
		ok(t, tries(nil, o.sending("ann"))(ctx))
		wantIs(t, client.Rewind(ctx, "", ""), client.ErrInvalid)
		wantSays(t, client.Rewind(ctx, "start", "", client.Keep("emial"), client.RedoEffects()), `"emial"`, "no effect")
		err := client.Rewind(ctx, "start", "")
		wantIs(t, err, client.ErrEffects)
		equal(t, "the effects", client.Effects(err), []string{"email"})
	})
	equal(t, "what is sent", o.sent, []string{"ann"})
}

func TestAnUnsettledIntentRefusesARewind(t *testing.T) {
	f := start(t)
	must(t, f.execute(tries(nil, func(ctx context.Context) error {
		return client.Do(ctx, "pay", func(body context.Context) error {
			wantIs(t, client.Rewind(body, "start", "again", client.RedoEffects()), client.ErrUnsettled, `"pay"`, "may or may not")
			return body.Err()
		}, client.AtMostOnce())
	}, forbidden(t))))
}

func TestAnUncertainStepRefusesARewindAtOnce(t *testing.T) {
	f := start(t)
	f.crash(func(ctx context.Context, die func()) error {
		return tries(nil, func(ctx context.Context) error { return dieIn("pay", answering(true, nil))(ctx, die) })(ctx)
	})
	wantSays(t, f.rewind("start", ""), `"pay"`, "stepkeep resolve")
	f.partly(func(ctx context.Context) {
		wantIs(t, tries(nil, thenBack(nothing, client.RedoEffects()))(ctx), client.ErrUnsettled, "stepkeep resolve")
	})
}

func TestARewindLetsAGuardedBodyInAnotherGoroutineEnd(t *testing.T) {
	f := start(t)
	var dryRuns, paid counter
	c := f.dial(wire{reply: func(r *pb.Reply) bool { return r.GetRewind() != nil && dryRuns.Add(1) < 0 }}.option())
	entered := make(chan bool, 2)
	pay := func(ctx context.Context) error {
		return client.Do(ctx, "pay", func(ctx context.Context) error {
			entered <- true
			poll.Until(t, "the rewind has met the step", func() bool { return dryRuns.Load() > 0 })
			paid.Add(1)
			return ctx.Err()
		}, client.AtMostOnce(), client.Input(1))
	}
	must(t, execute(t.Context(), c, tries(nil, func(ctx context.Context) error {
		return together(func() error { return pay(ctx) }, func() error {
			<-entered
			return client.Rewind(ctx, "start", "again", client.KeepEffects())
		})
	}, pay)))
	paid.want(t, 1)
}

func TestAnEffectThatSlipsInAheadOfTheRewindParksTheWorkflow(t *testing.T) {
	f := start(t)
	var o outbox
	asked := func(ctx context.Context) error { return client.Rewind(ctx, "start", "again") }
	f.dieAt(func(c *pb.Call) bool { return c.GetRewind() != nil && !c.GetRewind().GetTerms().GetDryRun() }, tries(nil, asked))
	wantIs(t, f.execute(tries(nil, thenBack(o.sending("ann")), forbidden(t))), client.ErrParked, `"email"`)
	f.wantParked(pb.ParkReason_PARK_REASON_REWIND)
	equal(t, "the next command", f.nextCommand(), "stepkeep rewind w 1 --dry-run")
}

func (f *fixture) nextCommand() string {
	f.t.Helper()
	ledger, err := f.Operator().GetLedger(f.t.Context(), &pb.GetLedgerRequest{WorkflowId: id})
	must(f.t, err)
	return ledger.GetNextCommand()
}

func TestAWorkflowThatFailsForAnUndecidedEffectPointsToTheRewindThatItAskedFor(t *testing.T) {
	f := start(t)
	var o outbox
	wantIs(t, f.execute(tries(nil, func(ctx context.Context) error {
		must(t, errOf(client.Checkpoint(ctx, "later", nil)))
		must(t, o.sending("ann")(ctx))
		return fmt.Errorf("giving up: %w", client.Rewind(ctx, "start", "again"))
	})), client.ErrEffects)
	equal(t, "the next command", f.nextCommand(), "stepkeep rewind w 1 --dry-run")
}

func TestARewindWhoseReplyIsLostHappensOnce(t *testing.T) {
	f := start(t)
	var replies counter
	c := f.dial(wire{reply: func(r *pb.Reply) bool { return r.GetRewind() != nil && replies.Add(1) == 2 }}.option())
	must(t, execute(t.Context(), c, tries(nil, thenBack(nothing), nothing, forbidden(t))))
	replies.want(t, 3)
}

func TestTroubleInTheSidecarIsNotRecordedAsTheAnswerToARewind(t *testing.T) {
	f := start(t)
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetRewind() != nil {
			r.Response = &pb.Reply_Refusal{Refusal: &pb.Refusal{Reason: pb.Reason_REASON_INTERNAL, Message: "the store hiccuped"}}
		}
		return false
	}}.option())
	workflow := tries(nil, thenBack(nothing), nothing)
	wantSays(t, execute(t.Context(), c, workflow), "hiccuped")
	f.wantState(pending)
	must(t, f.execute(workflow))
}

func TestARewindReturnsSignalsInOrderAndSetsTimersAside(t *testing.T) {
	f := start(t)
	both := func(ctx context.Context) error { return errors.Join(receives(ctx, t, 1), receives(ctx, t, 2)) }
	nap := func(ctx context.Context) error { return client.Sleep(ctx, "nap", day) }
	var rewound counter
	wait := f.launch(tries(nil, thenBack(func(ctx context.Context) error { return errors.Join(both(ctx), nap(ctx)) }), func(ctx context.Context) error {
		rewound.Add(1)
		return errors.Join(both(ctx), receives(ctx, t, 3), nap(ctx))
	}))
	for n := 1; n <= 3; n++ {
		f.Signal(id, "go", n)
	}
	f.AwaitWaiting(id, "nap")
	f.Skip(day)
	poll.Until(t, "it is rewound", func() bool { return rewound.Load() == 1 })
	f.AwaitWaiting(id, "nap")
	f.Skip(day)
	must(t, wait())
}

func TestARewindPastAnApprovalAsksAgain(t *testing.T) {
	f := start(t)
	var paid counter
	var old string
	act := func(ctx context.Context) error {
		if _, err := client.RequestApproval(ctx, "ask", "pay ann"); err != nil {
			return err
		}
		return client.Do(ctx, "pay", paid.then(nil), client.AtMostOnce())
	}
	wait := f.launch(tries(nil, func(ctx context.Context) error {
		err := thenBack(act)(ctx)
		equal(t, "the effects", client.Effects(err), []string{"pay"})
		return client.Rewind(ctx, "start", "again", client.Redo(client.Effects(err)...))
	}, act))
	f.AwaitWaiting(id, "ask")
	old = f.approvalOf("ask")
	f.Approve(id)
	poll.Until(t, "there is a new request", func() bool { return !slices.Contains([]string{old, ""}, f.approvalOf("ask")) })
	wantSays(t, f.decide(&pb.DecideApprovalRequest{ApprovalId: old, Decision: yes}), "rewind")
	paid.want(t, 1)
	equal(t, "whether the history has the old payment", slices.ContainsFunc(f.events(), func(e *pb.Event) bool {
		return e.GetChange().GetStepBegan().GetClaim().GetStepId() == "pay"
	}), true)
	f.Approve(id)
	must(t, wait())
	paid.want(t, 2)
}

func TestAKeptEffectAnswersOneLaterCallWithItsInput(t *testing.T) {
	f := start(t)
	var o outbox
	workflow := tries(nil, thenBack(o.sending("ann"), client.Keep("email")), func(ctx context.Context) error {
		for i, to := range []string{"bob", "ann", "ann"} {
			got, err := o.send(client.Scope(ctx, "later"), to, client.Input(to))
			if i == 0 {
				got, err = o.send(ctx, "cy", client.Input("cy")) // under the kept one's own ID
			}
			ok(t, err)
			equal(t, "the receipt", got, []string{"message 3", "message 1", "message 4"}[i])
		}
		return client.Sleep(ctx, "nap", day)
	})
	f.dieWaiting(workflow, "nap")
	f.Skip(day)
	must(t, f.execute(workflow))
	equal(t, "what is sent", o.sent, []string{"ann", "bob", "cy", "ann"})
}

func TestARedoneEffectHasANewKey(t *testing.T) {
	var o outbox
	must(t, start(t).execute(tries(nil, thenBack(o.sending("ann"), client.KeepEffects(), client.Redo("email")), o.sending("ann"))))
	if len(o.keys) != 2 || o.keys[0] == o.keys[1] {
		t.Errorf("the keys are %q", o.keys)
	}
}

func TestAKeptEffectWithNoInputParksForAPerson(t *testing.T) {
	for name, c := range map[string]struct {
		resolution *pb.ResolveStepRequest
		sent       int
	}{
		"done":  {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Done{Done: &pb.Value{Kind: &pb.Value_Json{Json: `"message 1"`}}}}, 1},
		"retry": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Retry{Retry: true}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var o outbox
			send := func(ctx context.Context) error { return errOf(o.send(ctx, "ann")) }
			workflow := tries(nil, thenBack(send, client.KeepEffects()), send)
			for range 2 {
				wantIs(t, f.execute(workflow), client.ErrParked, `"email"`, "stepkeep resolve")
			}
			equal(t, "the count of emails", len(o.sent), 1)
			f.resolve("email", c.resolution)
			must(t, f.execute(workflow))
			equal(t, "the count of emails", len(o.sent), c.sent)
		})
	}
}

func TestChildrenAndMemoryWritesAreEffects(t *testing.T) {
	for want, choice := range map[int]client.RewindOption{1: client.KeepEffects(), 2: client.RedoEffects()} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			f := start(t)
			var children counter
			var version int64
			serveChild(f, func(context.Context, any) (int32, error) { return children.Add(1), nil })
			act := func(ctx context.Context) (err error) {
				version, err = f.Client().Memory("agent").Put(ctx, "k", "v")
				if err != nil {
					return err
				}
				return errOf(awaitChild[int](ctx, nil))
			}
			must(t, f.execute(tries(nil, func(ctx context.Context) error {
				equal(t, "the effects", client.Effects(thenBack(act)(ctx)), []string{"memory.put:agent:k", "spawn"})
				return client.Rewind(ctx, "start", "again", choice)
			}, act)))
			children.want(t, want)
			equal(t, "the key's version", int(version), want)
		})
	}
}

func TestAnOperatorRewindsAWorkflowThatWaits(t *testing.T) {
	for name, run := range map[string]func(*fixture, func(context.Context) error){
		"in Execute": func(f *fixture, fn func(context.Context) error) {
			wait := f.launch(fn)
			f.t.Cleanup(func() { _ = wait() })
		},
		"in a worker": func(f *fixture, fn func(context.Context) error) { f.work(fn, client.IdleTime(day)) },
		"unloaded": func(f *fixture, fn func(context.Context) error) {
			f.work(fn, atOnce)
			f.awaitUnloaded()
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var bodies counter
			run(f, tries(nil, func(ctx context.Context) error {
				ok(t, stepping(&bodies)(ctx))
				_, _ = client.RequestApproval(ctx, "ask", 1)
				return nil
			}, stepping(&bodies)))
			f.AwaitWaiting(id, "ask")
			approval := f.approvalOf("ask")
			must(t, f.rewind("start", "do not ask"))
			must(t, f.await(id))
			bodies.want(t, 2)
			wantSays(t, f.decide(&pb.DecideApprovalRequest{ApprovalId: approval, Decision: yes}), approval)
		})
	}
}

func TestAWorkerTakesUpItsOwnRewindsWithNoCrashCounted(t *testing.T) {
	f := start(t)
	var bodies counter
	back := thenBack(stepping(&bodies))
	f.work(tries(nil, back, back, back, func(ctx context.Context) error { return unless(client.ErrRewindLimit, back(ctx)) }))
	must(t, f.await(id))
	bodies.want(t, 4)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
}
