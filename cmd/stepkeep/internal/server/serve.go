package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/sidecar"
)

// Serve returns the command "stepkeep serve".
func Serve(c *cli.Env) *cobra.Command {
	var config sidecar.Config
	var level slog.Level
	var secretFile string
	var access accessFiles
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the sidecar",
		Long: `Run the sidecar. When it is ready it prints "stepkeep listening on ADDR".
It logs to standard error, as JSON with --json.

SIGTERM or SIGINT makes it finish the calls under way and exit with status 0.
SIGHUP makes it read its tokens and certificates again.

With --store, several sidecars can share one journal. Give the password in
$PGPASSWORD or ~/.pgpass, or the whole URL in $STEPKEEP_STORE.

A webhook needs a secret, from --webhook-secret-file or else
$STEPKEEP_WEBHOOK_SECRET. No flag takes it, as other users can see flags.
During a rotation give two, each starting with whsec_.`,
		Example: `  stepkeep serve
  stepkeep serve --data /var/lib/stepkeep --listen unix:///run/stepkeep.sock
  stepkeep serve --store postgres://stepkeep@db.example.com/agents
  stepkeep serve --listen 127.0.0.1:0 --min-free 2GiB
  stepkeep serve --webhook-url https://hooks.example.com/stepkeep --webhook-secret-file webhook.secret`,
		Args: cmdline.ArgsOfUse,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if c.AddrTyped {
				return errors.New("--addr is for the commands that call a sidecar; serve takes --listen")
			}
			if config.MetricsPublic && config.Metrics == "" {
				return errors.New("--metrics-public needs --metrics")
			}
			if secretFile != "" && config.WebhookURL == "" {
				return errors.New("--webhook-secret-file needs --webhook-url")
			}
			if err := chooseStore(cmd, &config.DataDir, &config.StoreURL); err != nil {
				return err
			}
			if config.StoreURL != "" {
				config.MinFree = 0
			}
			_, _, err := address.Parse(config.Listen)
			return errors.Join(err, access.check())
		},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.WebhookURL != "" {
				config.WebhookSecret, err = webhookSecret(secretFile)
				if err != nil {
					return err
				}
			}
			config.TLS, err = access.readTLS()
			if err != nil {
				return err
			}
			config.Tokens, err = access.readTokens()
			if err != nil {
				return err
			}
			options := &slog.HandlerOptions{Level: level}
			config.Logger = slog.New(slog.NewTextHandler(c.Stderr, options))
			if c.JSON {
				config.Logger = slog.New(slog.NewJSONHandler(c.Stderr, options))
			}
			return serve(cmd.Context(), c, config, &access)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.DataDir, "data", "", "the `DIR` that holds the journal"+dataDefault)
	flags.StringVar(&config.StoreURL, "store", "", "keep the journal in the PostgreSQL database at this `URL`, in place of --data")
	flags.StringVar(&config.Listen, "listen", address.Default, "the `ADDR`: host:port, where port 0 picks a free one, or unix:///path")
	access.addFlags(cmd)
	flags.BoolVar(&config.AllowOtherUsers, "allow-other-users", false,
		"without tokens, make every user of this machine an admin, and not only this one and root")
	cmdline.MarkSettings(flags, "allow-other-users")
	flags.BoolVar(&config.Insecure, "insecure", false, "let other machines connect without TLS or without tokens")
	flags.Func("retain", "delete a workflow this `AGE` after it has ended, such as 30d or 12h (default never)", func(s string) (err error) {
		config.Retain, err = parseAge(s)
		return err
	})
	flags.Func("min-free", "begin no new work with less than this `SIZE` free (default 512MiB, "+
		"or a tenth of the volume if that is less, but at least 32MiB)", func(s string) (err error) {
		// The sidecar would take zero to mean its default.
		config.MinFree, err = humanize.ParseBytes(s)
		if err != nil || config.MinFree == 0 {
			return errors.New("give a size above zero, such as 500MB or 2GiB")
		}
		return nil
	})
	flags.StringVar(&config.WebhookURL, "webhook-url", "", "the `URL` to tell when an approval opens or a workflow parks or ends")
	flags.StringVar(&secretFile, "webhook-secret-file", "", "the `FILE` with the secret that signs those notifications")
	flags.StringVar(&config.Metrics, "metrics", "", "serve Prometheus metrics at /metrics on this `ADDR`, such as 127.0.0.1:9464")
	flags.BoolVar(&config.MetricsPublic, "metrics-public", false, "let other machines read the metrics, with no TLS and no token")
	flags.StringVar(&config.OTLPEndpoint, "otlp-endpoint", "", "send OpenTelemetry spans over HTTP to the collector at this `URL`")
	cmdline.MarkSettings(flags, "metrics", "metrics-public", "otlp-endpoint")
	levels := []string{"debug", "info", "warn", "error"}
	flags.Func("log-level", "the least `LEVEL` to log: debug, info, warn or error (default info)", func(s string) error {
		if level.UnmarshalText([]byte(s)) != nil {
			return errors.New("use debug, info, warn or error")
		}
		return nil
	})
	cmdline.MarkSettings(flags, "data", "store", "listen", "min-free", "retain", "log-level", "webhook-url", "webhook-secret-file")
	cmdline.Must(cmd.MarkFlagDirname("data"))
	cmdline.Must(cmd.RegisterFlagCompletionFunc("log-level", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp)))
	return cmd
}

// parseAge takes a duration, or a whole number of days.
func parseAge(s string) (time.Duration, error) {
	age, err := time.ParseDuration(s)
	if days, ok := strings.CutSuffix(s, "d"); ok {
		var n uint64
		n, err = strconv.ParseUint(days, 10, 16)
		age = time.Duration(n) * 24 * time.Hour
	}
	if err != nil || age <= 0 {
		return 0, errors.New("give an age above zero, such as 30d or 12h")
	}
	return age, nil
}

func webhookSecret(file string) (string, error) {
	if file != "" {
		secret, err := input.ReadText(file)
		return string(secret), err
	}
	if secret := os.Getenv("STEPKEEP_WEBHOOK_SECRET"); secret != "" {
		return secret, nil
	}
	return "", cmdline.Usage(errors.New("a webhook needs a secret, in $STEPKEEP_WEBHOOK_SECRET or --webhook-secret-file; " +
		"make one with: echo whsec_$(openssl rand -base64 32)"))
}

func serve(ctx context.Context, c *cli.Env, config sidecar.Config, access *accessFiles) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	// After the first signal, a second one ends the process at once, even during startup. That loses no data.
	context.AfterFunc(ctx, stop)
	signal.Ignore(syscall.SIGPIPE) // The sidecar must outlive the reader of its log.
	// The live heap is a few megabytes, so the collector would run every few hundred steps.
	// The ballast counts as heap, but its pages are never touched. Unlike a higher GOGC, it
	// does not multiply the memory that a large heap takes.
	ballast := make([]byte, 12<<20)
	defer runtime.KeepAlive(ballast)
	s, err := sidecar.Start(config)
	if err != nil {
		return err
	}
	access.reloadOnHangup(ctx, config.Logger, s.SetTokens)
	display.Line(c.Stdout, "stepkeep listening on %s", s.Addr())
	<-ctx.Done()
	if err := s.Close(); err != nil {
		return fmt.Errorf("stopping the sidecar: %w", err)
	}
	return nil
}
