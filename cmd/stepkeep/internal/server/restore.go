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
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/sidecar"
)

// Restore returns the command "stepkeep restore".
func Restore(c *cli.Env) *cobra.Command {
	var dir, url string
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new journal from a backup, in a data directory or in PostgreSQL",
		Long: `Make a new journal from a backup, in a file or, for -, on standard input. It
calls no sidecar. Every history is verified, and no sidecar opens the journal
until all have been.

The world has moved on since the backup. So each workflow that had not ended is
parked, and once it is resumed each guarded step is first taken as uncertain.
A workflow that began after the backup looks new, so every new workflow is
parked too, until you run: stepkeep caught-up`,
		Example: `  stepkeep restore stepkeep-2030-01-31.jsonl --data /var/lib/stepkeep
  stepkeep restore stepkeep-2030-01-31.jsonl --store postgres://stepkeep@db.example.com/agents`,
		Args:    cmdline.ArgsOfUse,
		PreRunE: func(cmd *cobra.Command, _ []string) error { return chooseStore(cmd, &dir, &url) },
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			context.AfterFunc(ctx, stop) // A second signal then ends a wait for standard input.
			file, err := input.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			to, err := findStore(dir, url)
			if err != nil {
				return err
			}
			advance := c.Progress("workflows and namespaces restored")
			restored, err := sidecar.Restore(ctx, to, file, func(r sidecar.Restored) { advance(r.Done, r.Total) })
			if err != nil {
				return fmt.Errorf("nothing was restored from %s: %w", input.Name(args[0]), cmp.Or(context.Cause(ctx), err))
			}
			err = c.ReportCopied("restored", location.Show(to), restored.Done, restored.Missing)
			if !c.JSON {
				display.Line(c.Stdout, "  serve it with: %s", serveLine(to))
				display.Line(c.Stdout, "  then see what had not ended with: stepkeep list --state parked")
				display.Line(c.Stdout, newWorkflowsPark)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&dir, "data", "", "the `DIR` to make, which must be absent or empty"+dataDefault)
	cmd.Flags().StringVar(&url, "store", "", "the `URL` of the PostgreSQL store to make, in place of --data")
	cmdline.MarkSettings(cmd.Flags(), "data", "store")
	cmdline.Must(cmd.MarkFlagDirname("data"))
	return cmd
}
