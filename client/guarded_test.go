package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func answering(happened bool, err error) client.StepOption {
	return client.Reconcile(func(context.Context) (string, bool, error) { return "found", happened, err })
}

// pay executes a workflow of one step, whose body gives "paid" or fails with err.
func (f *fixture) pay(count *counter, err error, opts ...client.StepOption) (string, error) {
	return client.Execute(f.t.Context(), f.Client(), id, func(ctx context.Context) (string, error) {
		return client.Run(ctx, "pay", func(ctx context.Context) (string, error) { return "paid", count.then(err)(ctx) }, opts...)
	})
}

func TestAPlainStepThatWasCutOffRunsAgainWithTheSameKey(t *testing.T) {
	f := start(t)
	var key string
	f.crash(func(ctx context.Context, die func()) error {
		return client.Do(ctx, "pay", func(ctx context.Context) error {
			key = client.Step(ctx).IdempotencyKey
			die()
			return nil
		})
	})
	must(t, f.execute(func(ctx context.Context) error {
		got, err := client.Run(ctx, "pay", func(ctx context.Context) (client.StepInfo, error) { return client.Step(ctx), nil })
		equal(t, "the attempt", got, client.StepInfo{ID: "pay", Attempt: 2, IdempotencyKey: key})
		return err
	}))
}

func TestAGuardedStepThatWasCutOffParksUntilItIsResolved(t *testing.T) {
	for name, c := range map[string]struct {
		resolution *pb.ResolveStepRequest
		result     string
		err        error
		runs       int
	}{
		"done":  {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Done{Done: &pb.Value{Kind: &pb.Value_Json{Json: ` "by hand" `}}}}, "by hand", nil, 0},
		"retry": {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Retry{Retry: true}}, "paid", nil, 1},
		"fail":  {&pb.ResolveStepRequest{Resolution: &pb.ResolveStepRequest_Fail{Fail: &pb.Error{Code: "declined", Message: "no"}}}, "", errDeclined, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			f.crash(dieIn("pay", client.AtMostOnce()))
			for range 2 {
				_, err := f.pay(&count, nil, client.AtMostOnce(), quickly)
				wantIs(t, err, client.ErrUncertain, "stepkeep resolve w pay")
				wantIs(t, err, client.ErrParked)
				f.wantParked(pb.ParkReason_PARK_REASON_UNCERTAIN)
			}
			f.resolve("pay", c.resolution)
			got, err := f.pay(&count, nil, client.AtMostOnce(), quickly)
			wantIs(t, err, c.err)
			equal(t, "the result", got, c.result)
			count.want(t, c.runs)
		})
	}
}

func TestReconcileSettlesAStepThatWasCutOff(t *testing.T) {
	for name, c := range map[string]struct {
		happened bool
		asking   error
		result   string
		err      error
		runs     int
	}{
		"happened":     {true, nil, "found", nil, 0},
		"not happened": {false, nil, "paid", nil, 1},
		"cannot tell":  {true, errBoom, "", client.ErrUncertain, 0},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			f.crash(dieIn("pay", client.AtMostOnce()))
			_, err := f.pay(&count, nil, client.AtMostOnce())
			wantIs(t, err, client.ErrUncertain)

			// New code may settle a parked workflow.
			key := f.step("pay").GetStep().GetIdempotencyKey()
			got, err := f.pay(&count, nil, client.Reconcile(func(ctx context.Context) (string, bool, error) {
				equal(t, "the attempt in doubt", client.Step(ctx), client.StepInfo{ID: "pay", Attempt: 1, IdempotencyKey: key})
				wantIs(t, client.Do(ctx, "lookup", forbidden(t)), client.ErrInvalid, "Reconcile")
				return "found", c.happened, c.asking
			}))
			wantIs(t, err, c.err)
			equal(t, "the result", got, c.result)
			count.want(t, c.runs)
		})
	}
}

func TestAWorkflowCannotEndPastAnUnsettledIntent(t *testing.T) {
	f := start(t)
	f.crash(dieIn("pay", client.AtMostOnce()))
	wantIs(t, f.execute(nothing), client.ErrUncertain, `"pay"`)
	wantIs(t, f.execute(new(counter).then(errBoom)), client.ErrUncertain, `"pay"`)
}

func TestNeitherRetryNorResumeRepeatsAGuardedStepThatFailed(t *testing.T) {
	f := start(t)
	var count counter
	reset := errors.New("connection reset")
	_, err := f.pay(&count, reset, client.AtMostOnce(), quickly)
	equal(t, "the error", as[*client.StepError](t, err).Message, "connection reset")
	must(t, f.resume())
	_, err = f.pay(&count, reset, client.AtMostOnce(), quickly)
	wantIs(t, err, client.ErrUncertain)
	got, err := f.pay(&count, reset, answering(true, nil), quickly)
	must(t, err)
	equal(t, "the result", got, "found")
	count.want(t, 1)
}

