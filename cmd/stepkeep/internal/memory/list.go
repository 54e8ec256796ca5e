package memory

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
)

func listCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:        "list [NAMESPACE [PREFIX]]",
		SuggestFor: []string{"ls", "namespaces", "keys"},
		Short:      "List the namespaces, or the keys of one",
		Example: `  stepkeep memory list
  stepkeep memory list users team/`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			if len(args) > 0 {
				all, err := r.ListMemory(ctx, args[0], cmdline.OptionalArg(args, 1))
				if err != nil {
					return err
				}
				return c.Print(all, func(t *display.Table) { display.FillMemories(t, all.GetMemories()) })
			}
			all, err := r.ListNamespaces(ctx)
			if err != nil {
				return err
			}
			return c.Print(all, func(t *display.Table) {
				t.Row("NAMESPACE", "KEYS", "GOVERNED")
				for _, n := range all.GetNamespaces() {
					t.Row(n.GetName(), fmt.Sprint(n.GetKeys()), display.YesNo(n.GetGoverned()))
				}
			})
		}),
	}
}
