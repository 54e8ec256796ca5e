package client_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestACompletedWorkflowReturnsItsResultWithoutRunning(t *testing.T) {
	f := start(t)
	var count counter
	for range 2 {
		got, err := client.Execute(t.Context(), f.Client(), id, giving(&count, map[string]int{"total": 3}))
		must(t, err)
		equal(t, "the result", got, map[string]int{"total": 3})
	}
	_, err := client.Execute(t.Context(), f.Client(), id, giving(&count, "another type"))
	wantIs(t, err, client.ErrMismatch, "has completed")
	count.want(t, 1)
}

func TestAFailedWorkflowReturnsTheSameErrorWithoutRunning(t *testing.T) {
	f := start(t)
	firstErr := f.execute(func(ctx context.Context) error {
		return fmt.Errorf("checkout: %w", client.Do(ctx, "charge", func(context.Context) error { return errDeclined }))
	})
	wantIs(t, firstErr, errDeclined, `workflow "w" failed: checkout: step "charge" failed`)
	equal(t, "the step", as[*client.StepError](t, firstErr).Step, "charge")
	laterErr := f.execute(forbidden(t))
	wantIs(t, laterErr, errDeclined, firstErr.Error())
	equal(t, "the step of the later error", as[*client.StepError](t, laterErr).Step, "charge")
	f.wantState(failed)
}

func TestAWorkflowResultThatCannotBeEncodedFailsIt(t *testing.T) {
	f := start(t)
	var count counter
	for range 2 {
		_, err := client.Execute(t.Context(), f.Client(), id, giving(&count, math.Inf(1)))
		equal(t, "the code", as[*client.WorkflowError](t, err).Code, "unencodable")
	}
	count.want(t, 1)
}

// own keeps an execution on c running until the function it returns is called.
func own(t *testing.T, c *client.Client, result string) (finish func() error) {
	owned, done := make(chan struct{}), make(chan struct{})
	wait := background(func() error {
		_, err := client.Execute(t.Context(), c, id, func(context.Context) (string, error) {
			close(owned)
			<-done
			return result, nil
		})
		return err
	})
	<-owned
	return func() error {
		close(done)
		return wait()
	}
}

func TestARunningWorkflowIsAwaitedAndTakenOverIfItsOwnerDies(t *testing.T) {
	for _, want := range []string{"owner", "successor"} {
		t.Run(want, func(t *testing.T) {
			f := start(t)
			owner := f.dial()
			finish := own(t, owner, "owner")
			f.wantState(running)
			wantIs(t, f.execute(forbidden(t), client.NoWait()), client.ErrBusy, "pid")

			var log logbook
			c := f.dial(client.Logger(log.logger()))
			wait := background(func() error {
				got, err := client.Execute(t.Context(), c, id, giving(new(counter), "successor"))
				equal(t, "the result", got, want)
				return err
			})
			log.await(t, "waiting for another owner")
			if want == "owner" {
				ok(t, finish())
				ok(t, wait())
				return
			}
			ok(t, owner.Close())
			ok(t, wait())
			wantIs(t, finish(), client.ErrClosed)
		})
	}
}

func TestADoneContextEndsTheWaitForAnotherOwner(t *testing.T) {
	f := start(t)
	finish := own(t, f.Client(), "owner")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantIs(t, execute(ctx, f.Client(), forbidden(t)), context.DeadlineExceeded)
	ok(t, finish())
}

func TestAnIDIsBoundToItsNameAndInput(t *testing.T) {
	f := start(t)
	name, a := client.Name("order"), client.WorkflowInput(map[string]int{"qty": 1, "sku": 2})
	var count counter
	pay := func(ctx context.Context) error { return client.Do(ctx, "pay", count.then(nil)) }
	f.partly(func(ctx context.Context) { ok(t, pay(ctx)) }, name, a, client.Label("team", "ops"))

	wantIs(t, f.execute(forbidden(t), name, client.WorkflowInput(map[string]int{"qty": 9, "sku": 2})), client.ErrConflict, "another input")
	wantIs(t, f.execute(forbidden(t), name), client.ErrConflict, "another input")
	wantIs(t, f.execute(forbidden(t), client.Name("refund"), a), client.ErrConflict, "refund")

	sameAsA := struct {
		SKU int `json:"sku"`
		Qty int `json:"qty"`
	}{2, 1}
	must(t, f.execute(pay, name, client.WorkflowInput(sameAsA)))
	count.want(t, 1)
	equal(t, "the input", f.get().GetInput().GetJson(), `{"qty":1,"sku":2}`)
	equal(t, "the labels", f.workflow().GetLabels(), map[string]string{"team": "ops"})
}

