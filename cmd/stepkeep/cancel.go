package main

import (
	"context"

	"github.com/spf13/cobra"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) cancelCommand() *cobra.Command {
	var reason textFlag
	cmd := &cobra.Command{
		Use:        "cancel ID",
		SuggestFor: []string{"stop", "kill"},
		Short:      "End a workflow for good",
		Long: `End a workflow for good, and tell its running steps to stop. No effect is undone,
and it cannot be resumed. To stop one for a while, use "stepkeep pause".`,
		Example:           `  stepkeep cancel order-7 --reason 'the customer withdrew'`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			seen, err := r.see(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.operator.CancelWorkflow(ctx, &stepkeepv1.CancelWorkflowRequest{WorkflowId: args[0], Reason: string(reason), Seen: seen})
			if err != nil {
				return err
			}
			return c.printChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
	cmd.Flags().Var(&reason, "reason", "`TEXT` that becomes the workflow's error")
	return cmd
}
