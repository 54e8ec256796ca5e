package display

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Wait gives what a step waits for and until when, or "" if it is not waiting.
func Wait(s *stepkeepv1.Step) string {
	if s.GetState() != stepkeepv1.StepState_STEP_STATE_WAITING {
		return ""
	}
	return join(" ", labeled("for", subject(s.GetSignal(), s.GetApprovalId(), s.GetChildWorkflowId())),
		labeled("until", Time(s.GetDueTime())))
}

func subject(signal, approval, child string) string {
	return join(", ", labeled("signal", quoted(signal)), labeled("approval", approval), labeled("child", quoted(child)))
}

func quoted(s string) string { return when(s != "", `"`+s+`"`) }

// NoWorker says which worker a workflow lacks, or gives "" if it lacks none.
func NoWorker(w *stepkeepv1.Workflow) string {
	if !w.GetNoWorker() {
		return ""
	}
	// Only a workflow that has never run can be taken by any version.
	unversioned := when(w.GetExecutions() > 0 && w.GetVersion() == "", "with no version")
	return join(" ", "no worker serves", quoted(w.GetName()), labeled("at version", quoted(w.GetVersion())), unversioned)
}

// Number gives an amount with all its digits and no exponent.
func Number(amount float64) string {
	return strconv.FormatFloat(amount, 'f', -1, 64)
}

// Units gives, in order, the units that a workflow has spent or has a budget for.
func Units(w *stepkeepv1.Workflow) []string {
	units := slices.AppendSeq(slices.Collect(maps.Keys(w.GetSpent())), maps.Keys(w.GetBudgets()))
	slices.Sort(units)
	return slices.Compact(units)
}

// Spending gives "1.5 of 2 usd" for each unit, or "1.5 usd" if it has no budget.
func Spending(w *stepkeepv1.Workflow) (lines []string) {
	for _, unit := range Units(w) {
		most, limited := w.GetBudgets()[unit]
		lines = append(lines, join(" ", Number(w.GetSpent()[unit]), when(limited, "of "+Number(most)), unit))
	}
	return lines
}

// describeWait describes an event of a wait, a budget or the outbox, and gives "" for any other.
func describeWait(e *stepkeepv1.Event) string {
	switch kind := e.GetChange().GetKind().(type) {
	case *stepkeepv1.Change_WorkflowDue:
		return "workflow is due to start"
	case *stepkeepv1.Change_StepWaiting:
		c := kind.StepWaiting
		if child := c.GetStartChild(); child != nil {
			return step(c.GetClaim().GetStepId(), "starts child "+quoted(child.GetWorkflowId())) +
				inParens(labeled("name", child.GetName()), when(child.GetDetached(), "detached"), payload("input", e))
		}
		return join(" ", step(c.GetClaim().GetStepId(), "waits"),
			labeled("for", subject(c.GetSignal(), c.GetApproval().GetApprovalId(), c.GetAwaitChild())),
			labeled("until", Time(c.GetDueTime()))) + inParens(Enum(c.GetApproval().GetKind()), payload("action", e))
	case *stepkeepv1.Change_StepDue:
		return step(kind.StepDue.GetStepId(), "is due for its next attempt")
	case *stepkeepv1.Change_WaitWithdrawn:
		return step(kind.WaitWithdrawn.GetStepId(), "withdrew its wait")
	case *stepkeepv1.Change_SignalSent:
		c := kind.SignalSent
		return "signal " + quoted(c.GetSignal()) + " arrived" + inParens(payload("value", e), labeled("dedup ID", c.GetDedupId()))
	case *stepkeepv1.Change_ApprovalSettled:
		c := kind.ApprovalSettled
		decision := join(" ", "approval", c.GetApprovalId(), Enum(c.GetState()), labeled("by", c.GetDecidedBy()))
		return join(": ", decision+inParens(payload("answer", e)), c.GetReason())
	case *stepkeepv1.Change_ChildChanged:
		c := kind.ChildChanged
		state := "was reopened"
		if HasEnded(c.GetState()) {
			state = Enum(c.GetState())
		}
		return "child " + quoted(c.GetWorkflowId()) + " " + state + inParens(payload("result", e))
	case *stepkeepv1.Change_Spent:
		c := kind.Spent
		return step(c.GetStepId(), "spent "+Number(c.GetAmount())+" "+c.GetUnit())
	case *stepkeepv1.Change_BudgetSet:
		return "budget set to " + Number(kind.BudgetSet.GetLimit()) + " " + kind.BudgetSet.GetUnit()
	case *stepkeepv1.Change_ErrandQueued:
		return "errand queued: " + errand(kind.ErrandQueued)
	case *stepkeepv1.Change_ErrandTried:
		c := kind.ErrandTried
		if c.GetFailure() == "" {
			return fmt.Sprintf("errand %d done", c.GetErrandSequence())
		}
		return fmt.Sprintf("errand %d failed%s: %s", c.GetErrandSequence(),
			inParens(labeled("next try at", Time(c.GetRetryTime())), when(c.GetRetryTime() == nil, "given up")), c.GetFailure())
	}
	return ""
}

func errand(e *stepkeepv1.Errand) string {
	switch kind := e.GetKind().(type) {
	case *stepkeepv1.Errand_StartChild:
		return fmt.Sprintf("start the child of event %d", kind.StartChild)
	case *stepkeepv1.Errand_CancelChild:
		return "cancel child " + quoted(kind.CancelChild)
	case *stepkeepv1.Errand_TellParent:
		return "tell the parent"
	case *stepkeepv1.Errand_Notify:
		return fmt.Sprintf("tell the webhook of event %d", kind.Notify)
	}
	return "one that only a newer stepkeep knows"
}
