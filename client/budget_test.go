package client_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (f *fixture) setBudget(unit string, limit float64) {
	f.t.Helper()
	must(f.t, errOf(f.Operator().SetBudget(f.t.Context(), &pb.SetBudgetRequest{WorkflowId: id, Unit: unit, Limit: limit})))
}

// spending runs twelve steps that cost a dime each.
func spending(count *counter) func(context.Context) error {
	return func(ctx context.Context) error {
		for range 12 {
			_ = client.Do(ctx, "llm", func(ctx context.Context) error {
				count.Add(1)
				return client.Spend(ctx, "usd", 0.1)
			})
		}
		return nil
	}
}

func TestAtItsBudgetAWorkflowParksUntilAnOperatorRaisesIt(t *testing.T) {
	f := start(t)
	var count counter
	for range 2 {
		wantIs(t, f.execute(spending(&count), client.Budget("usd", 1)), client.ErrParked, "usd", "stepkeep budget")
		f.wantParked(pb.ParkReason_PARK_REASON_BUDGET)
		count.want(t, 10)
	}
	wantIs(t, f.execute(spending(&count), client.Budget("usd", 100), client.ResumeFailed()), client.ErrParked)
	count.want(t, 10)
	f.setBudget("usd", 2)
	must(t, f.execute(spending(&count), client.Budget("usd", 1)))
	count.want(t, 12)
	equal(t, "the total", f.workflow().GetSpent(), map[string]float64{"usd": 1.2})
}

func TestAWorkerGoesOnWhenTheBudgetIsRaised(t *testing.T) {
	f := start(t)
	var count counter
	must(t, f.Client().Start(t.Context(), "job", id, nil, client.Budget("usd", 0.3)))
	f.work(spending(&count))
	wantIs(t, f.await(id), client.ErrParked)
	count.want(t, 3)
	f.setBudget("usd", 2)
	must(t, f.await(id))
	count.want(t, 12)
}

func TestSpendingCountsOnceThroughCrashesFailuresAndResends(t *testing.T) {
	f := start(t)
	f.crash(func(ctx context.Context, die func()) error {
		return client.Do(ctx, "llm", func(ctx context.Context) error {
			ok(t, client.Spend(ctx, "tokens", 1))
			die()
			return client.Spend(ctx, "tokens", 1000)
		})
	})
	f.Restart()
	var replies counter
	c := f.dial(wire{reply: first(&replies, func(r *pb.Reply) bool { return r.GetRecordSpend() != nil })}.option())
	wantSays(t, execute(t.Context(), c, func(ctx context.Context) error {
		return client.Do(ctx, "llm", func(ctx context.Context) error { return errors.Join(client.Spend(ctx, "tokens", 10), errBoom) }, quickly)
	}), "boom")
	equal(t, "the total", f.workflow().GetSpent(), map[string]float64{"tokens": 31})
}

func TestSpendRefusesMisuse(t *testing.T) {
	f := start(t)
	wantIs(t, client.Spend(t.Context(), "usd", 1), client.ErrInvalid, "outside any step")
	wantIs(t, f.execute(forbidden(t), client.Budget("usd", -1)), client.ErrInvalid, "usd")
	must(t, f.execute(func(ctx context.Context) error {
		wantIs(t, client.Spend(ctx, "usd", 1), client.ErrInvalid, "outside any step")
		return client.Do(ctx, "llm", func(ctx context.Context) error {
			for _, n := range []float64{-1, math.NaN(), math.Inf(1)} {
				wantIs(t, client.Spend(ctx, "usd", n), client.ErrInvalid)
			}
			wantIs(t, client.Spend(ctx, "", 1), client.ErrInvalid)
			for n := range 16 {
				ok(t, client.Spend(ctx, fmt.Sprint(n), 1))
			}
			wantIs(t, client.Spend(ctx, "one more", 1), client.ErrInvalid, "16")
			return nil
		})
	}))
}
