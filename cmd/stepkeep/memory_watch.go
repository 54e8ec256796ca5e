package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (c *cli) memoryWatchCommand() *cobra.Command {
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
		Args:              argsOfUse,
		ValidArgsFunction: c.completeArgs,
		RunE: c.withRemote(func(ctx context.Context, r *remote, args []string) error {
			request.Namespace = args[0]
			return c.watchMemory(ctx, r, request)
		}),
	}
	numberFlag(cmd, "after", 0, "only the changes after sequence `N`", func(n uint64) { request.AfterSequence = n })
	cmd.Flags().BoolVar(&request.Follow, "follow", false, "wait for further changes")
	return cmd
}

func (c *cli) watchMemory(ctx context.Context, r *remote, request *stepkeepv1.WatchMemoryRequest) error {
	for reached := false; ; time.Sleep(reconnectDelay) {
		stream, err := r.memory.WatchMemory(ctx, request)
		opened := err == nil
		if opened {
			if reached {
				c.warn("the sidecar is back")
			}
			reached = true
			err = receive(stream, func(news *stepkeepv1.WatchMemoryResponse) error {
				for _, m := range news.GetChanges() {
					request.AfterSequence = m.GetSequence()
					if !c.json {
						display.MemoryChange(c.stdout, m)
					} else if err := display.JSONLine(c.stdout, m); err != nil {
						return err
					}
				}
				return c.stdout.err
			})
		}
		if !request.GetFollow() || !reached || !isLoss(err) {
			return err
		} else if opened {
			c.warnLost(r)
		}
	}
}
