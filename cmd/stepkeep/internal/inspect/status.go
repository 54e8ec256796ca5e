package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// ledgerCheckpoints is how many of the newest checkpoints a ledger has.
const ledgerCheckpoints = 20

// Status returns the command "stepkeep status".
func Status(c *cli.Env) *cobra.Command {
	var input, result bool
	cmd := &cobra.Command{
		Use:        "status ID",
		SuggestFor: []string{"get", "show", "describe"},
		Short:      "Show where a workflow stands, and what to do next",
		Example: `  stepkeep status order-7
  stepkeep status order-7 --result > result.json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			reply, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
			switch {
			case err != nil:
				return err
			case input && reply.GetInput() == nil:
				return fmt.Errorf("workflow %q has no input", id)
			case input:
				return c.PrintValue(ctx, r, id, reply.GetInput())
			case result && reply.GetResult() == nil:
				return fmt.Errorf("workflow %q is %s and has no result; see: %s",
					id, display.State(reply.GetWorkflow()), c.Suggest("status", id))
			case result:
				return c.PrintValue(ctx, r, id, reply.GetResult())
			}
			// The undamaged parts of a damaged workflow are still worth showing.
			ledger, err := r.Ledger(ctx, id)
			if remote.IsRefusal(err, stepkeepv1.Reason_REASON_DAMAGED) {
				c.Warn("the ledger cannot be read: %v", r.Explain(err))
			} else if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) {
				fillStatus(c, t, reply, ledger)
				fillLedger(c, t, reply, ledger)
			}, display.Member{Name: "ledger", Value: ledger})
		}),
	}
	cmd.Flags().BoolVar(&input, "input", false, "write only its whole input")
	cmd.Flags().BoolVar(&result, "result", false, "write only its whole result")
	cmd.MarkFlagsMutuallyExclusive("input", "result")
	return cmd
}

func fillStatus(c *cli.Env, t *display.Table, reply *stepkeepv1.GetWorkflowResponse, l *stepkeepv1.GetLedgerResponse) {
	w := reply.GetWorkflow()
	id := w.GetWorkflowId()
	t.Field("Workflow", id)
	t.Field("Name", w.GetName())
	t.Field("Objective", l.GetObjective())
	t.Field("Version", w.GetVersion())
	if w.GetStartedVersion() != w.GetVersion() {
		t.Field("Started as", w.GetStartedVersion())
	}
	t.Field("Parent", w.GetParentWorkflowId())
	t.Field("Fork of", w.GetForkedFrom())
	t.Field("Labels", display.Labels(w.GetLabels()))
	t.Field("State", display.State(w))
	t.Field("Why", w.GetPark().GetMessage(), display.NoWorker(w))
	if w.GetBehind() {
		behind := []string{"its history is from a backup, an export or a salvage and may lack what it did next, " +
			"so each guarded step is first taken as uncertain"}
		if w.GetState() != stepkeepv1.WorkflowState_WORKFLOW_STATE_CANCELED {
			behind = append(behind, "once it is past all that it had done: "+c.Suggest("resume --caught-up", id))
		}
		t.Field("Behind", behind...)
	}
	t.Field("Starts", display.Time(w.GetStartTime()))
	t.Field("Progress", display.Progress(w.GetProgress()))
	t.Field("Owner", w.GetOwner())
	t.Field("Created", display.Time(w.GetCreateTime()))
	t.Field("Updated", display.Time(w.GetUpdateTime()))
	t.Field("Executions", fmt.Sprintf("%d (%d crashed)", w.GetExecutions(), w.GetCrashes()))
	t.Field("Steps", fmt.Sprintf("%d (%d recorded, %d uncertain)", w.GetSteps(), w.GetRecordedSteps(), w.GetUncertainSteps()))
	t.Field("Spent", display.Spending(w)...)
	t.Field("Replay saved", display.Saved(l))
	if n := w.GetGeneration(); n > 0 {
		t.Field("Rewound", display.Count(n, "time"))
	}
	if n := w.GetQueuedSignals(); n > 0 {
		t.Field("Queued", display.Count(n, "signal"))
	}

	var open []string
	for _, s := range reply.GetOpenSteps() {
		if s.GetState() == stepkeepv1.StepState_STEP_STATE_UNCERTAIN && l != nil {
			continue // fillLedger lists it.
		}
		if wait := display.Wait(s); wait != "" {
			open = append(open, fmt.Sprintf("%s (waiting %s)", s.GetStepId(), wait))
			continue
		}
		open = append(open, fmt.Sprintf("%s (%s, attempt %d)", s.GetStepId(), display.Enum(s.GetState()), s.GetAttempt()))
	}
	t.Field("Open steps", firstFew(open, c.Suggest("steps", id))...)

	cli.ValueField(t, "Input", reply.GetInput(), c.Suggest("status --input", id))
	cli.ValueField(t, "Result", reply.GetResult(), c.Suggest("status --result", id))
	t.Field("Error", display.Error(reply.GetError()))
}

// fillLedger adds what can be trusted, what is in doubt and what to do next.
func fillLedger(c *cli.Env, t *display.Table, reply *stepkeepv1.GetWorkflowResponse, l *stepkeepv1.GetLedgerResponse) {
	w := reply.GetWorkflow()
	id := w.GetWorkflowId()
	checkpoints := l.GetCheckpoints()
	if len(checkpoints) > 0 {
		t.Break()
		display.FillCheckpoints(t, checkpoints)
		if len(checkpoints) >= ledgerCheckpoints {
			t.Row("all of them: " + c.Suggest("checkpoint list", id))
		}
		t.Break()
		trusted := "none"
		if l.GetTrusted() != nil {
			trusted = "checkpoint " + display.Checkpoint(l.GetTrusted())
		}
		t.Field("Trusted", trusted)
	}
	if l.GetRestore() != nil {
		t.Field("Pending", display.Restore(l.GetRestore()))
	}
	var uncertain, approvals, extra []string
	for _, s := range l.GetUncertainSteps() {
		uncertain = append(uncertain, s.GetStepId())
	}
	for _, a := range l.GetOpenApprovals() {
		approvals = append(approvals, fmt.Sprintf("%s (%s, step %q)", a.GetApprovalId(), display.Enum(a.GetKind()), a.GetStepId()))
	}
	t.Field("Uncertain", firstFew(uncertain, c.Suggest("steps --state uncertain", id))...)
	for _, e := range l.GetExtraEffects() {
		extra = append(extra, fmt.Sprintf("%s (attempt %d, key %s)", e.GetStepId(), e.GetAttempt(), e.GetIdempotencyKey()))
	}
	t.Field("Extra effects", firstFew(extra, c.Suggest("history", id))...)
	if n := w.GetKeptEffects(); n > 0 {
		t.Field("Kept", fmt.Sprintf("%s that no step has met yet; see: %s",
			display.Count(n, "effect"), c.Suggest("rewind --dry-run", id, fmt.Sprint(w.GetCheckpoint()))))
	}
	t.Field("Approvals", firstFew(approvals, c.Suggest("approvals --workflow "+shell.Quote(id)))...)

	decision := display.Enum(l.GetDecision())
	if reason := l.GetReason(); reason != w.GetPark().GetMessage() && reason != "" {
		decision += ": " + reason
	}
	t.Field("Decision", decision)
	next := c.NextForWaits(id, reply.GetOpenSteps()...)
	command := c.NextInLedger(l)
	alreadyShown := slices.ContainsFunc(next, func(line string) bool { return strings.HasSuffix(line, command) })
	if !alreadyShown {
		next = append(next, command)
	}
	if len(uncertain) > 0 && !display.HasEnded(w.GetState()) {
		next = append(next, c.NextForUncertain(id, l.GetUncertainSteps()[0])...)
	}
	if len(extra) > 0 {
		next = append(next, "once it is put right: "+c.Suggest("resolve --acknowledge", id, l.GetExtraEffects()[0].GetStepId()))
	}
	t.Field("Next", next...)
}

// firstFew cuts a long list short, and then ends it with the command that shows all of it.
func firstFew(lines []string, command string) []string {
	if len(lines) <= cli.MaxOpenSteps {
		return lines
	}
	return append(lines[:cli.MaxOpenSteps], "and more: "+command)
}
