package main

import (
	"context"

	"github.com/spf13/cobra"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) pauseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pause ID",
		Short: "Park a workflow at its next step",
		Long: `Park a workflow at its next step, or at once if nobody is executing it.
Steps that are running finish and are recorded. "stepkeep resume" undoes it.`,
		Example:           `  stepkeep pause order-7`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			seen, err := r.see(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.operator.PauseWorkflow(ctx, &stepkeepv1.PauseWorkflowRequest{WorkflowId: args[0], Seen: seen})
			if err != nil {
				return err
			}
			return c.printChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
}
