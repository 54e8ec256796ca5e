package simulation

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	tokens     = "tokens"
	overBudget = "a workflow parks at its budget"
)

func init() {
	register(feature{
		operations: []operation{{"an operator sets a budget", 50, func(w *world) bool {
			l := w.lives[pick(w, w.ids...)]
			b := part[ledger](l.parts)
			if !b.exhausted() && w.chance(95) {
				return false
			}
			w.send(message{request: &pb.SetBudgetRequest{WorkflowId: l.id, Unit: tokens, Limit: b.spent + pick[float64](w, 0, 15, 100)}})
			return true
		}}},
		moves: []move{{"an agent spends", 5, func(w *world, a *agent) bool {
			return a.call(w, &pb.RecordSpendRequest{
				Lease:     a.lease,
				Unit:      tokens,
				Amount:    float64(1 + w.random.IntN(9)),
				RequestId: w.unique(),
			}, nil)
		}}},
		witness: witnessBudget,
		judge:   judgeBudget,
		summary: func(w *world, l *life, s *pb.Workflow) {
			if b := part[ledger](l.parts); s.GetSpent()[tokens] != b.spent || s.GetBudgets()[tokens] != b.limit {
				w.fail(accounted, "workflow %q shows %v of %v, and its ledger is %+v", l.id, s.GetSpent(), s.GetBudgets(), *b)
			}
		},
		expects: []string{overBudget},
	})
}

type ledger struct {
	spent, limit float64
	limited      bool
}

func (b *ledger) exhausted() bool { return b.limited && b.spent >= b.limit }

func (w *world) someBudgets() map[string]float64 {
	return pick(w, nil, nil, map[string]float64{tokens: 15})
}

func witnessBudget(w *world, l *life, e txn.Event) {
	b := part[ledger](l.parts)
	if set := e.Change.GetBudgetSet(); set != nil {
		b.limit, b.limited = set.GetLimit(), true
	} else if e.Change.GetWorkflowParked().GetReason() == pb.ParkReason_PARK_REASON_BUDGET {
		w.saw(overBudget)
		if !b.exhausted() {
			w.fail(accounted, "workflow %q parks with the ledger %+v", l.id, *b)
		}
	}
}

// begins reports whether a request has recorded new work. A resend records an
// attempt again if that moves its deadline. A cut-off is no work.
func begins(d *delivery, req *pb.BeginStepRequest) bool {
	return d.wrote(func(c *pb.Change) bool {
		finished := c.GetStepFinished().GetClaim().GetStepId() == req.GetStepId() && !c.GetStepFinished().GetCutOff()
		return c.GetStepWaiting() != nil || finished || c.GetStepBegan() != nil && req.GetTimeout() == nil
	})
}

func judgeBudget(w *world, d *delivery) {
	switch req := d.request.(type) {
	case *pb.RecordSpendRequest:
		b := part[ledger](d.life.parts)
		if d.wrote(func(c *pb.Change) bool { return c.GetSpent() != nil }) {
			b.spent += req.GetAmount()
		}
		if reply, ok := d.reply.(*pb.RecordSpendResponse); ok &&
			(reply.GetSpent() != b.spent || !table[applied](d.life.parts)[req.GetRequestId()]) {
			w.fail(accounted, "the reply has %v, and the ledger is %+v", reply.GetSpent(), *b)
		}
	case *pb.BeginStepRequest:
		if part[ledger](d.life.parts).exhausted() && begins(d, req) {
			w.fail(accounted, "step %q begins with the budget spent", req.GetStepId())
		}
	}
}
