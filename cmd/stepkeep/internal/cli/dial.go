package cli

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
)

// WithRemote returns the RunE of a command that calls the sidecar. It connects, runs body, and
// turns any gRPC error that body returns into a message for the user.
func (c *Env) WithRemote(body func(ctx context.Context, r *remote.Sidecar, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := exportCredentials(cmd.Flags()); err != nil {
			return err
		}
		r, err := c.Dial(c.Addr)
		if err != nil {
			return err
		}
		defer r.SDK.Close()
		err = body(cmd.Context(), r, args)
		return r.Explain(err)
	}
}

// Dial prepares a connection to addr. The caller must close its SDK.
func (c *Env) Dial(addr string) (*remote.Sidecar, error) {
	r, err := remote.Dial(addr, remote.Options{
		Timeout:       c.Timeout,
		Logger:        slog.New(warningHandler{slog.DiscardHandler, c}),
		HealthCommand: c.Suggest("health"),
	})
	if err != nil {
		return nil, cmdline.Usage(err)
	}
	return r, nil
}

// A warningHandler prints the SDK's log records, which say what it is waiting for, as warnings of the command.
type warningHandler struct {
	slog.Handler
	*Env
}

func (n warningHandler) Enabled(context.Context, slog.Level) bool { return true }

func (n warningHandler) Handle(_ context.Context, r slog.Record) error {
	attrs := map[string]any{}
	for attr := range r.Attrs {
		attrs[attr.Key] = attr.Value
	}
	switch {
	case attrs["from"] != nil:
		n.Warn("moved to the sidecar at %v from %v (%v)", attrs["addr"], attrs["from"], attrs["reason"])
	case attrs["addr"] != nil && attrs["reason"] != nil:
		n.Warn("%s: %v", r.Message, attrs["reason"])
	default:
		n.Warn("%s", r.Message)
	}
	return nil
}

// WarnLost says that the connection has broken, and that the command will wait.
func (c *Env) WarnLost(r *remote.Sidecar) {
	c.Warn("lost the sidecar at %s; waiting for it to come back", r.Addr)
}