func TestIdempotencyKeysDifferByStepAndADeletedIDGetsNewOnes(t *testing.T) {
	f := start(t)
	keys := map[string]bool{}
	for range 2 {
		must(t, f.execute(func(ctx context.Context) error {
			for range 2 {
				ok(t, client.Do(ctx, "pay", func(ctx context.Context) error {
					keys[client.Step(ctx).IdempotencyKey] = true
					return nil
				}))
			}
			return nil
		}))
		_, err := f.Operator().DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: id})
		must(t, err)
	}
	equal(t, "the number of distinct keys", len(keys), 4)
}

func TestABadWorkflowIsRefusedBeforeItRuns(t *testing.T) {
	f := start(t)
	var count counter
	for _, c := range []struct {
		id, says string
		opt      client.WorkflowOption
	}{
		{"", "empty", client.NoWait()},
		{"a\nb", "control character", client.NoWait()},
		{"\xff", "UTF-8", client.NoWait()},
		{strings.Repeat("x", 257), "256", client.NoWait()},
		{id, "UTF-8", client.Name("\xff")},
		{id, "label", client.Label("", "v")},
		{id, "lease_ttl", client.LeaseTTL(time.Millisecond)},
		{id, "lease_ttl", client.LeaseTTL(-time.Second)},
		{id, "chan", client.WorkflowInput(make(chan int))},
		{id, "unexported", client.WorkflowInput(hidden{1})},
	} {
		_, err := client.Execute(t.Context(), f.Client(), c.id, giving(&count, 0), c.opt)
		wantIs(t, err, client.ErrInvalid, c.says)
	}
	count.want(t, 0)
	_, err := client.Execute(t.Context(), f.Client(), strings.Repeat("é", 128), giving(&count, 0))
	ok(t, err)
}

func TestAStepOutsideAWorkflowIsAnErrorAndDoesNotRun(t *testing.T) {
	f := start(t)
	wantIs(t, client.Do(client.Scope(t.Context(), "s"), "pay", forbidden(t)), client.ErrInvalid, "outside any workflow")
	wantIs(t, client.Progress(t.Context(), 1, 2, ""), client.ErrInvalid, "outside any workflow")
	equal(t, "the step outside one", client.Step(t.Context()), client.StepInfo{})

	var kept context.Context
	must(t, f.execute(func(ctx context.Context) error {
		kept = context.WithoutCancel(ctx)
		return nil
	}))
	wantIs(t, client.Do(kept, "pay", forbidden(t)), client.ErrInvalid, "had returned")
}

func TestExecuteWaitsForAStepThatItsFunctionLeftRunning(t *testing.T) {
	f := start(t)
	var wait func() error
	must(t, f.execute(func(ctx context.Context) error {
		inBody := make(chan struct{})
		wait = background(func() error {
			return client.Do(ctx, "straggler", func(context.Context) error {
				close(inBody)
				for { // until the function has returned
					if client.Do(ctx, "probe", nothing) != nil {
						return nil
					}
				}
			}, client.AtMostOnce())
		})
		<-inBody
		return nil
	}))
	f.wantStep("straggler", pb.StepState_STEP_STATE_SUCCEEDED)
	ok(t, wait())
}

func TestAWorkflowCanExecuteAnotherInsideAStep(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		got, err := client.Run(ctx, "delegate", func(ctx context.Context) (string, error) {
			return client.Execute(ctx, f.Client(), "other", func(ctx context.Context) (string, error) { return client.Run(ctx, "own", stepID) })
		})
		equal(t, "the other workflow's step", got, "own")
		return err
	}))
	equal(t, "the steps", f.stepIDs(), []string{"delegate"})
}
