package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/sidecar"
)

// Salvage returns the command "stepkeep salvage".
func Salvage(c *cli.Env) *cobra.Command {
	var dir, url string
	cmd := &cobra.Command{
		Use:   "salvage",
		Short: "Keep what is left of a journal that has lost writes",
		Long: `Keep what is left of a journal that has lost writes, so that it can be served
again. It calls no sidecar, and copies each file before it changes it.

A data directory is salvaged if serve refuses it for a damaged write-ahead log,
or as an older copy. A PostgreSQL store is salvaged whenever you ask: do so after
a failover that lost commits, a point-in-time recovery or the loading of a dump.

Any step may have run in the writes that are lost. So each workflow that had not
ended is parked, and once it is resumed each guarded step is first taken as
uncertain. A workflow that began in them looks new, so every new workflow is
parked too, until you run: stepkeep caught-up`,
		Example: `  stepkeep salvage --data /var/lib/stepkeep
  stepkeep salvage --store postgres://stepkeep@db.internal/agents`,
		Args: cmdline.ArgsOfUse,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			return chooseStore(cmd, &dir, &url)
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			where, err := findStore(dir, url)
			if err != nil {
				return err
			}
			return salvage(ctx, c, where)
		},
	}
	cmd.Flags().StringVar(&dir, "data", "", "the `DIR` that holds the journal"+dataDefault)
	cmd.Flags().StringVar(&url, "store", "", "the `URL` of the PostgreSQL store that holds the journal")
	cmdline.MarkSettings(cmd.Flags(), "data", "store")
	cmdline.Must(cmd.MarkFlagDirname("data"))
	return cmd
}

func salvage(ctx context.Context, c *cli.Env, where string) error {
	done, err := sidecar.Salvage(ctx, where)
	if err != nil {
		return fmt.Errorf("the journal was not salvaged: %w", cmp.Or(context.Cause(ctx), err))
	}
	name := location.Show(where)
	if c.JSON {
		return display.JSON(c.Stdout, nil,
			display.Member{Name: "data", Value: name},
			display.Member{Name: "salvaged", Value: done.Needed},
			display.Member{Name: "damage", Value: done.Damage},
			display.Member{Name: "kept", Value: done.Kept},
			display.Member{Name: "logs", Value: done.Logs})
	}
	if !done.Needed {
		display.Line(c.Stdout, "%s is not known to be an older copy, and its write-ahead log is whole, so nothing was changed", name)
		return nil
	}
	display.Line(c.Stdout, "salvaged %s (workflows and namespaces: %d)", name, done.Logs)
	if done.Damage != "" {
		display.Line(c.Stdout, "  %s; the files as they were are in %s", done.Damage, done.Kept)
	}
	display.Line(c.Stdout, "  serve it with: %s", serveLine(where))
	display.Line(c.Stdout, "  then restart the agents, and see what may have done more with: stepkeep list --state parked")
	display.Line(c.Stdout, newWorkflowsPark)
	return nil
}
