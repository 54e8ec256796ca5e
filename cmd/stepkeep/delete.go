package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) deleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "delete ID",
		SuggestFor: []string{"rm", "remove"},
		Short:      "Remove an ended workflow with its steps and history",
		Long: `Remove an ended workflow with its steps, values and history.

An agent that executes the same ID afterwards starts a new workflow, with new
idempotency keys, and runs every step again.`,
		Example:           `  stepkeep delete order-7`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			seen, err := r.see(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.operator.DeleteWorkflow(ctx, &stepkeepv1.DeleteWorkflowRequest{WorkflowId: args[0], Seen: seen})
			if isRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) { // it was just seen, so a first copy has deleted it
				reply = &stepkeepv1.DeleteWorkflowResponse{}
			} else if err != nil {
				return err
			}
			return c.print(reply, func(t *display.Table) { t.Row(fmt.Sprintf("workflow %q is deleted", args[0])) })
		}),
	}
}
