package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/sidecar"
)

func (c *cli) serveCommand() *cobra.Command {
	var config sidecar.Config
	var level slog.Level
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the sidecar",
		Long: `Run the sidecar. When it is ready it prints "stepkeep listening on ADDR".
It logs to standard error, as JSON with --json.

SIGTERM or SIGINT makes it finish the calls under way and exit with status 0.`,
		Example: `  stepkeep serve
  stepkeep serve --data /var/lib/stepkeep --listen unix:///run/stepkeep.sock
  stepkeep serve --listen 127.0.0.1:0 --min-free 2GiB`,
		Args: argsOfUse,
		PreRunE: func(*cobra.Command, []string) error {
			if c.addrTyped {
				return errors.New("--addr is for the commands that call a sidecar; serve takes --listen")
			}
			_, _, err := address.Parse(config.Listen)
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			options := &slog.HandlerOptions{Level: level}
			config.Logger = slog.New(slog.NewTextHandler(c.stderr, options))
			if c.json {
				config.Logger = slog.New(slog.NewJSONHandler(c.stderr, options))
			}
			return c.serve(cmd.Context(), config)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.DataDir, "data", "./.stepkeep", "the `DIR` that holds the journal")
	flags.StringVar(&config.Listen, "listen", address.Default, "a loopback `ADDR` (port 0 picks a free one) or unix:///path")
	flags.Func("min-free", "begin no new work with less than this `SIZE` free (default 512MiB, or a tenth of the volume if that is less)", func(s string) (err error) {
		// The sidecar would take zero to mean its default.
		if config.MinFree, err = humanize.ParseBytes(s); err != nil || config.MinFree == 0 {
			return errors.New("give a size above zero, such as 500MB or 2GiB")
		}
		return nil
	})
	levels := []string{"debug", "info", "warn", "error"}
	flags.Func("log-level", "the least `LEVEL` to log: debug, info, warn or error (default info)", func(s string) error {
		if level.UnmarshalText([]byte(s)) != nil {
			return errors.New("use debug, info, warn or error")
		}
		return nil
	})
	markSettings(flags, "data", "listen", "min-free", "log-level")
	must(cmd.MarkFlagDirname("data"))
	must(cmd.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

func (c *cli) serve(ctx context.Context, config sidecar.Config) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	s, err := sidecar.Start(config)
	if err != nil {
		return err
	}
	display.Line(c.stdout, "stepkeep listening on %s", s.Addr())
	<-ctx.Done()
	// A second signal ends the process at once, which loses nothing either.
	stop()
	if err := s.Close(); err != nil {
		return fmt.Errorf("stopping the sidecar: %w", err)
	}
	return nil
}
