package memory

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func governCommand(c *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "govern NAMESPACE on|off",
		Short: "Say whether writes to a namespace need approval",
		Long: `Say whether writes to a namespace need approval. In a governed namespace a write
is staged as a diff, and takes effect only if it is approved while its key is
unchanged. Turning this off leaves staged writes staged.`,
		Example:           `  stepkeep memory govern policies on`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			if args[1] != "on" && args[1] != "off" {
				return cmdline.Usage(fmt.Errorf("write on or off, not %q", args[1]))
			}
			request := &stepkeepv1.GovernNamespaceRequest{Namespace: args[0], Governed: new(args[1] == "on"), RequestId: rand.Text()}
			reply, err := r.Memory.GovernNamespace(ctx, request)
			if err != nil {
				return err
			}
			return c.Print(reply, func(t *display.Table) {
				t.Row(fmt.Sprintf("namespace %q is %s", args[0], display.Governance(reply.GetNamespace().GetGoverned())))
			})
		}),
	}
}
