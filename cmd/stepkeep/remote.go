package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// A remote is a connection to the sidecar, with the services on it.
type remote struct {
	promptConn
	operator stepkeepv1.OperatorServiceClient
	agent    stepkeepv1.AgentServiceClient
	memory   stepkeepv1.MemoryServiceClient
	health   healthv1.HealthClient
	addr     string
	// explain words a gRPC error, and returns any other as it is.
	explain func(error) error
	// patient is for a call that may rightly take any length of time.
	patient grpc.ClientConnInterface
	sdk     *client.Client
}

// withRemote makes the body of a command that calls the sidecar. It words the
// gRPC errors that body returns.
func (c *cli) withRemote(body func(ctx context.Context, r *remote, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := exportCredentials(cmd.Flags()); err != nil {
			return err
		}
		r, err := c.dial(c.addr)
		if err != nil {
			return err
		}
		defer r.sdk.Close()
		return r.explain(body(cmd.Context(), r, args))
	}
}

func (c *cli) dial(addr string) (*remote, error) {
	sdk, err := client.Dial(addr, client.Logger(slog.New(notices{slog.DiscardHandler, c})))
	if err != nil {
		return nil, usageError{err}
	}
	conn := promptConn{sdk.Conn(), c.timeout, isList(sdk.Addr())}
	return &remote{
		promptConn: conn,
		operator:   stepkeepv1.NewOperatorServiceClient(conn),
		agent:      stepkeepv1.NewAgentServiceClient(conn),
		memory:     stepkeepv1.NewMemoryServiceClient(conn),
		health:     healthv1.NewHealthClient(conn),
		addr:       sdk.Addr(),
		explain:    func(err error) error { return c.explain(err, sdk.Addr()) },

		patient: sdk.Conn(),
		sdk:     sdk,
	}, nil
}

func isList(addr string) bool {
	sidecars, _ := address.ParseList(addr)
	return len(sidecars) > 1
}

func (c *cli) explain(err error, addr string) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	// The sidecar's own errors have details, and say what to do.
	if len(s.Details()) > 0 {
		return errors.New(s.Message())
	}
	switch s.Code() {
	case codes.Unavailable:
		if errors.Is(err, client.ErrNoSidecar) {
			return fmt.Errorf("%s; try: %s", s.Message(), c.suggest("health"))
		} else if isList(addr) {
			return fmt.Errorf("%s; it may have acted on the call, so check that, and run the command again", s.Message())
		}
		if cause := address.Diagnose(addr, s.Message()); cause != "" {
			return errors.New(cause)
		}
		cause := address.Cause(s.Message())
		if cause == fs.ErrPermission.Error() {
			return fmt.Errorf("cannot connect to %s (%s); run this as the user that runs the sidecar", addr, cause)
		}
		serve := "stepkeep serve"
		if addr != address.Default {
			serve += " --listen " + shell.Quote(addr)
		}
		return fmt.Errorf("no sidecar answers at %s (%s); check --addr, or start one: %s", addr, cause, serve)
	case codes.DeadlineExceeded:
		return fmt.Errorf("the sidecar at %s did not answer within %v, and may still act on the call; raise --timeout, or try: %s", addr, c.timeout, c.suggest("health"))
	case codes.Unimplemented, codes.NotFound:
		return fmt.Errorf("the server at %s is not a sidecar, or is older than this command (%s); check --addr", addr, s.Message())
	}
	return fmt.Errorf("the call to %s failed (%v): %s", addr, s.Code(), s.Message())
}

// isRefusal says whether the sidecar itself refused a call for this reason.
func isRefusal(err error, reason stepkeepv1.Reason) bool {
	r := refusal.FromStatus(err)
	return r != nil && r.Reason == reason
}

// isLoss says whether a stream that should have gone on ended because the sidecar went away.
func isLoss(err error) bool {
	code := status.Code(err)
	return code == codes.OK || code == codes.Unavailable || code == codes.DeadlineExceeded
}

// A promptConn does not keep a person waiting, as an agent's connection would:
// it fails at once if there is no sidecar, and after the timeout if one is stuck.
type promptConn struct {
	conn      grpc.ClientConnInterface
	timeout   time.Duration
	failsOver bool
}

// limit applies the timeout, if there is one.
func (p promptConn) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.timeout > 0 {
		return context.WithTimeout(ctx, p.timeout)
	}
	return context.WithCancel(ctx)
}

func (p promptConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	ctx, cancel := p.limit(ctx)
	defer cancel()
	return p.resend(ctx, func() error {
		return p.conn.Invoke(ctx, method, request, reply, append(opts, grpc.WaitForReady(false))...)
	})
}

// resend calls try, which must be safe to repeat. With several addresses it does so
// again while there is a sidecar left to try, for as long as the timeout allows.
func (p promptConn) resend(ctx context.Context, try func() error) error {
	err := try()
	for lost := time.Now(); p.failsOver && status.Code(err) == codes.Unavailable && !errors.Is(err, client.ErrNoSidecar); err = try() {
		time.Sleep(reconnectDelay)
		if ctx.Err() != nil || p.timeout > 0 && time.Since(lost) > p.timeout {
			break
		}
	}
	return err
}

// NewStream applies the timeout to a first contact, since a stream may rightly
// last, or be silent, for any length of time.
func (p promptConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if _, err := healthv1.NewHealthClient(p).Check(ctx, &healthv1.HealthCheckRequest{}); err != nil {
		return nil, err
	}
	return p.conn.NewStream(ctx, desc, method, append(opts, grpc.WaitForReady(false))...)
}

// receive passes each message of a stream to visit, until the stream ends.
func receive[M any](stream grpc.ServerStreamingClient[M], visit func(*M) error) error {
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(m); err != nil {
			return err
		}
	}
}

// maxPageSize is the most that the sidecar puts on a page.
const maxPageSize = 1000

// eachPage calls fetch with the token that it last returned, until that is empty.
func eachPage(fetch func(token string) (next string, err error)) error {
	token, err := fetch("")
	for err == nil && token != "" {
		token, err = fetch(token)
	}
	return err
}

// notices shows what the SDK waits for, as a line of the command's own.
type notices struct {
	slog.Handler
	*cli
}

func (n notices) Enabled(context.Context, slog.Level) bool { return true }

func (n notices) Handle(_ context.Context, r slog.Record) error {
	attrs := map[string]any{}
	for attr := range r.Attrs {
		attrs[attr.Key] = attr.Value
	}
	switch {
	case attrs["from"] != nil:
		n.warn("moved to the sidecar at %v from %v (%v)", attrs["addr"], attrs["from"], attrs["reason"])
	case attrs["addr"] != nil && attrs["reason"] != nil:
		n.warn("%s: %v", r.Message, attrs["reason"])
	default:
		n.warn("%s", r.Message)
	}
	return nil
}
