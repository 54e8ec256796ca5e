package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// maxOpenSteps is how many running, waiting or uncertain steps status names.
const maxOpenSteps = 10

func (c *cli) statusCommand() *cobra.Command {
	var input, result bool
	cmd := &cobra.Command{
		Use:        "status ID",
		SuggestFor: []string{"get", "show", "describe"},
		Short:      "Show where a workflow stands, and what to do next",
		Example: `  stepkeep status order-7
  stepkeep status order-7 --result > result.json`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			id := args[0]
			reply, err := r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
			switch {
			case err != nil:
				return err
			case input && reply.GetInput() == nil:
				return fmt.Errorf("workflow %q has no input", id)
			case input:
				return c.printValue(ctx, r, id, reply.GetInput())
			case result && reply.GetResult() == nil:
				return fmt.Errorf("workflow %q is %s and has no result; see: %s", id, display.State(reply.GetWorkflow()), c.suggest("status", id))
			case result:
				return c.printValue(ctx, r, id, reply.GetResult())
			}
			return c.print(reply, func(t *display.Table) { c.fillStatus(t, reply) })
		}),
	}
	cmd.Flags().BoolVar(&input, "input", false, "write only its whole input")
	cmd.Flags().BoolVar(&result, "result", false, "write only its whole result")
	cmd.MarkFlagsMutuallyExclusive("input", "result")
	return cmd
}

func (c *cli) fillStatus(t *display.Table, reply *stepkeepv1.GetWorkflowResponse) {
	w := reply.GetWorkflow()
	id := w.GetWorkflowId()
	t.Field("Workflow", id)
	t.Field("Name", w.GetName())
	t.Field("Version", w.GetVersion())
	if w.GetStartedVersion() != w.GetVersion() {
		t.Field("Started as", w.GetStartedVersion())
	}
	t.Field("Parent", w.GetParentWorkflowId())
	t.Field("Labels", display.Labels(w.GetLabels()))
	t.Field("State", display.State(w))
	t.Field("Why", w.GetPark().GetMessage(), display.NoWorker(w))
	t.Field("Starts", display.Time(w.GetStartTime()))
	t.Field("Progress", display.Progress(w.GetProgress()))
	t.Field("Owner", w.GetOwner())
	t.Field("Created", display.Time(w.GetCreateTime()))
	t.Field("Updated", display.Time(w.GetUpdateTime()))
	t.Field("Executions", fmt.Sprintf("%d (%d crashed)", w.GetExecutions(), w.GetCrashes()))
	t.Field("Steps", fmt.Sprintf("%d (%d recorded, %d uncertain)", w.GetSteps(), w.GetRecordedSteps(), w.GetUncertainSteps()))
	t.Field("Spent", display.Spending(w)...)
	if n := w.GetQueuedSignals(); n > 0 {
		t.Field("Queued", display.Count(n, "signal"))
	}

	var open []string
	for _, s := range reply.GetOpenSteps() {
		if len(open) == maxOpenSteps {
			open = append(open, "and more: "+c.suggest("steps", id))
			break
		}
		if wait := display.Wait(s); wait != "" {
			open = append(open, fmt.Sprintf("%s (waiting %s)", s.GetStepId(), wait))
			continue
		}
		open = append(open, fmt.Sprintf("%s (%s, attempt %d)", s.GetStepId(), display.Enum(s.GetState()), s.GetAttempt()))
	}
	t.Field("Open steps", open...)

	valueField(t, "Input", reply.GetInput(), c.suggest("status --input", id))
	valueField(t, "Result", reply.GetResult(), c.suggest("status --result", id))
	t.Field("Error", display.Error(reply.GetError()))
	t.Field("Next", append(c.nextForWaits(id, reply.GetOpenSteps()...), c.nextForWorkflow(w)...)...)
}
