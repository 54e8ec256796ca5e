package client_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// serveOn runs a worker until drain is called, which returns what Serve did.
func serveOn(t *testing.T, w *client.Worker) (begin func(), drain func() error) {
	ctx, begin := context.WithCancel(context.Background())
	wait := background(func() error { return w.Serve(ctx) })
	drain = sync.OnceValue(func() error {
		begin()
		return wait()
	})
	t.Cleanup(func() { _ = drain() })
	return begin, drain
}

// job returns a worker that runs fn as the workflow named "job".
func job(c *client.Client, fn func(context.Context) error, opts ...client.WorkerOption) *client.Worker {
	w := client.NewWorker(c, opts...)
	client.Register(w, "job", func(ctx context.Context, _ any) (any, error) { return nil, fn(ctx) })
	return w
}

// work starts the test's workflow, and a worker that runs it as fn.
func (f *fixture) work(fn func(context.Context) error, opts ...client.WorkerOption) (begin func(), drain func() error) {
	f.t.Helper()
	must(f.t, f.Client().Start(f.t.Context(), "job", id, nil))
	return serveOn(f.t, job(f.Client(), fn, opts...))
}

func (f *fixture) await(workflowID string) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), 30*time.Second)
	defer cancel()
	return errOf(client.Await[any](ctx, f.Client(), workflowID))
}

func TestADuplicateStartAttachesAndAwaitGivesTheTypedResult(t *testing.T) {
	f := start(t)
	c, ctx := f.Client(), t.Context()
	wantIs(t, f.await(id), client.ErrNotFound)
	var count counter
	w := client.NewWorker(c)
	client.Register(w, "double", func(ctx context.Context, p payment) (payment, error) {
		count.Add(1)
		if p.USD == 0 {
			return p, errDeclined
		}
		return payment{client.WorkflowID(ctx), 2 * p.USD}, nil
	})
	serveOn(t, w)
	for range 2 {
		must(t, c.Start(ctx, "double", id, payment{"ann", 21}, client.Label("team", "billing")))
		got, err := client.Await[payment](ctx, c, id)
		must(t, err)
		equal(t, "the result", got, payment{id, 42})
	}
	count.want(t, 1)
	equal(t, "the labels", f.workflow().GetLabels(), map[string]string{"team": "billing"})
	wantIs(t, c.Start(ctx, "double", id, payment{"ann", 22}), client.ErrConflict, "input")
	wantIs(t, c.Start(ctx, "triple", id, payment{"ann", 21}), client.ErrConflict, "name")
	wantIs(t, errOf(client.Await[int](ctx, c, id)), client.ErrMismatch)
	equal(t, "the ID outside a workflow", client.WorkflowID(ctx), "")

	must(t, c.Start(ctx, "double", "no input", nil))
	err := f.await("no input")
	wantIs(t, as[*client.WorkflowError](t, err), errDeclined)
}

func TestAWorkerLoadsNoMoreThanItsConcurrency(t *testing.T) {
	f := start(t)
	const workflows, most = 12, 3
	var loaded counter
	gate := make(chan struct{})
	for n := range workflows {
		must(t, f.Client().Start(t.Context(), "job", fmt.Sprint(n), nil))
	}
	serveOn(t, job(f.Client(), func(context.Context) error {
		defer loaded.Add(-1)
		if n := loaded.Add(1); n > most {
			t.Errorf("%d workflows are loaded", n)
		}
		<-gate
		return nil
	}, client.Concurrency(most)))
	for left := workflows; left > 0; left-- {
		poll.Until(t, "the worker is full", func() bool { return int(loaded.Load()) == min(most, left) })
		equal(t, "no_worker while it is full", f.getOther(fmt.Sprint(workflows-1)).GetWorkflow().GetNoWorker(), false)
		gate <- struct{}{}
	}
	for n := range workflows {
		must(t, f.await(fmt.Sprint(n)))
	}
}

func TestADrainFinishesRunningBodiesAndCountsNoCrash(t *testing.T) {
	f := start(t)
	var nested, next counter
	began, draining := make(chan struct{}), make(chan struct{})
	workflow := func(ctx context.Context) error {
		ok(t, client.Do(ctx, "outer", func(ctx context.Context) error {
			close(began)
			<-draining
			return errors.Join(client.Do(ctx, "nested", nested.then(nil)), client.Sleep(ctx, "nap", time.Millisecond))
		}, client.AtMostOnce()))
		_ = client.Do(ctx, "next", next.then(nil)) // a swallowed refusal must not complete the workflow
		return nil
	}
	begin, drain := f.work(workflow)
	<-began
	begin()
	close(draining)
	must(t, drain())
	f.wantState(pending)
	f.wantStep("outer", pb.StepState_STEP_STATE_SUCCEEDED)
	next.want(t, 0)

	f.work(workflow)
	must(t, f.await(id))
	nested.want(t, 1)
	next.want(t, 1)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
}

