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
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client/internal/transport"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// A Client is a connection to a sidecar. One is enough for a whole program.
type Client struct {
	transport *transport.Conn
	agent     pb.AgentServiceClient
	log       *slog.Logger
	// owner names this process to the sidecar and to operators.
	owner string
	// restoreTimeout is how long a step waits for another goroutine to reach the checkpoint that has to be restored first.
	restoreTimeout time.Duration
	deltas         deltas

	mu sync.Mutex
	// executions has the executions under way, by their leases.
	executions map[string]*execution
}

type dialSettings struct {
	transport transport.Config
	// restoreTimeout has no option. Only tests change it.
	restoreTimeout time.Duration
}

// A DialOption adjusts a [Client].
type DialOption func(*dialSettings)

// Logger sets the client's log. The client logs, for example, that it is waiting for the
// sidecar or for another owner of a workflow. The default is slog.Default.
func Logger(log *slog.Logger) DialOption { return func(s *dialSettings) { s.transport.Log = log } }

// FirstContact sets how long a call waits for a sidecar that the client has never reached.
// After that time the call returns [ErrNoSidecar]. The default is 3 seconds.
//
// Once the client has reached a sidecar, calls wait for as long as their contexts allow.
// A client with several addresses tries each at least once, however long that takes.
func FirstContact(d time.Duration) DialOption {
	return func(s *dialSettings) { s.transport.FirstContact = d }
}

// GRPCOptions adds options to the gRPC connection, such as interceptors.
func GRPCOptions(opts ...grpc.DialOption) DialOption {
	return func(s *dialSettings) { s.transport.GRPC = append(s.transport.GRPC, opts...) }
}

// Token sets the bearer token. The default is $STEPKEEP_TOKEN, or else the contents of
// the file $STEPKEEP_TOKEN_FILE.
func Token(secret string) DialOption { return func(s *dialSettings) { s.transport.Token = secret } }

// TLS makes the client connect over TLS, with the given configuration.
//
// Without this option, the client uses TLS if its address starts with tls://, or if any of
// these variables is set. $STEPKEEP_TLS_CA names a file of the authorities to trust in place of
// the system's. $STEPKEEP_CLIENT_CERT and $STEPKEEP_CLIENT_KEY name the client's own certificate.
func TLS(config *tls.Config) DialOption { return func(s *dialSettings) { s.transport.TLS = config } }

// Insecure lets the client send its token to another machine without TLS, which [Dial]
// otherwise refuses. Setting $STEPKEEP_INSECURE to true does the same.
func Insecure() DialOption { return func(s *dialSettings) { s.transport.Insecure = true } }

// Dial returns a client for the sidecar at addr, which is host:port, tls://host:port or
// unix:///path. If addr is empty, Dial uses $STEPKEEP_ADDR, or else 127.0.0.1:7420.
//
// Dial fails only if addr, a token or a certificate is malformed. The first call makes the connection.
//
// To use several sidecars that share a store, list their addresses with commas between them.
// The client begins with the first. It fails over to the next when the connection breaks, or
// when the sidecar is silent for two seconds or cannot use the store. If a client with several
// addresses dies, its workflows are taken over only when their leases expire.
//
// A client is pinned to the store named by $STEPKEEP_STORE_ID, or else to the first store that
// it reaches. A sidecar with another store refuses the client with [ErrForbidden].
func Dial(addr string, opts ...DialOption) (*Client, error) {
	addrs, err := address.ParseList(cmp.Or(addr, os.Getenv("STEPKEEP_ADDR"), address.Default))
	if err != nil {
		return nil, err
	}
	settings := dialSettings{transport: transport.Config{FirstContact: 3 * time.Second}, restoreTimeout: defaultRestoreTimeout}
	for _, opt := range opts {
		opt(&settings)
	}
	config := settings.transport
	config.Log = cmp.Or(config.Log, slog.Default())

	host, _ := os.Hostname() // The name only describes this process, so it may be missing.
	c := &Client{
		log:            config.Log,
		restoreTimeout: settings.restoreTimeout,
		owner:          printable(fmt.Sprintf("pid %d on %s", os.Getpid(), host), limit.Name),
		executions:     map[string]*execution{},
	}
	hooks := transport.Hooks{LeaseChanged: c.renewLease, StreamBroke: c.renewAllLeases, Closing: c.abortAll}
	c.transport, err = transport.Dial(addrs, config, hooks)
	if err != nil {
		return nil, err
	}
	c.agent = pb.NewAgentServiceClient(c.Conn())
	return c, nil
}

// Addr returns the address that the client dials, or the list of them.
func (c *Client) Addr() string { return c.transport.Addr() }

// Conn returns the connection, for use with the generated OperatorService client.
//
// With several addresses, a call goes to the sidecar in use. A call that is under way when
// the client fails over ends with codes.Unavailable, and can be made again.
func (c *Client) Conn() grpc.ClientConnInterface { return c.transport.GRPC() }

// Close drops the connection. The sidecar takes a workflow that is still being executed to
// have crashed. To avoid that, cancel its context and let [Execute] return first.
func (c *Client) Close() error { return c.transport.Close() }

func (c *Client) operator() pb.OperatorServiceClient { return pb.NewOperatorServiceClient(c.Conn()) }

// renewLease has the execution that holds a lease renew it now. The reply says what has changed.
func (c *Client) renewLease(lease string) {
	c.mu.Lock()
	x := c.executions[lease]
	c.mu.Unlock()
	if x != nil {
		x.renew()
	}
}

// renewAllLeases claims every lease on a new stream, after the last one has broken.
func (c *Client) renewAllLeases() {
	for _, x := range c.running() {
		x.renew()
	}
}

func (c *Client) abortAll() {
	for _, x := range c.running() {
		x.abort(ErrClosed)
	}
}

func (c *Client) running() []*execution {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.executions))
}