func TestWhatFollowsTheErrorOfAGuardedBody(t *testing.T) {
	const succeeded, failed, uncertain = pb.StepState_STEP_STATE_SUCCEEDED, pb.StepState_STEP_STATE_FAILED, pb.StepState_STEP_STATE_UNCERTAIN
	for name, c := range map[string]struct {
		err   error
		guard client.StepOption
		state pb.StepState
		runs  int
	}{
		"NotDone is retried":                     {client.NotDone(errBoom), client.AtMostOnce(), failed, 3},
		"NotDone needs no Reconcile":             {client.NotDone(errBoom), answering(true, nil), failed, 3},
		"NotDone and Permanent":                  {client.Permanent(client.NotDone(errBoom)), client.AtMostOnce(), failed, 1},
		"NotDone cannot vouch for another error": {errors.Join(client.NotDone(errBoom), errDeclined), client.AtMostOnce(), failed, 1},
		"Reconcile finds the effect":             {errBoom, answering(true, nil), succeeded, 1},
		"Reconcile finds none":                   {errBoom, answering(false, nil), failed, 3},
		"Reconcile cannot tell":                  {errBoom, answering(false, errBoom), uncertain, 1},
		"a network timeout is uncertain":         {os.ErrDeadlineExceeded, client.AtMostOnce(), uncertain, 1},
		"a canceled call is uncertain":           {fmt.Errorf("post: %w", context.Canceled), client.AtMostOnce(), uncertain, 1},
		"so is one that gRPC canceled":           {status.Error(codes.Canceled, "gone"), client.AtMostOnce(), uncertain, 1},
		"so is a timeout of gRPC":                {status.Error(codes.DeadlineExceeded, "late"), client.AtMostOnce(), uncertain, 1},
		"Reconcile settles a timeout":            {context.DeadlineExceeded, answering(true, nil), succeeded, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			var count counter
			_, err := f.pay(&count, c.err, c.guard, quickly)
			equal(t, "whether it succeeded", err == nil, c.state == succeeded)
			equal(t, "whether it halted", errors.Is(err, client.ErrUncertain), c.state == uncertain)
			f.wantStep("pay", c.state)
			count.want(t, c.runs)
		})
	}
}

func TestAWorkflowHaltsIfItsSidecarIsTooOldToJudgeAGuardedAttempt(t *testing.T) {
	f := start(t)
	// To such a sidecar, a request with a guarded_ending has no outcome at all.
	c := f.dial(wire{call: func(call *pb.Call) (lose bool) {
		if finish := call.GetFinishStep(); finish.GetGuardedEnding() != nil {
			finish.Outcome = nil
		}
		return false
	}}.option())
	err := execute(t.Context(), c, func(ctx context.Context) error {
		_ = client.Do(ctx, "pay", new(counter).then(context.DeadlineExceeded), client.AtMostOnce())
		return client.Do(ctx, "pay another way", forbidden(t))
	})
	wantIs(t, err, client.ErrUncertain, "may need an upgrade")
	f.wantStep("pay", pb.StepState_STEP_STATE_UNCERTAIN)
}

func TestResumeRepeatsAGuardedStepThatWasNotDone(t *testing.T) {
	f := start(t)
	var count counter
	_, err := f.pay(&count, client.NotDone(errDeclined), client.AtMostOnce())
	wantIs(t, err, errDeclined)
	must(t, f.resume())
	_, err = f.pay(&count, nil, client.AtMostOnce())
	must(t, err)
	count.want(t, 2)
}

func TestARetriedParentDoesNotRepeatItsFailedGuardedChild(t *testing.T) {
	f := start(t)
	var parents, count counter
	wantSays(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			parents.Add(1)
			return client.Do(ctx, "pay", count.then(errBoom), client.AtMostOnce())
		}, quickly)
	}), "boom")
	parents.want(t, 3)
	count.want(t, 1)
}

func TestAChildsNotDoneDoesNotVouchForItsGuardedParent(t *testing.T) {
	f := start(t)
	var count counter
	wantSays(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			return client.Do(ctx, "child", count.then(client.NotDone(errBoom)))
		}, client.AtMostOnce(), quickly)
	}), "boom")
	count.want(t, 1)
}

func TestTimeoutFailsAPlainStepAndLeavesAGuardedOneUncertain(t *testing.T) {
	f := start(t)
	brief := client.Timeout(10 * time.Millisecond)
	f.twice(func(ctx context.Context) {
		err := client.Do(ctx, "plain", untilDone, brief)
		wantIs(t, err, client.ErrTimeout)
		wantIs(t, err, context.DeadlineExceeded)
	})
	wantIs(t, f.execute(func(ctx context.Context) error { return client.Do(ctx, "pay", untilDone, brief, client.AtMostOnce()) }), client.ErrUncertain, "timed out")
}

func TestADeadOwnersAttemptIsReconciledOnlyAfterItsDeadline(t *testing.T) {
	f := start(t)
	timeout := client.Timeout(500 * time.Millisecond)
	var deadline time.Time
	f.crash(func(ctx context.Context, die func()) error {
		return client.Do(ctx, "pay", func(ctx context.Context) error {
			deadline, _ = ctx.Deadline()
			die()
			return nil
		}, client.AtMostOnce(), timeout)
	})
	got, err := f.pay(new(counter), nil, timeout, client.Reconcile(func(context.Context) (string, bool, error) {
		if deadline.IsZero() || time.Now().Before(deadline) {
			t.Errorf("asked before the deadline, %v", deadline)
		}
		return "found", true, nil
	}))
	must(t, err)
	equal(t, "the result", got, "found")
}

func TestBadStepOptionsAreRefusedBeforeTheBody(t *testing.T) {
	f := start(t)
	var count counter
	must(t, f.execute(func(ctx context.Context) error {
		for says, opt := range map[string]client.StepOption{
			"Reconcile function returns string": answering(true, nil),
			"negative Timeout":                  client.Timeout(-1),
			"Multiplier":                        client.Retry(client.RetryPolicy{Multiplier: 0.5}),
			"RetryPolicy":                       client.Retry(client.RetryPolicy{MaxAttempts: -1}),
			"cannot be encoded":                 client.Input(func() {}),
			"unexported":                        client.Input(hidden{1}),
		} {
			_, err := client.Run(ctx, "pay", giving(&count, 1), opt)
			wantIs(t, err, client.ErrInvalid, `"pay"`, says)
		}
		return nil
	}))
	count.want(t, 0)
}
