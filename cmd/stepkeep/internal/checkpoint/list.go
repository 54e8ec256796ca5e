package checkpoint

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func listCommand(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.ListCheckpointsRequest{}
	cmd := &cobra.Command{
		Use:               "list ID",
		SuggestFor:        []string{"ls"},
		Short:             "List a workflow's checkpoints, newest first",
		Example:           `  stepkeep checkpoint list job-1 --all`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request.WorkflowId = args[0]
			all := &stepkeepv1.ListCheckpointsResponse{}
			err := r.EachCheckpoint(ctx, request, func(checkpoint *stepkeepv1.Checkpoint) bool {
				all.Checkpoints = append(all.Checkpoints, checkpoint)
				return true
			})
			if err != nil {
				return err
			}
			return c.Print(all, func(t *display.Table) { display.FillCheckpoints(t, all.GetCheckpoints()) })
		}),
	}
	cmd.Flags().BoolVar(&request.IncludeSetAside, "all", false, "also those that a rewind has set aside")
	return cmd
}
