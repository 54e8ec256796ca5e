// Package client is the Go SDK for Stepkeep.
//
// [Dial] a sidecar, [Execute] a workflow, and wrap each costly or irreversible
// action in [Run]. When the program runs again after a crash, Run returns the
// recorded result and does not repeat the action.
//
// There is one rule: code outside steps runs again on resume, so it may depend
// only on the workflow's input and on the results of steps.
//
// Everything here is safe to use from any goroutine. The package imports the
// generated API, and neither the sidecar nor its journal.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A Client is a connection to a sidecar. One is enough for a whole program.
type Client struct {
	addr      string
	owner     string
	settings  dialSettings
	conn      *grpc.ClientConn
	agent     pb.AgentServiceClient
	transfers *semaphore.Weighted
	calls     atomic.Uint64

	// life is done once Close is called.
	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup

	mu         sync.Mutex
	link       *link // nil until it is needed, and after it breaks
	contacted  bool  // whether the sidecar has ever answered
	executions map[string]*execution
}

type dialSettings struct {
	log          *slog.Logger
	firstContact time.Duration
	grpc         []grpc.DialOption
	token        string
	tls          *tls.Config
	insecure     bool
}

// A DialOption adjusts a [Client].
type DialOption func(*dialSettings)

// Logger sets where the client says that it is waiting, for the sidecar or for
// another owner. The default is slog.Default.
func Logger(log *slog.Logger) DialOption { return func(s *dialSettings) { s.log = log } }

// FirstContact sets how long the client waits for a sidecar that it has never
// reached before it returns [ErrNoSidecar]. The default is 3 seconds. Once it
// has reached one, it waits for as long as the caller's context allows.
func FirstContact(d time.Duration) DialOption { return func(s *dialSettings) { s.firstContact = d } }

// GRPCOptions adds options to the gRPC connection, such as interceptors.
func GRPCOptions(opts ...grpc.DialOption) DialOption {
	return func(s *dialSettings) { s.grpc = append(s.grpc, opts...) }
}

// Dial returns a client for the sidecar at addr, which is host:port, tls://host:port or
// unix:///path. If addr is empty it is $STEPKEEP_ADDR, or else 127.0.0.1:7420.
//
// Dial fails only if addr, a token or a certificate is malformed. The first call makes the connection.
func Dial(addr string, opts ...DialOption) (*Client, error) {
	addr = cmp.Or(addr, os.Getenv("STEPKEEP_ADDR"), address.Default)
	bare, wantsTLS := strings.CutPrefix(strings.TrimSpace(addr), address.TLS)
	network, target, err := address.Parse(bare)
	if err != nil {
		return nil, err
	}
	settings := dialSettings{firstContact: 3 * time.Second}
	for _, opt := range opts {
		opt(&settings)
	}
	settings.log = cmp.Or(settings.log, slog.Default())

	access, err := settings.access(network, target, wantsTLS)
	if err != nil {
		return nil, err
	}
	authority := target
	if network == "unix" {
		authority = "localhost"
	}
	conn, err := grpc.NewClient("passthrough:///sidecar", slices.Concat([]grpc.DialOption{
		grpc.WithAuthority(authority),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, target)
		}),
		// A restarted sidecar keeps a local stream's leases for only two seconds.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithStaticStreamWindowSize(1 << 20),
		grpc.WithStaticConnWindowSize(4 << 20),
	}, access, settings.grpc)...)
	if err != nil {
		return nil, fmt.Errorf("cannot dial %s: %w", addr, err)
	}

	host, _ := os.Hostname() // it only describes this process to operators
	c := &Client{
		addr:       addr,
		owner:      printable(fmt.Sprintf("pid %d on %s", os.Getpid(), host), limit.Name),
		settings:   settings,
		conn:       conn,
		agent:      pb.NewAgentServiceClient(conn),
		transfers:  semaphore.NewWeighted(maxTransfers),
		executions: map[string]*execution{},
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Addr returns the address that the client dials.
func (c *Client) Addr() string { return c.addr }

// Conn returns the connection, for use with the generated OperatorService client.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Close drops the connection. To the sidecar, workflows that are still being
// executed have crashed: cancel their contexts and let Execute return first.
func (c *Client) Close() error {
	c.mu.Lock()
	closed := c.life.Err() != nil
	c.end()
	c.mu.Unlock()
	if closed {
		return nil
	}
	for _, x := range c.running() {
		x.abort(ErrClosed)
	}
	err := c.conn.Close()
	c.goroutines.Wait()
	return err
}

func (c *Client) running() []*execution {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.executions))
}
