package inspect

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// History returns the command "stepkeep history".
func History(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:        "history ID",
		SuggestFor: []string{"events", "log", "logs"},
		Short:      "Show a workflow's events, oldest first",
		Long: `Show a workflow's events, oldest first: the sequence number, the time, who
caused it and what happened.`,
		Example:           `  stepkeep history order-7`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			all := &stepkeepv1.ListEventsResponse{}
			err := remote.EachPage(func(token string) (string, error) {
				request := &stepkeepv1.ListEventsRequest{WorkflowId: args[0], PageSize: remote.MaxPageSize, PageToken: token}
				page, err := r.Operator.ListEvents(ctx, request)
				for _, e := range page.GetEvents() {
					if c.JSON {
						all.Events = append(all.Events, e)
					} else {
						display.Event(c.Stdout, e)
					}
				}
				return page.GetNextPageToken(), err
			})
			if err != nil || !c.JSON {
				return err
			}
			return display.JSON(c.Stdout, all)
		}),
	}
}
