package memory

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

func getCommand(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.GetMemoryRequest{}
	cmd := &cobra.Command{
		Use:   "get NAMESPACE KEY",
		Short: "Write a key's value",
		Long:  `Write a key's value, or with --json its version too. The exit status is 3 if it has no value.`,
		Example: `  stepkeep memory get users ada
  stepkeep memory get users ada --version 2`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request.Namespace = args[0]
			request.Key = args[1]
			reply, err := r.Memory.GetMemory(ctx, request)
			m := reply.GetMemory()
			switch {
			case remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND):
				return cmdline.Exit(cmdline.ExitAbsent, r.Explain(err))
			case err != nil:
				return err
			case m.GetDeleted():
				return cmdline.Exit(cmdline.ExitAbsent, fmt.Errorf("version %d of key %q is its deletion; see: %s",
					m.GetVersion(), m.GetKey(), c.Suggest("memory history", args...)))
			case c.JSON:
				return display.JSON(c.Stdout, reply)
			default:
				return c.PrintValue(ctx, r, "", &stepkeepv1.Value{Kind: &stepkeepv1.Value_Json{Json: m.GetJson()}})
			}
		}),
	}
	cmdline.NumberFlag(cmd, "version", 1, "as it was at version `N`", func(n uint64) { request.Version = n })
	return cmd
}
