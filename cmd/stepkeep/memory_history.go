package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) memoryHistoryCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "history NAMESPACE KEY",
		SuggestFor:        []string{"log", "versions"},
		Short:             "List a key's versions, newest first",
		Example:           `  stepkeep memory history users ada`,
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			all := &stepkeepv1.ListMemoryVersionsResponse{}
			err := eachPage(func(token string) (string, error) {
				page, err := r.memory.ListMemoryVersions(ctx, &stepkeepv1.ListMemoryVersionsRequest{Namespace: args[0], Key: args[1], PageSize: maxPageSize, PageToken: token})
				all.Memories = append(all.Memories, page.GetMemories()...)
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return c.print(all, func(t *display.Table) { display.FillMemories(t, all.GetMemories()) })
		}),
	}
}
