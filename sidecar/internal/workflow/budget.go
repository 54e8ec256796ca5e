package workflow

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// The model transports spend tokens, or else one unmetered call if a reply reports none.
// For a reply that is made in the background they reserve an estimate, which its cost
// replaces. A reservation holds back only new prompts, so the workflow can still poll.
const (
	unitTokens    = "tokens"
	unitUnmetered = "unmetered_calls"
	unitReserved  = "reserved_tokens"
)

// RecordSpend adds to a total. It is never refused for the budget or for the
// workflow's state: the money is gone either way.
func (tx *Tx) RecordSpend(lease Lease, req *pb.RecordSpendRequest) (*pb.RecordSpendResponse, error) {
	if err := cmp.Or(tx.checkAndRenew(lease), tx.roomForUnits(req.GetUnit())); err != nil {
		return nil, err
	}
	_, isReserved := tx.reservation(req.GetRequestId())
	replaces := isReserved && req.GetUnit() != unitReserved
	if replaces || !tx.Served(spending, req.GetRequestId()) {
		if claim := tx.claim(req.GetStepId()); claim != nil { // The step needs an entry to count its cost in.
			tx.journalClaim(claim, nil)
		}
		spent := &pb.Spent{StepId: req.GetStepId(), Unit: req.GetUnit(), Amount: req.GetAmount(), RequestId: req.GetRequestId()}
		tx.emit(&pb.Change{Kind: &pb.Change_Spent{Spent: spent}}, txn.Payload{})
		_, limitsTokens := tx.record.GetBudgets()[unitTokens]
		if limitsTokens && req.GetUnit() == unitUnmetered { // That limit would otherwise let such calls pass without end.
			tx.addBudgets(map[string]float64{unitUnmetered: 1})
		}
	}
	return &pb.RecordSpendResponse{Spent: tx.record.GetSpent()[req.GetUnit()]}, nil
}

func (tx *Tx) applySpent(spent *pb.Spent) {
	if amount, ok := tx.reservation(spent.GetRequestId()); ok {
		tx.record.Spent = plus(tx.record.GetSpent(), unitReserved, -amount)
		if tx.record.GetSpent()[unitReserved] == 0 {
			delete(tx.record.GetSpent(), unitReserved)
		}
	}
	tx.record.Spent = plus(tx.record.GetSpent(), spent.GetUnit(), spent.GetAmount())
	if spent.GetUnit() == unitReserved && spent.GetRequestId() != "" {
		tx.Put(txn.ServedKey(spending, spent.GetRequestId()), []byte(txn.Number(math.Float64bits(spent.GetAmount()))))
		return
	}
	tx.NoteServed(spending, spent.GetRequestId())
	if tx.step(spent.GetStepId()).GetState() == running {
		tx.changeStep(spent.GetStepId(), func(step *storedv1.Step) {
			step.Cost = &storedv1.Cost{Spent: plus(step.GetCost().GetSpent(), spent.GetUnit(), spent.GetAmount())}
		})
	}
}

// reservation returns the tokens that a request has reserved, unless a cost has replaced them.
func (tx *Tx) reservation(requestID string) (amount float64, ok bool) {
	stored := tx.Get(txn.ServedKey(spending, requestID))
	if len(stored) == 0 {
		return 0, false
	}
	bits, _ := txn.SplitNumber(string(stored))
	return math.Float64frombits(bits), true
}

// spendLostPrompt counts a prompt whose owner died before it could report the cost.
func (tx *Tx) spendLostPrompt(req *pb.BeginStepRequest, step *storedv1.Step) {
	if req.GetPromptTokens() == 0 || step.GetCrashSequence() == 0 || tx.roomForUnits(unitTokens) != nil {
		return
	}
	once := "crash-" + strconv.FormatUint(step.GetCrashSequence(), 10)
	if !tx.Served(spending, once) {
		spent := &pb.Spent{StepId: req.GetStepId(), Unit: unitTokens, Amount: float64(req.GetPromptTokens()), RequestId: once}
		tx.emit(&pb.Change{Kind: &pb.Change_Spent{Spent: spent}}, txn.Payload{})
	}
}

// plus returns a copy of the totals with an amount added. It rounds, so that ten times 0.1 reaches a
// limit of 1.
func plus(m map[string]float64, unit string, amount float64) map[string]float64 {
	return with(m, unit, max(0, math.Round((m[unit]+amount)*1e9)/1e9))
}

// with returns a copy of the map with one unit set. A reply may still be reading the original.
func with[N any](m map[string]N, unit string, amount N) map[string]N {
	changed := map[string]N{}
	maps.Copy(changed, m)
	changed[unit] = amount
	return changed
}

