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
	store     *storePin
	only      *grpc.ClientConn // with one address
	ring      *ring            // with several
	conn      grpc.ClientConnInterface
	agent     pb.AgentServiceClient
	transfers *semaphore.Weighted
	calls     atomic.Uint64

	// life is done once Close is called.
	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup

	mu          sync.Mutex
	link        *link // nil until it is needed, and after it breaks
	contacted   bool  // whether the sidecar has ever answered
	saidWaiting time.Time
	executions  map[string]*execution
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
// has reached one, it waits for as long as the caller's context allows. Of several
// addresses it tries each at least once, however long that takes.
func FirstContact(d time.Duration) DialOption { return func(s *dialSettings) { s.firstContact = d } }

// GRPCOptions adds options to the gRPC connection, such as interceptors.
func GRPCOptions(opts ...grpc.DialOption) DialOption {
	return func(s *dialSettings) { s.grpc = append(s.grpc, opts...) }
}

// Dial returns a client for the sidecar at addr, which is host:port, tls://host:port or
// unix:///path. If addr is empty it is $STEPKEEP_ADDR, or else 127.0.0.1:7420.
//
// Sidecars that share a store are given as a list, with commas between them. The client
// begins with the first, and goes on with the next when the one in use breaks, is silent
// for two seconds or cannot use the store. If such a client dies, its workflows are taken
// over only when their leases expire.
//
// A client keeps to the first store that it meets, or to $STEPKEEP_STORE_ID. A sidecar with
// another refuses it with [ErrForbidden].
//
// Dial fails only if addr, a token or a certificate is malformed. The first call makes the connection.
func Dial(addr string, opts ...DialOption) (*Client, error) {
	addrs, err := address.ParseList(cmp.Or(addr, os.Getenv("STEPKEEP_ADDR"), address.Default))
	if err != nil {
		return nil, err
	}
	settings := dialSettings{firstContact: 3 * time.Second}
	for _, opt := range opts {
		opt(&settings)
	}
	settings.log = cmp.Or(settings.log, slog.Default())

	store, err := newStorePin()
	if err != nil {
		return nil, err
	}
	var endpoints []endpoint
	var names []string
	for _, a := range addrs {
		access, err := settings.access(a)
		if err != nil {
			return nil, err
		}
		access = append(access, grpc.WithPerRPCCredentials(store))
		endpoints, names = append(endpoints, endpoint{a, store, slices.Concat(access, settings.grpc)}), append(names, a.Text)
	}

	host, _ := os.Hostname() // it only describes this process to operators
	c := &Client{
		addr:       strings.Join(names, ","),
		owner:      printable(fmt.Sprintf("pid %d on %s", os.Getpid(), host), limit.Name),
		settings:   settings,
		store:      store,
		transfers:  semaphore.NewWeighted(maxTransfers),
		executions: map[string]*execution{},
	}
	if len(endpoints) > 1 {
		c.conn, c.ring = following{c}, &ring{endpoints: endpoints}
	} else if c.only, err = endpoints[0].open(endpoints[0].dial); err != nil {
		return nil, err
	} else {
		c.conn = c.only
	}
	c.agent = pb.NewAgentServiceClient(c.conn)
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// An endpoint is a sidecar's address, with the options for reaching it.
type endpoint struct {
	address.Sidecar
	store   *storePin
	options []grpc.DialOption
}

func (e endpoint) dial(ctx context.Context, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, e.Network, e.Target)
}

func (e endpoint) open(dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	authority := e.Target
	if e.Network == "unix" {
		authority = "localhost"
	}
	conn, err := grpc.NewClient("passthrough:///sidecar", append([]grpc.DialOption{
		grpc.WithAuthority(authority),
		grpc.WithContextDialer(dial),
		// A restarted sidecar keeps a local stream's leases for only two seconds.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 250 * time.Millisecond},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithStaticStreamWindowSize(1 << 20),
		grpc.WithStaticConnWindowSize(4 << 20),
	}, e.options...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot dial %s: %w", e.Text, err)
	}
	return conn, nil
}

// Addr returns the address that the client dials, or the list of them.
func (c *Client) Addr() string { return c.addr }

// Conn returns the connection, for use with the generated OperatorService client.
//
// With several addresses, a call goes to the sidecar in use. One that is under way when
// the client leaves that sidecar fails with codes.Unavailable, and can be made again.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// Close drops the connection. To the sidecar, workflows that are still being
// executed have crashed: cancel their contexts and let Execute return first.
func (c *Client) Close() (err error) {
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
	if c.only != nil {
		err = c.only.Close()
	}
	c.goroutines.Wait()
	return err
}

func (c *Client) running() []*execution {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.executions))
}
