package main

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// suggest gives a command that can be pasted into a shell. The command's name
// may be followed by flags, which are taken as they are. The args are quoted.
func (c *cli) suggest(command string, args ...string) string {
	if c.addrTyped {
		command += " --addr " + shell.Quote(c.addr)
	}
	return shell.Command(append([]string{command}, args...)...)
}

func (r *remote) ledger(ctx context.Context, id string) (*stepkeepv1.GetLedgerResponse, error) {
	return r.operator.GetLedger(ctx, &stepkeepv1.GetLedgerRequest{WorkflowId: id})
}

// nextInLedger gives the ledger's next command, or "" if nothing is left to do.
func (c *cli) nextInLedger(l *stepkeepv1.GetLedgerResponse) string {
	w, next := l.GetWorkflow(), l.GetNextCommand()
	if next == "" || l.GetDecision() == stepkeepv1.ResumeDecision_RESUME_DECISION_DONE {
		return ""
	}
	if next == shell.Command("watch", w.GetWorkflowId()) {
		return runnerNeeded(w) + c.suggest("watch", w.GetWorkflowId())
	} else if c.addrTyped {
		return strings.Replace(next, " ", " --addr "+shell.Quote(c.addr)+" ", 1)
	}
	return next
}

// runnerNeeded says what must be started before there is anything to watch.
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

// nextAfterChange says what stands in a workflow's way, and what to do next. The
// change is made by now, so a ledger that cannot be read only leaves that out.
func (c *cli) nextAfterChange(ctx context.Context, r *remote, w *stepkeepv1.Workflow) []string {
	l, _ := r.ledger(ctx, w.GetWorkflowId())
	next := c.nextInLedger(l)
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

func (c *cli) nextForUncertain(id, step string) []string {
	return []string{
		"if it happened: " + c.suggest("resolve --done JSON", id, step),
		"if it did not:  " + c.suggest("resolve --retry", id, step),
	}
}

// nextForWaits gives the commands that end the waits of the first few steps.
func (c *cli) nextForWaits(id string, steps ...*stepkeepv1.Step) (next []string) {
	for _, s := range steps[:min(len(steps), maxOpenSteps)] {
		switch {
		case s.GetState() != stepkeepv1.StepState_STEP_STATE_WAITING:
		case s.GetSignal() != "":
			next = append(next, "send its signal: "+c.suggest("signal", id, s.GetSignal(), "JSON"))
		case s.GetChildWorkflowId() != "":
			next = append(next, "see its child: "+c.suggest("status", s.GetChildWorkflowId()))
		case s.GetApprovalId() != "":
			next = append(next, fmt.Sprintf("see what step %q asks: %s", s.GetStepId(), c.suggest("approvals", s.GetApprovalId())))
			next = append(next, c.nextForApproval(s.GetApprovalId(), s.GetKind() == stepkeepv1.StepKind_STEP_KIND_QUESTION)...)
		}
	}
	return next
}

func (c *cli) nextForApproval(id string, isQuestion bool) []string {
	yes := "to say yes: " + c.suggest("approve", id)
	if isQuestion {
		yes = "to answer:  " + c.suggest("approve --answer JSON", id)
	}
	return []string{yes, "to say no:  " + c.suggest("deny", id)}
}

// printChange reports a command that changed a workflow and some of its steps.
func (c *cli) printChange(ctx context.Context, r *remote, reply proto.Message, w *stepkeepv1.Workflow, steps ...*stepkeepv1.Step) error {
	return c.print(reply, func(t *display.Table) {
		for _, s := range steps {
			t.Row(sentence("step", s.GetStepId(), display.Enum(s.GetState())))
		}
		c.fillChange(ctx, r, t, w)
	})
}

func (c *cli) fillChange(ctx context.Context, r *remote, t *display.Table, w *stepkeepv1.Workflow) {
	t.Row(stateSentence(w))
	for _, next := range c.nextAfterChange(ctx, r, w) {
		t.Row("  " + next)
	}
}

func stateSentence(w *stepkeepv1.Workflow) string {
	if w.GetNoWorker() {
		return sentence("workflow", w.GetWorkflowId(), display.Enum(w.GetState())) + ", and " + display.NoWorker(w)
	}
	return sentence("workflow", w.GetWorkflowId(), display.State(w))
}

func sentence(noun, id, state string) string {
	verb := "is"
	if first, _, _ := strings.Cut(state, " "); first == "completed" || first == "succeeded" || first == "failed" {
		verb = "has"
	}
	return fmt.Sprintf("%s %q %s %s", noun, id, verb, state)
}