func (s *State) roomForUnits(units ...string) error {
	if len(units) == 0 {
		return nil
	}
	units = slices.AppendSeq(slices.AppendSeq(units, maps.Keys(s.record.GetSpent())), maps.Keys(s.record.GetBudgets()))
	slices.Sort(units)
	return limit.Count("units of spending", len(slices.Compact(units)), limit.Units)
}

// addBudgets sets only the limits that the workflow lacks. An operator may have changed the others,
// and the code does not overrule that.
func (tx *Tx) addBudgets(budgets map[string]float64) {
	for _, unit := range slices.Sorted(maps.Keys(budgets)) {
		if _, ok := tx.record.GetBudgets()[unit]; !ok {
			tx.setBudget(unit, budgets[unit])
		}
	}
}

func (tx *Tx) setBudget(unit string, most float64) {
	tx.emit(&pb.Change{Kind: &pb.Change_BudgetSet{BudgetSet: &pb.BudgetSet{Unit: unit, Limit: most}}}, txn.Payload{})
}

// SetBudget sets a limit on an operator's word.
func (tx *Tx) SetBudget(req *pb.SetBudgetRequest) (*pb.SetBudgetResponse, error) {
	if err := cmp.Or(tx.checkSameWorkflow(req.GetSeen()), tx.prepareForOperator(), tx.roomForUnits(req.GetUnit())); err != nil {
		return nil, err
	}
	if most, ok := tx.record.GetBudgets()[req.GetUnit()]; !ok || most != req.GetLimit() {
		err := tx.checkUnchanged(req.GetSeen(), tx.record.GetBudgetSequences()[req.GetUnit()], "another limit has been set")
		if err != nil {
			return nil, err
		}
		wasParked := tx.parkedForBudget()
		tx.setBudget(req.GetUnit(), req.GetLimit())
		if wasParked {
			tx.parkIfSpent() // It may still be at this limit, or at another.
		}
		if !tx.Owned() {
			tx.parkIfPaused()
		}
	}
	return &pb.SetBudgetResponse{Workflow: tx.Summary()}, nil
}

func (tx *Tx) applyBudgetSet(set *pb.BudgetSet) {
	tx.record.Budgets = with(tx.record.GetBudgets(), set.GetUnit(), set.GetLimit())
	tx.record.BudgetSequences = with(tx.record.GetBudgetSequences(), set.GetUnit(), tx.Sequence())
	if tx.parkedForBudget() {
		tx.record.Park, tx.record.Woken = nil, true
	}
}

func (s *State) parkedForBudget() bool {
	return s.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_BUDGET
}

// checkBudgets parks a workflow whose budgets do not allow a new step. The cut-off of a
// plain step begins nothing, and must be recorded even if that step has spent the budget.
func (tx *Tx) checkBudgets(req *pb.BeginStepRequest, step *storedv1.Step) {
	isPlain := !req.GetGuarded() && req.GetWait() == nil && !step.GetHeld()
	if len(tx.record.GetBudgets()) == 0 || isPlain && req.GetCutOff() != nil || tx.inGuardedBody(req.GetParentStepId()) {
		return
	}
	tx.parkIfSpent()
	if req.GetPromptTokens() > 0 {
		tx.parkIfReserved()
	}
}

// parkIfReserved parks a workflow whose background replies may cost all the tokens that it has left.
func (tx *Tx) parkIfReserved() {
	most, isLimited := tx.record.GetBudgets()[unitTokens]
	spent, reserved := tx.record.GetSpent()[unitTokens], tx.record.GetSpent()[unitReserved]
	if isLimited && spent < most && spent+reserved >= most {
		tx.park(pb.ParkReason_PARK_REASON_BUDGET, "",
			"workflow %q has spent %s of its budget of %s for %q, and reserved %s for background replies that it has not seen end; "+
				"raise it with: %s LIMIT",
			tx.ID, amountText(spent), amountText(most), unitTokens, amountText(reserved), command("budget", tx.ID, unitTokens))
	}
}

func amountText(f float64) string { return strconv.FormatFloat(f, 'f', -1, 64) }

// parkIfSpent parks a workflow that has reached a limit.
func (tx *Tx) parkIfSpent() {
	for _, unit := range slices.Sorted(maps.Keys(tx.record.GetBudgets())) {
		spent, most := tx.record.GetSpent()[unit], tx.record.GetBudgets()[unit]
		if spent < most {
			continue
		}
		why := ""
		if unit == unitUnmetered {
			why = ", which are model calls whose replies did not report their tokens"
		}
		tx.park(pb.ParkReason_PARK_REASON_BUDGET, "", "workflow %q has spent %s of its budget of %s for %q%s; raise it with: %s LIMIT",
			tx.ID, amountText(spent), amountText(most), unit, why, command("budget", tx.ID, unit))
	}
}
