package steer

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Pause returns the command "stepkeep pause".
func Pause(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "pause ID",
		Short: "Park a workflow at its next step",
		Long: `Park a workflow at its next step, or at once if nobody is executing it.
Steps that are running finish and are recorded. "stepkeep resume" undoes it.`,
		Example:           `  stepkeep pause order-7`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.Operator.PauseWorkflow(ctx, &stepkeepv1.PauseWorkflowRequest{WorkflowId: args[0], Seen: seen})
			if err != nil {
				return err
			}
			return c.PrintChange(ctx, r, reply, reply.GetWorkflow())
		}),
	}
}