func TestADrainEndsTheWaitsOfARaceButNotItsBodies(t *testing.T) {
	f := start(t)
	began, napEnded := make(chan struct{}), make(chan struct{})
	_, drain := f.work(racing(t, 1, "", func(ctx context.Context) (string, error) {
		defer close(napEnded)
		return napping(day)(ctx)
	}, func(ctx context.Context) (string, error) {
		return "", client.Do(ctx, "work", func(ctx context.Context) error {
			close(began)
			<-napEnded
			return errors.Join(client.Sleep(ctx, "more", 20*time.Millisecond), ctx.Err())
		})
	}))
	<-began
	f.AwaitWaiting(id, "race/0/nap")
	must(t, drain())
	f.wantStep("race/1/work", pb.StepState_STEP_STATE_SUCCEEDED)
	f.work(racing(t, 1, "", napping(day), func(ctx context.Context) (string, error) { return "", client.Do(ctx, "work", forbidden(t)) }))
	must(t, f.await(id))
}

func TestBodiesAreCanceledAfterTheDrainTime(t *testing.T) {
	f := start(t)
	began := make(chan struct{})
	_, drain := f.work(func(ctx context.Context) error {
		return client.Do(ctx, "slow", func(ctx context.Context) error {
			close(began)
			return untilDone(ctx)
		})
	}, client.DrainTime(10*time.Millisecond))
	<-began
	must(t, drain())
	f.wantState(pending)
	f.wantStep("slow", pb.StepState_STEP_STATE_READY)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 0)
}

func TestStartAtHoldsAWorkflowBack(t *testing.T) {
	f := start(t)
	serveOn(t, job(f.Client(), nothing))
	must(t, f.Client().Start(t.Context(), "job", id, nil, client.StartAt(time.Now().Add(day))))
	f.AwaitWaiting(id)
	f.Skip(day - time.Hour)
	f.Restart()
	must(t, f.Client().Start(t.Context(), "job", "overdue", nil, client.StartAt(time.Time{})))
	must(t, f.await("overdue"))
	equal(t, "the count of executions", f.workflow().GetExecutions(), 0)
	f.Skip(time.Hour)
	must(t, f.await(id))
}

func TestAnotherWorkerTakesOverFromADeadOne(t *testing.T) {
	f := start(t)
	var paid counter
	began := make(chan struct{})
	workflow := func(ctx context.Context) error {
		_ = client.Do(ctx, "pay", paid.then(nil), client.AtMostOnce())
		return client.Do(ctx, "ship", func(ctx context.Context) error {
			if client.Step(ctx).Attempt > 1 {
				return nil
			}
			close(began)
			return untilDone(ctx)
		})
	}
	doomed := f.dial()
	served := background(func() error { return job(doomed, workflow).Serve(t.Context()) })
	must(t, f.Client().Start(t.Context(), "job", id, nil))
	<-began
	f.work(workflow)
	_ = doomed.Close()
	wantIs(t, served(), client.ErrClosed)
	must(t, f.await(id))
	paid.want(t, 1)
	equal(t, "the count of crashes", f.workflow().GetCrashes(), 1)
}

func TestAPanickingWorkflowParksAloneAndTheWorkerGoesOn(t *testing.T) {
	f := start(t)
	var log logbook
	var count counter
	serveOn(t, job(f.dial(client.Logger(log.logger())), func(ctx context.Context) error {
		return client.Do(ctx, "work", func(ctx context.Context) error {
			if client.WorkflowID(ctx) == id && count.Add(1) > 0 {
				panic("oops")
			}
			return nil
		})
	}, client.Concurrency(1)))
	must(t, f.Client().Start(t.Context(), "job", id, nil))
	wantIs(t, f.await(id), client.ErrParked, `"work"`)
	f.wantParked(pb.ParkReason_PARK_REASON_CRASH_LOOP)
	count.want(t, 3)
	log.await(t, "panic=oops")
	must(t, f.Client().Start(t.Context(), "job", "other", nil))
	must(t, f.await("other"))
}

// onLastChance leaves a workflow named "job" one crash from parking.
func (f *fixture) onLastChance(workflowID string) {
	for range 2 {
		recovered(func() {
			_, _ = client.Execute(f.t.Context(), f.Client(), workflowID, func(context.Context) (any, error) { panic("oops") }, client.Name("job"))
		})
	}
}

func TestLastChancesAreTakenOneAtATimeUntilEachMakesHeadway(t *testing.T) {
	f := start(t)
	suspects := []string{"a", "b", "c"}
	for _, suspect := range suspects {
		f.onLastChance(suspect)
	}
	var onTrial, cleared counter
	gate, over := make(chan struct{}), make(chan struct{})
	workflow := func(ctx context.Context) error {
		if client.WorkflowID(ctx) == id {
			return nil
		}
		ok(t, client.Do(ctx, "trial", func(context.Context) error {
			defer onTrial.Add(-1)
			equal(t, "the count on trial", onTrial.Add(1), 1)
			<-gate
			return nil
		}))
		cleared.Add(1)
		<-over
		return nil
	}
	for range 2 { // two workers in one process
		serveOn(t, job(f.dial(), workflow))
	}
	defer close(gate)
	defer close(over)
	poll.Until(t, "one is on trial", func() bool { return onTrial.Load() == 1 })
	must(t, f.Client().Start(t.Context(), "job", id, nil))
	must(t, f.await(id))
	equal(t, "the count on trial", onTrial.Load(), 1)
	for range suspects {
		gate <- struct{}{}
	}
	poll.Until(t, "all are cleared", func() bool { return cleared.Load() == 3 })
}

