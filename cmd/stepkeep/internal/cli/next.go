package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// Suggest returns a command line that can be pasted into a shell. The command may include
// flags, which are taken as they are. The args are quoted.
func (c *Env) Suggest(command string, args ...string) string {
	if c.AddrTyped {
		command += " --addr " + shell.Quote(c.Addr)
	}
	return shell.Command(append([]string{command}, args...)...)
}

// NextInLedger returns the command that the ledger advises, or "" if nothing is left to do.
func (c *Env) NextInLedger(l *stepkeepv1.GetLedgerResponse) string {
	w := l.GetWorkflow()
	next := l.GetNextCommand()
	if next == "" || l.GetDecision() == stepkeepv1.ResumeDecision_RESUME_DECISION_DONE {
		return ""
	}
	if next == shell.Command("watch", w.GetWorkflowId()) {
		return runnerNeeded(w) + c.Suggest("watch", w.GetWorkflowId())
	}
	if c.AddrTyped {
		return strings.Replace(next, " ", " --addr "+shell.Quote(c.Addr)+" ", 1)
	}
	return next
}

// runnerNeeded says which worker or agent the user must start before there is anything to watch.
func runnerNeeded(w *stepkeepv1.Workflow) string {
	switch {
	case w.GetNoWorker() && w.GetExecutions() == 0:
		return "start such a worker, then: "
	case w.GetNoWorker():
		return "start such a worker or run its agent again, then: "
	case w.GetName() != "" || w.GetOwner() != "":
		return ""
	case w.GetState() == stepkeepv1.WorkflowState_WORKFLOW_STATE_PENDING && w.GetExecutions() > 0:
		return "run its agent again, then: "
	}
	return "run its agent unless it is running, then: "
}

// NextAfterChange returns lines that say what blocks a workflow and what to do next. The change
// has already been made, so it returns no lines and no error if the ledger cannot be read.
func (c *Env) NextAfterChange(ctx context.Context, r *remote.Sidecar, w *stepkeepv1.Workflow) []string {
	l, _ := r.Ledger(ctx, w.GetWorkflowId())
	next := c.NextInLedger(l)
	switch {
	case next == "":
		return nil
	case l.GetDecision() == stepkeepv1.ResumeDecision_RESUME_DECISION_RESUME:
		return []string{next}
	case strings.HasSuffix(l.GetReason(), next):
		return []string{l.GetReason()}
	}
	return []string{l.GetReason(), next}
}

// NextForUncertain returns the two commands that resolve an uncertain step. Until the attempt's
// timeout has passed, the destination's "no" proves nothing, so a warning comes first.
func (c *Env) NextForUncertain(id string, step *stepkeepv1.Step) (next []string) {
	if due := step.GetDueTime(); due != nil && due.AsTime().After(time.Now()) {
		next = append(next, "wait until "+display.Time(due)+", since its request may still arrive; "+
			"a reconcile function, if it has one, is asked then")
	}
	return append(next,
		"if it happened: "+c.Suggest("resolve --done JSON", id, step.GetStepId()),
		"if it did not:  "+c.Suggest("resolve --retry", id, step.GetStepId()),
	)
}

// NextForWaits returns the commands that end the waits of the first [MaxOpenSteps] steps.
func (c *Env) NextForWaits(id string, steps ...*stepkeepv1.Step) (next []string) {
	for _, s := range steps[:min(len(steps), MaxOpenSteps)] {
		switch {
		case s.GetState() != stepkeepv1.StepState_STEP_STATE_WAITING:
		case s.GetSignal() != "":
			next = append(next, "send its signal: "+c.Suggest("signal", id, s.GetSignal(), "JSON"))
		case s.GetChildWorkflowId() != "":
			next = append(next, "see its child: "+c.Suggest("status", s.GetChildWorkflowId()))
		case s.GetApprovalId() != "":
			next = append(next, fmt.Sprintf("see what step %q asks: %s", s.GetStepId(), c.Suggest("approvals", s.GetApprovalId())))
			next = append(next, c.NextForApproval(s.GetApprovalId(), s.GetKind() == stepkeepv1.StepKind_STEP_KIND_QUESTION)...)
		}
	}
	return next
}

// NextForApproval returns the commands that approve and deny an approval.
func (c *Env) NextForApproval(id string, isQuestion bool) []string {
	yes := "to say yes: " + c.Suggest("approve", id)
	if isQuestion {
		yes = "to answer:  " + c.Suggest("approve --answer JSON", id)
	}
	return []string{yes, "to say no:  " + c.Suggest("deny", id)}
}

// PrintChange reports a command that changed a workflow and some of its steps.
func (c *Env) PrintChange(
	ctx context.Context, r *remote.Sidecar, reply proto.Message, w *stepkeepv1.Workflow, steps ...*stepkeepv1.Step,
) error {
	return c.Print(reply, func(t *display.Table) {
		for _, s := range steps {
			t.Row(Sentence("step", s.GetStepId(), display.Enum(s.GetState())))
		}
		c.FillChange(ctx, r, t, w)
	})
}

// FillChange adds the state of a workflow that a command has changed, and what to do next.
func (c *Env) FillChange(ctx context.Context, r *remote.Sidecar, t *display.Table, w *stepkeepv1.Workflow) {
	t.Row(StateSentence(w))
	for _, next := range c.NextAfterChange(ctx, r, w) {
		t.Row("  " + next)
	}
}

// StateSentence says a workflow's state, and which worker it lacks, if any.
func StateSentence(w *stepkeepv1.Workflow) string {
	if w.GetNoWorker() {
		return Sentence("workflow", w.GetWorkflowId(), display.Enum(w.GetState())) + ", and " + display.NoWorker(w)
	}
	return Sentence("workflow", w.GetWorkflowId(), display.State(w))
}

// Sentence returns, for example, `step "charge" is ready` or `workflow "w" has failed`.
func Sentence(noun, id, state string) string {
	verb := "is"
	if first, _, _ := strings.Cut(state, " "); first == "completed" || first == "succeeded" || first == "failed" {
		verb = "has"
	}
	return fmt.Sprintf("%s %q %s %s", noun, id, verb, state)
}

// MaxOpenSteps is how many steps or approvals one list in a summary names.
const MaxOpenSteps = 10
