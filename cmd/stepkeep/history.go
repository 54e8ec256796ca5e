package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:        "history ID",
		SuggestFor: []string{"events", "log", "logs"},
		Short:      "Show a workflow's events, oldest first",
		Long: `Show a workflow's events, oldest first: the sequence number, the time, who
caused it and what happened.`,
		Example:           `  stepkeep history order-7`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			all := &stepkeepv1.ListEventsResponse{}
			err := eachPage(func(token string) (string, error) {
				page, err := r.operator.ListEvents(ctx, &stepkeepv1.ListEventsRequest{WorkflowId: args[0], PageSize: maxPageSize, PageToken: token})
				for _, e := range page.GetEvents() {
					if c.json {
						all.Events = append(all.Events, e)
					} else {
						display.Event(c.stdout, e)
					}
				}
				return page.GetNextPageToken(), err
			})
			if err != nil || !c.json {
				return err
			}
			return display.JSON(c.stdout, all)
		}),
	}
}