func TestAFullWorkerDoesNotHoldUpTheLastChancesOfAnother(t *testing.T) {
	f := start(t)
	f.onLastChance("first")
	began := make(chan struct{})
	serveOn(t, job(f.Client(), func(ctx context.Context) error {
		ok(t, client.Do(ctx, "headway", nothing))
		close(began)
		return untilDone(ctx)
	}, client.Concurrency(1), client.DrainTime(0)))
	<-began
	f.onLastChance(id)
	f.work(nothing)
	must(t, f.await(id))
}

func TestAnInputThatDoesNotFitParksTheWorkflow(t *testing.T) {
	f := start(t)
	w := client.NewWorker(f.Client())
	client.Register(w, "job", func(ctx context.Context, _ payment) (any, error) { return nil, forbidden(t)(ctx) })
	_, drain := serveOn(t, w)
	must(t, f.Client().Start(t.Context(), "job", id, map[string]int{"eur": 1}))
	wantIs(t, f.await(id), client.ErrMismatch, "input", "eur")
	must(t, drain())
	serveOn(t, job(f.Client(), nothing))
	must(t, f.resume())
	must(t, f.await(id))
}

func TestStatusSaysWhenNoWorkerServesAWorkflow(t *testing.T) {
	f := start(t)
	must(t, f.Client().Start(t.Context(), "job", id, nil, client.StartAt(time.Now().Add(day))))
	equal(t, "no_worker", f.workflow().GetNoWorker(), true)
	_, drain := serveOn(t, job(f.Client(), nothing))
	poll.Until(t, "it is served", func() bool { return !f.workflow().GetNoWorker() })
	f.Restart()
	poll.Until(t, "it is served again", func() bool { return !f.workflow().GetNoWorker() })
	must(t, drain())
	poll.Until(t, "it is not served", func() bool { return f.workflow().GetNoWorker() })
}

func TestServeReportsMistakesInRegistering(t *testing.T) {
	f := start(t)
	fn := func(context.Context, int) (int, error) { return 0, nil }
	for phrase, register := range map[string]func(*client.Worker){
		"needs a registered workflow": func(*client.Worker) {},
		"registered twice":            func(w *client.Worker) { client.Register(w, "a", fn); client.Register(w, "a", fn) },
		"name":                        func(w *client.Worker) { client.Register(w, "", fn) },
		"LeaseTTL":                    func(w *client.Worker) { client.Register(w, "a", fn, client.LeaseTTL(30)) },
		"unexported": func(w *client.Worker) {
			client.Register(w, "a", func(context.Context, hidden) (int, error) { return 0, nil })
		},
	} {
		w := client.NewWorker(f.Client())
		register(w)
		wantIs(t, w.Serve(t.Context()), client.ErrInvalid, phrase)
	}
	w := job(f.Client(), nothing, client.Concurrency(0))
	wantIs(t, w.Serve(t.Context()), client.ErrInvalid, "Concurrency")
	equal(t, "the panic", recovered(func() { client.Register(w, "late", fn) }), "client.Register was called after Serve")
}

func TestAWorkflowThatReturnsItsOwnCutOffFails(t *testing.T) {
	f := start(t)
	var count counter
	f.work(func(ctx context.Context) error {
		ctx, giveUp := context.WithCancel(ctx)
		defer giveUp()
		return client.Do(ctx, "llm", func(ctx context.Context) error {
			count.Add(1)
			giveUp()
			return ctx.Err()
		})
	})
	equal(t, "the code", as[*client.WorkflowError](t, f.await(id)).Code, "canceled")
	count.want(t, 1)
}

func TestADrainOrHaltThatABodyMeetsThroughAnOuterContextIsNotItsFailure(t *testing.T) {
	for _, stop := range []string{"drain", "pause"} {
		t.Run(stop, func(t *testing.T) {
			f := start(t)
			began, stopping := make(chan struct{}), make(chan struct{})
			begin, drain := f.work(func(outer context.Context) error {
				return client.Do(outer, "work", func(context.Context) error {
					close(began)
					<-stopping
					return client.Do(outer, "inner", forbidden(t))
				})
			})
			<-began
			map[string]func(){"drain": begin, "pause": f.pause}[stop]()
			close(stopping)
			poll.Until(t, "it is released", func() bool { return f.workflow().GetOwner() == "" })
			must(t, drain())
			f.wantStep("work", pb.StepState_STEP_STATE_READY)
		})
	}
}
