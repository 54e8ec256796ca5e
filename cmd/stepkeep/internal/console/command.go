package console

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

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
)

// Command returns the command "stepkeep console".
func Command(c *cli.Env) *cobra.Command {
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
		Args: cmdline.ArgsOfUse,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, _ []string) error {
			network, local, err := address.Parse(listen)
			if err != nil || network != "tcp" || !IsLoopback(local) {
				return cmdline.Usage(fmt.Errorf("the console serves only a loopback address, such as 127.0.0.1:7421, and not %q; "+
					"from another machine, run it there with --addr", listen))
			}
			// Report a wrong address or token now, and not later in the page.
			if _, err := r.Operator.GetCaller(ctx, &stepkeepv1.GetCallerRequest{}); err != nil {
				return err
			}
			listener, err := net.Listen(network, local)
			if err != nil {
				return fmt.Errorf("%w; name another port with --listen", err)
			}
			defer listener.Close()
			return serveConsole(ctx, c, r, listener)
		}),
	}
	cmd.Flags().StringVar(&listen, "listen", "127.0.0.1:0", "the loopback `ADDR` of the page, where port 0 picks a free port")
	return cmd
}

func serveConsole(ctx context.Context, c *cli.Env, r *remote.Sidecar, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	secret := rand.Text()
	server := &http.Server{
		Handler: New(Config{
			Operator:    r.Operator,
			ReadBlob:    r.ReadBlob,
			Explain:     r.Explain,
			LaunchToken: secret,
			User:        cli.UserName(),
		}),
		ReadHeaderTimeout: 10 * time.Second,
	}
	cancelClose := context.AfterFunc(ctx, func() { server.Close() })
	defer cancelClose()

	// The secret is in the fragment, which a browser sends neither to a server nor in a Referer.
	link := fmt.Sprintf("http://%s/#token=%s", listener.Addr(), secret)
	if !c.JSON {
		display.Line(c.Stdout, "the console for %s is at %s", r.Addr, link)
	} else if err := json.NewEncoder(c.Stdout).Encode(map[string]string{"url": link}); err != nil {
		return err
	}
	err := server.Serve(listener)
	if !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
