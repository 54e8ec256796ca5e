package memory

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func watchCommand(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.WatchMemoryRequest{}
	cmd := &cobra.Command{
		Use:        "watch NAMESPACE",
		SuggestFor: []string{"changes", "follow", "tail"},
		Short:      "Show a namespace's changes in order, with their values",
		Long: `Show a namespace's changes in order, with their values. With --json each is one
line. To keep an index current, remember the last sequence and give it to --after.

If the sidecar goes away, --follow waits for it and goes on from the same change.`,
		Example: `  stepkeep memory watch users
  stepkeep memory watch users --after 41 --follow --json`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			request.Namespace = args[0]
			return watchMemory(ctx, c, r, request)
		}),
	}
	cmdline.NumberFlag(cmd, "after", 0, "only the changes after sequence `N`", func(n uint64) { request.AfterSequence = n })
	cmd.Flags().BoolVar(&request.Follow, "follow", false, "wait for further changes")
	return cmd
}

// watchMemory prints changes. With --follow it reconnects to a sidecar that it has reached before.
func watchMemory(ctx context.Context, c *cli.Env, r *remote.Sidecar, request *stepkeepv1.WatchMemoryRequest) error {
	show := func(update *stepkeepv1.WatchMemoryResponse) error {
		for _, m := range update.GetChanges() {
			request.AfterSequence = m.GetSequence() // A new stream goes on from here.
			if !c.JSON {
				display.MemoryChange(c.Stdout, m)
				continue
			}
			if err := display.JSONLine(c.Stdout, m); err != nil {
				return err
			}
		}
		return c.Stdout.Err
	}
	everOpened := false
	for {
		stream, err := r.Memory.WatchMemory(ctx, request)
		opened := err == nil
		if opened {
			if everOpened {
				c.Warn("the sidecar is back")
			}
			everOpened = true
			err = remote.Receive(stream, show)
		}
		if !request.GetFollow() || !everOpened || !remote.IsLoss(err) {
			return err
		}
		if opened {
			c.WarnLost(r)
		}
		time.Sleep(remote.ReconnectDelay)
	}
}
