package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) signalCommand() *cobra.Command {
	request := &stepkeepv1.SignalWorkflowRequest{}
	var value document
	cmd := &cobra.Command{
		Use:        "signal ID NAME [JSON]",
		SuggestFor: []string{"send"},
		Short:      "Send a workflow a signal",
		Long: `Send a workflow a signal, whose value is JSON, or null if there is none.
Signals of one name queue in order until a step takes them.`,
		Example: `  stepkeep signal order-7 shipped '{"parcel": "P-19"}'
  stepkeep signal order-7 paid --file payment.json --dedup-id evt_123`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			id, name := args[0], args[1]
			request.WorkflowId, request.Signal = id, name
			data, err := value.read(args[2:]...)
			if err != nil {
				return err
			}
			// A mistyped ID must not leave a large value stored under that ID.
			before, err := r.operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
			if err != nil {
				return err
			}
			request.Value, err = r.optionalJSON(ctx, id, data)
			if err != nil {
				return err
			}
			// Without an ID, a resend to the next sidecar would be a second signal.
			unnamed := r.failsOver && request.GetDedupId() == ""
			if unnamed {
				request.DedupId = rand.Text()
			}
			reply, err := r.agent.SignalWorkflow(ctx, request)
			if err != nil {
				return err
			}
			reply.Duplicate = reply.GetDuplicate() && !unnamed
			return c.print(reply, func(t *display.Table) {
				if reply.GetDuplicate() {
					t.Row(fmt.Sprintf("workflow %q has had a signal %q with this --dedup-id, so this one was dropped", id, name))
					return
				}
				t.Row(fmt.Sprintf("sent signal %q to workflow %q", name, id))
				if awaited := awaitedSignals(before); len(awaited) > 0 && !slices.Contains(awaited, name) {
					t.Row(fmt.Sprintf("  it is queued: the workflow was waiting for %q", awaited))
				}
			})
		}),
	}
	value.fileFlag(cmd, "file", "its value is the JSON in `FILE`")
	filledFlag(cmd, &request.DedupId, "dedup-id", "drop any later signal of this name with the same `KEY`")
	return cmd
}

func awaitedSignals(reply *stepkeepv1.GetWorkflowResponse) (names []string) {
	for _, s := range reply.GetOpenSteps() {
		if s.GetSignal() != "" && !slices.Contains(names, s.GetSignal()) {
			names = append(names, s.GetSignal())
		}
	}
	return names
}
