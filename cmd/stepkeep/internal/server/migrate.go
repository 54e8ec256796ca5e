package server

import (
	"cmp"
	"context"
	"errors"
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

// Migrate returns the command "stepkeep migrate".
func Migrate(c *cli.Env) *cobra.Command {
	var from, to string
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Move the journal between a data directory and PostgreSQL, in either direction",
		Long: `Move the journal between a data directory and PostgreSQL, in either direction. Stop
every sidecar first. Agents can stay up: they keep their leases, and nothing is parked.

Both copies are verified. The source keeps its data but is sealed, so that no sidecar
serves it again, and the destination can be served only after that. If the command
fails or is killed, run it again.

Give a password in $PGPASSWORD or ~/.pgpass, as other users can see flags.`,
		Example: `  stepkeep migrate --from /var/lib/stepkeep --to postgres://stepkeep@db.example.com/agents
  stepkeep migrate --from postgres://stepkeep@db.example.com/agents --to /srv/stepkeep`,
		Args: cmdline.ArgsOfUse,
		PreRunE: func(*cobra.Command, []string) error {
			if from == "" || to == "" {
				return errors.New("give both --from and --to, each a data directory or a PostgreSQL URL")
			}
			return cmp.Or(checkPlace("--from", from), checkPlace("--to", to))
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			copied := c.Progress("workflows and namespaces copied")
			verified := c.Progress("workflows and namespaces verified")
			m, err := sidecar.Migrate(ctx, from, to, func(m sidecar.Migrated) {
				if m.Verified == 0 {
					copied(m.Copied, m.Total)
				} else {
					verified(m.Verified, m.Total)
				}
			})
			cause := context.Cause(ctx)
			if err != nil && cause != nil && !errors.Is(err, cause) {
				return fmt.Errorf("%w; run the same command again to finish the move", cause)
			}
			if err != nil {
				return err
			}
			source := location.Show(from)
			destination := location.Show(to)
			if c.JSON {
				return display.JSON(c.Stdout, nil,
					display.Member{Name: "from", Value: source},
					display.Member{Name: "to", Value: destination},
					display.Member{Name: "logs", Value: m.Total},
					display.Member{Name: "already_moved", Value: m.Already})
			}
			if m.Already {
				display.Line(c.Stdout, "the journal had already moved to %s", destination)
			} else {
				display.Line(c.Stdout, "moved and verified the journal (workflows and namespaces: %d)", m.Total)
			}
			display.Line(c.Stdout, "  %s is sealed, and will not be served again", source)
			display.Line(c.Stdout, "  serve the journal with: %s", serveLine(to))
			return nil
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "the `PLACE` that has the journal: a data directory or a PostgreSQL URL")
	cmd.Flags().StringVar(&to, "to", "", "the `PLACE` to move it to, which must be absent or empty")
	cmdline.Must(cmd.MarkFlagDirname("from"))
	cmdline.Must(cmd.MarkFlagDirname("to"))
	return cmd
}

// checkPlace refuses a malformed URL. Any text that is not a URL names a directory.
func checkPlace(flag, place string) error {
	if !location.IsURL(place) {
		return nil
	}
	if _, err := location.URL(place); err != nil {
		return fmt.Errorf("%s cannot be used: %w", flag, err)
	}
	return nil
}
