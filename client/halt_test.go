package client_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestAHaltSticksEvenIfTheCodeSwallowsIt(t *testing.T) {
	for name, c := range map[string]struct {
		halt    error
		state   pb.WorkflowState
		provoke func(*fixture, context.Context) error
	}{
		"uncertain": {client.ErrUncertain, parked, func(_ *fixture, ctx context.Context) error {
			return cutShort(ctx, "pay", client.AtMostOnce())
		}},
		"another input": {client.ErrMismatch, parked, func(f *fixture, ctx context.Context) error {
			return client.Do(ctx, "old", forbidden(f.t), client.Input(2))
		}},
		"another type": {client.ErrMismatch, parked, func(_ *fixture, ctx context.Context) error {
			_, err := client.Run(ctx, "old", giving(new(counter), 1))
			return err
		}},
		"paused": {client.ErrParked, parked, func(f *fixture, ctx context.Context) error {
			f.pause()
			return client.Do(ctx, "new", forbidden(f.t))
		}},
		"canceled": {client.ErrCanceled, canceled, func(f *fixture, ctx context.Context) error {
			f.cancel("")
			return client.Do(ctx, "new", forbidden(f.t))
		}},
	} {
		for returning, last := range map[string]error{"nil": nil, "its own error": errBoom} {
			t.Run(name+"/"+returning, func(t *testing.T) {
				f := start(t)
				f.partly(func(ctx context.Context) {
					_, err := client.Run(ctx, "old", stepID)
					ok(t, errors.Join(err, client.Do(ctx, "recorded", nothing)))
				})
				wantIs(t, f.execute(func(ctx context.Context) error {
					wantIs(t, c.provoke(f, ctx), c.halt)
					wantIs(t, client.Do(ctx, "later", forbidden(t)), c.halt)
					wantIs(t, client.Do(ctx, "recorded", forbidden(t)), c.halt)
					return last
				}), c.halt)
				f.wantState(c.state)
			})
		}
	}
}

func TestAParentThatSwallowsAHaltIsNotRecorded(t *testing.T) {
	f := start(t)
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "parent", func(ctx context.Context) error {
			_ = cutShort(ctx, "pay", client.AtMostOnce())
			return nil
		})
	}), client.ErrUncertain)
	f.wantStep("parent", pb.StepState_STEP_STATE_READY)
}

func TestAHaltLetsTheBodiesUnderWayFinish(t *testing.T) {
	f := start(t)
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "sibling", func(body context.Context) error {
			wantIs(t, cutShort(ctx, "pay", client.AtMostOnce()), client.ErrUncertain)
			return body.Err()
		})
	}), client.ErrUncertain)
	f.wantStep("sibling", pb.StepState_STEP_STATE_SUCCEEDED)
}

func TestCancelReachesTheRunningStepAndIsFinal(t *testing.T) {
	f := start(t)
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "long", func(ctx context.Context) error {
			f.cancel("wrong customer")
			<-ctx.Done()
			wantIs(t, context.Cause(ctx), client.ErrCanceled)
			return ctx.Err()
		})
	}, client.LeaseTTL(day)), client.ErrCanceled) // so that no renewal brings the news
	wantIs(t, f.execute(forbidden(t), client.ResumeFailed()), client.ErrCanceled, "wrong customer")
}

func TestAnEffectThatOutrunsACancelIsRecorded(t *testing.T) {
	f := start(t)
	wantIs(t, f.execute(func(ctx context.Context) error {
		return client.Do(ctx, "pay", func(ctx context.Context) error {
			f.cancel("")
			<-ctx.Done()
			return nil
		}, client.AtMostOnce())
	}), client.ErrCanceled)
	f.wantStep("pay", pb.StepState_STEP_STATE_SUCCEEDED)
}

func TestPauseLetsTheRunningStepFinishAndParksAtTheNext(t *testing.T) {
	f := start(t)
	var before, after counter
	workflow := func(ctx context.Context) error {
		return errors.Join(client.Do(ctx, "first", func(ctx context.Context) error {
			f.pause()
			return client.Do(ctx, "nested", before.then(nil))
		}), client.Do(ctx, "second", after.then(nil)))
	}
	wantIs(t, f.execute(workflow), client.ErrParked, "stepkeep resume w")
	f.wantParked(pb.ParkReason_PARK_REASON_PAUSED)
	wantIs(t, f.execute(forbidden(t)), client.ErrParked)
	after.want(t, 0)

	must(t, f.resume())
	must(t, f.execute(workflow))
	before.want(t, 1)
	after.want(t, 1)
}

func TestPauseAndCancelEndTheWaitForARetry(t *testing.T) {
	for halt, command := range map[error]func(*fixture){client.ErrParked: (*fixture).pause, client.ErrCanceled: func(f *fixture) { f.cancel("") }} {
		t.Run(halt.Error(), func(t *testing.T) {
			f := start(t)
			wait := background(func() error { return f.execute(retryTomorrow) })
			f.awaitRetrying()
			command(f)
			wantIs(t, wait(), halt)
		})
	}
}
