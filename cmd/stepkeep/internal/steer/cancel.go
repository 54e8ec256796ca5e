package steer

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Cancel returns the command "stepkeep cancel".
func Cancel(c *cli.Env) *cobra.Command {
	var reason cmdline.TextFlag
	cmd := &cobra.Command{
		Use:        "cancel ID",
		SuggestFor: []string{"stop", "kill"},
		Short:      "End a workflow for good",
		Long: `End a workflow for good, and tell its running steps to stop. No effect is undone,
and it cannot be resumed. To stop one for a while, use "stepkeep pause".`,
		Example:           `  stepkeep cancel order-7 --reason 'the customer withdrew'`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.Operator.CancelWorkflow(ctx, &stepkeepv1.CancelWorkflowRequest{
				WorkflowId: args[0],
				Reason:     string(reason),
				Seen:       seen,
			})
			if err != nil {
				return err
			}
			return c.PrintChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
	cmd.Flags().Var(&reason, "reason", "`TEXT` that becomes the workflow's error")
	return cmd
}
