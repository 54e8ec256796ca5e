package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) checkpointListCommand() *cobra.Command {
	request := &stepkeepv1.ListCheckpointsRequest{}
	cmd := &cobra.Command{
		Use:               "list ID",
		SuggestFor:        []string{"ls"},
		Short:             "List a workflow's checkpoints, newest first",
		Example:           `  stepkeep checkpoint list job-1 --all`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			request.WorkflowId = args[0]
			all := &stepkeepv1.ListCheckpointsResponse{}
			err := r.eachCheckpoint(ctx, request, func(checkpoint *stepkeepv1.Checkpoint) bool {
				all.Checkpoints = append(all.Checkpoints, checkpoint)
				return true
			})
			if err != nil {
				return err
			}
			return c.print(all, func(t *display.Table) { display.FillCheckpoints(t, all.GetCheckpoints()) })
		}),
	}
	cmd.Flags().BoolVar(&request.IncludeSetAside, "all", false, "also those that a rewind has set aside")
	return cmd
}

// eachCheckpoint visits checkpoints, newest first, until visit returns false.
func (r *remote) eachCheckpoint(ctx context.Context, request *stepkeepv1.ListCheckpointsRequest, visit func(*stepkeepv1.Checkpoint) bool) error {
	return eachPage(func(token string) (string, error) {
		request.PageSize, request.PageToken = maxPageSize, token
		page, err := r.operator.ListCheckpoints(ctx, request)
		for _, checkpoint := range page.GetCheckpoints() {
			if !visit(checkpoint) {
				return "", nil
			}
		}
		return page.GetNextPageToken(), err
	})
}
