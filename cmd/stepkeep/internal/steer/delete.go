package steer

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Delete returns the command "stepkeep delete".
func Delete(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:        "delete ID",
		SuggestFor: []string{"rm", "remove"},
		Short:      "Remove an ended workflow with its steps and history",
		Long: `Remove an ended workflow with its steps, values and history.

An agent that executes the same ID afterwards starts a new workflow, with new
idempotency keys, and runs every step again.`,
		Example:           `  stepkeep delete order-7`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			seen, err := r.ReadSeen(ctx, args[0])
			if err != nil {
				return err
			}
			reply, err := r.Operator.DeleteWorkflow(ctx, &stepkeepv1.DeleteWorkflowRequest{WorkflowId: args[0], Seen: seen})
			if remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
				// The workflow existed a moment ago, so this is a resend of a call that has deleted it.
				reply = &stepkeepv1.DeleteWorkflowResponse{}
			} else if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) { t.Row(fmt.Sprintf("workflow %q is deleted", args[0])) })
		}),
	}
}
