package operate

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// CaughtUp returns the command "stepkeep caught-up".
func CaughtUp(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "caught-up",
		Short: "Stop parking new workflows after a restore or a salvage",
		Long: `Stop parking new workflows after a restore or a salvage.

Such a journal has lost the workflows that began last. If a queue or a script
starts one of them again, it looks new, and would repeat its effects. So every
new workflow is parked. Run this command once nothing can start a lost workflow
again, or at once if nothing ran after the backup.

Workflows that are parked already stay so until you resume them.`,
		Example: `  stepkeep caught-up`,
		Args:    cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
			reply, err := r.Operator.MarkCaughtUp(ctx, &stepkeepv1.MarkCaughtUpRequest{})
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) {
				if reply.GetChanged() {
					t.Row("new workflows will run; those that are parked stay so until they are resumed")
				} else {
					t.Row("new workflows run already, so nothing was changed")
				}
			})
		}),
	}
}
