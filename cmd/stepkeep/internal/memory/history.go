package memory

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func historyCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:               "history NAMESPACE KEY",
		SuggestFor:        []string{"log", "versions"},
		Short:             "List a key's versions, newest first",
		Example:           `  stepkeep memory history users ada`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			all := &stepkeepv1.ListMemoryVersionsResponse{}
			err := remote.EachPage(func(token string) (string, error) {
				page, err := r.Memory.ListMemoryVersions(ctx, &stepkeepv1.ListMemoryVersionsRequest{
					Namespace: args[0],
					Key:       args[1],
					PageSize:  remote.MaxPageSize,
					PageToken: token,
				})
				all.Memories = append(all.Memories, page.GetMemories()...)
				return page.GetNextPageToken(), err
			})
			if err != nil {
				return err
			}
			return c.Print(all, func(t *display.Table) { display.FillMemories(t, all.GetMemories()) })
		}),
	}
}
