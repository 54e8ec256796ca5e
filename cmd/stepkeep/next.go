package main

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// suggest gives a command that can be pasted into a shell. The command's name
// may be followed by flags, which are taken as they are. The args are quoted.
func (c *cli) suggest(command string, args ...string) string {
	name, flags, _ := strings.Cut(command, " ")
	if c.addrTyped {
		flags += " --addr " + quote(c.addr)
	}
	var quoted []string
	for _, arg := range args {
		quoted = append(quoted, quote(arg))
	}
	words := []string{"stepkeep", name, strings.Join(quoted, " "), strings.TrimSpace(flags)}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		words = []string{"stepkeep", name, strings.TrimSpace(flags), "--", strings.Join(quoted, " ")}
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

// quote quotes a word for a shell. One that could not be shown as it is gets
// the $'...' form, so that it still means the same when it is pasted.
func quote(word string) string {
	if display.Escape(word) == word {
		return shell.Quote(word)
	}
	var b strings.Builder
	for _, char := range []byte(word) {
		if char < ' ' || char > '~' || char == '\'' || char == '\\' {
			fmt.Fprintf(&b, `\%03o`, char)
		} else {
			b.WriteByte(char)
		}
	}
	return "$'" + b.String() + "'"
}

// nextForWorkflow says what an operator can do about a workflow.
func (c *cli) nextForWorkflow(w *stepkeepv1.Workflow) []string {
	id := w.GetWorkflowId()
	switch w.GetState() {
	case stepkeepv1.WorkflowState_WORKFLOW_STATE_RUNNING:
		return []string{c.suggest("watch", id)}
	case stepkeepv1.WorkflowState_WORKFLOW_STATE_PARKED:
		return c.nextForParked(w)
	case stepkeepv1.WorkflowState_WORKFLOW_STATE_FAILED:
		return []string{"fix the cause, then: " + c.suggest("resume", id)}
	}
	var next []string
	switch {
	case hasEnded(w):
	case w.GetNoWorker() && w.GetExecutions() == 0:
		next = append(next, "start such a worker, then: "+c.suggest("watch", id))
	case w.GetNoWorker():
		next = append(next, "start such a worker or run its agent again, then: "+c.suggest("watch", id))
	case w.GetName() == "" && w.GetState() == stepkeepv1.WorkflowState_WORKFLOW_STATE_PENDING:
		next = append(next, "run its agent again, then: "+c.suggest("watch", id))
	case w.GetName() == "" && w.GetOwner() == "": // an owner need not describe itself
		next = append(next, "run its agent unless it is running, then: "+c.suggest("watch", id))
	default:
		next = append(next, c.suggest("watch", id))
	}
	if w.GetUncertainSteps() > 0 {
		next = append(next, "see what may have had its effect: "+c.suggest("steps --state uncertain", id))
	}
	return next
}

func (c *cli) nextForParked(w *stepkeepv1.Workflow) []string {
	id, park := w.GetWorkflowId(), w.GetPark()
	switch park.GetReason() {
	case stepkeepv1.ParkReason_PARK_REASON_BUDGET:
		var next []string
		for _, unit := range display.Units(w) {
			if most, ok := w.GetBudgets()[unit]; ok && w.GetSpent()[unit] >= most {
				next = append(next, "raise its budget: "+c.suggest("budget", id, unit, "LIMIT"))
			}
		}
		return next
	case stepkeepv1.ParkReason_PARK_REASON_UNCERTAIN:
		return append([]string{"get its idempotency key: " + c.suggest("steps", id, park.GetStepId())}, c.nextForUncertain(id, park.GetStepId())...)
	case stepkeepv1.ParkReason_PARK_REASON_MISMATCH:
		return []string{
			"see the record, and run code that matches it: " + c.suggest("steps", id, park.GetStepId()),
			"or replace the record: " + c.suggest("resolve --done JSON", id, park.GetStepId()),
		}
	case stepkeepv1.ParkReason_PARK_REASON_CRASH_LOOP:
		return []string{"see where it died: " + c.suggest("history", id), "fix the cause, then: " + c.suggest("resume", id)}
	}
	return []string{c.suggest("resume", id)}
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
func (c *cli) printChange(reply proto.Message, w *stepkeepv1.Workflow, steps ...*stepkeepv1.Step) error {
	return c.print(reply, func(t *display.Table) {
		for _, s := range steps {
			t.Row(sentence("step", s.GetStepId(), display.Enum(s.GetState())))
		}
		c.fillChange(t, w)
	})
}

func (c *cli) fillChange(t *display.Table, w *stepkeepv1.Workflow) {
	t.Row(stateSentence(w))
	for _, next := range c.nextForWorkflow(w) {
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
	if state == "completed" || state == "succeeded" || state == "failed" {
		verb = "has"
	}
	return fmt.Sprintf("%s %q %s %s", noun, id, verb, state)
}
