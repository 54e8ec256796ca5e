package client

import (
	"context"
	"crypto/rand"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// Budget limits how much of a unit, such as "tokens" or "usd", the workflow may [Spend]. Once the
// workflow has spent n, it parks before its next step, until an operator raises the limit. If the
// workflow already has a limit for the unit, that limit stays.
func Budget(unit string, n float64) WorkflowOption {
	return func(s *workflowSettings) {
		if s.budgets == nil {
			s.budgets = map[string]float64{}
		}
		s.budgets[unit] = n
	}
}

// Spend adds n to the workflow's total for a unit, and returns once that is on disk. Call it in a
// step's body, as soon as the cost is known. The cost then counts even if the attempt fails or the
// process dies, and a replay does not count it again.
func Spend(ctx context.Context, unit string, n float64) error {
	return spendOnce(ctx, rand.Text(), unit, n)
}

// spendOnce is Spend with a request ID. The sidecar counts each ID once.
func spendOnce(ctx context.Context, id, unit string, n float64) error {
	p := positionOf(ctx)
	if p == nil || p.frame.step.ID == "" {
		return invalid("Spend is outside any step, where every replay would count it again; call it in the body that spends")
	}
	if err := limit.Amount(unit, n); err != nil {
		return checked(err)
	}
	x := p.frame.x
	req := &pb.RecordSpendRequest{Lease: x.lease, StepId: p.frame.step.ID, Unit: unit, Amount: n, RequestId: id}
	_, err := withGrace(x.ctx, 0, func(ctx context.Context) (*pb.Reply, error) {
		return x.call(ctx, &pb.Call{Request: &pb.Call_RecordSpend{RecordSpend: req}})
	})
	if err != nil && !errors.Is(err, ErrInvalid) { // The step has not failed, so this must not be recorded.
		return x.halt(err)
	}
	return err
}
