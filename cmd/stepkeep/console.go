package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/console"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
)

func (c *cli) consoleCommand() *cobra.Command {
	var listen string
	cmd := &cobra.Command{
		Use:        "console",
		SuggestFor: []string{"ui", "web", "dashboard"},
		Short:      "Serve a web page that shows and steers workflows",
		Long: `Serve a web page that shows and steers workflows, until it is interrupted.

It prints a link to open. Whoever has that link, on this machine, can do in the
page what your token allows.`,
		Example: `  stepkeep console
  stepkeep console --listen 127.0.0.1:7421`,
		Args: argsOfUse,
		RunE: c.withRemote(func(ctx context.Context, r *remote, _ []string) error {
			network, local, err := address.Parse(listen)
			if err != nil || network != "tcp" || !console.IsLoopback(local) {
				return usageError{fmt.Errorf("the console serves only a loopback address, such as 127.0.0.1:7421, and not %q; from another machine, run it there with --addr", listen)}
			}
			// A wrong address or token is better told here than in the page.
			if _, err := r.operator.GetCaller(ctx, &stepkeepv1.GetCallerRequest{}); err != nil {
				return err
			}
			listener, err := net.Listen(network, local)
			if err != nil {
				return fmt.Errorf("%w; name another port with --listen", err)
			}
			defer listener.Close()
			return c.serveConsole(ctx, r, listener)
		}),
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "the loopback `ADDR` of the page, where port 0 picks a free port")
	return cmd
}

func (c *cli) serveConsole(ctx context.Context, r *remote, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	secret := rand.Text()
	server := &http.Server{
		Handler:           console.New(console.Config{Operator: r.operator, ReadBlob: r.readBlob, Explain: r.explain, LaunchToken: secret, User: userName()}),
		ReadHeaderTimeout: 10 * time.Second,
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()

	// A browser sends a fragment to no server, and puts it in no Referer.
	link := fmt.Sprintf("http://%s/#token=%s", listener.Addr(), secret)
	if !c.json {
		display.Line(c.stdout, "the console for %s is at %s", r.addr, link)
	} else if err := json.NewEncoder(c.stdout).Encode(map[string]string{"url": link}); err != nil {
		return err
	}
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
