// Package transport carries the Go SDK's calls to a sidecar.
//
// A [Conn] sends most calls on one shared Attach stream. It opens that stream again when it
// breaks, resends every call that got no answer, and with several addresses fails over to the
// next sidecar. Resending is safe because the sidecar makes every call idempotent.
//
// The package knows nothing of workflows or steps, and must not import package client. It
// returns a sidecar's refusal as a *refusal.Error.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/internal/address"
)

// Package client exports these errors under the same names.
var (
	// ErrClosed means that the connection was closed.
	ErrClosed = errors.New("the Stepkeep client is closed")
	// ErrNoSidecar means that the connection has never reached a sidecar.
	ErrNoSidecar = errors.New("no Stepkeep sidecar answers")
)

// A Config says how to reach the sidecars. The DialOptions of package client describe its fields.
type Config struct {
	Log          *slog.Logger
	FirstContact time.Duration
	GRPC         []grpc.DialOption
	Token        string
	TLS          *tls.Config
	Insecure     bool
}

// Hooks tell the owner of a [Conn] about events that concern its leases. All are required,
// and none may block.
type Hooks struct {
	// LeaseChanged is called when the sidecar says that a lease, or its workflow, has changed.
	LeaseChanged func(lease string)
	// StreamBroke is called after the shared stream has broken. The next call opens another.
	StreamBroke func()
	// Closing is called by Close once no more calls can be made, before it waits for anything.
	Closing func()
}

// A Conn is a connection to one sidecar, or to one at a time of several that share a store.
// It is safe for concurrent use.
type Conn struct {
	addr   string
	config Config
	hooks  Hooks
	store  *storePin
	// Exactly one of single and ring is set, depending on how many addresses there are.
	single *grpc.ClientConn
	ring   *endpointRing

	transfers  *semaphore.Weighted
	lastCallID atomic.Uint64

	// lifetime is done once Close is called.
	lifetime    context.Context
	endLifetime context.CancelFunc
	goroutines  sync.WaitGroup

	mu sync.Mutex
	// stream is nil until a call needs it, and again after it breaks.
	stream *sharedStream
	// contacted is set once the sidecar of a single address has answered.
	contacted bool
	// lastReminder is when the log last said that a call has to be resent.
	lastReminder time.Time
}

// Dial returns a connection to the sidecars at addrs. It fails only if a token, a certificate
// or the pinned store ID is malformed. The first call opens the socket.
func Dial(addrs []address.Sidecar, config Config, hooks Hooks) (*Conn, error) {
	store, err := newStorePin()
	if err != nil {
		return nil, err
	}
	var endpoints []endpoint
	var names []string
	for _, addr := range addrs {
		options, err := config.accessOptions(addr)
		if err != nil {
			return nil, err
		}
		options = append(options, grpc.WithPerRPCCredentials(store))
		endpoints = append(endpoints, endpoint{Sidecar: addr, store: store, options: slices.Concat(options, config.GRPC)})
		names = append(names, addr.Text)
	}

	c := &Conn{
		addr:      strings.Join(names, ","),
		config:    config,
		hooks:     hooks,
		store:     store,
		transfers: semaphore.NewWeighted(maxTransfers),
	}
	if len(endpoints) > 1 {
		c.ring = &endpointRing{endpoints: endpoints}
	} else {
		c.single, err = endpoints[0].newClient(endpoints[0].dial)
		if err != nil {
			return nil, err
		}
	}
	c.lifetime, c.endLifetime = context.WithCancel(context.Background())
	return c, nil
}

// Addr returns the address that c dials, or the list of them with commas between.
func (c *Conn) Addr() string { return c.addr }

// GRPC returns a connection for generated clients, whose calls go to the sidecar in use.
// Those calls are not resent, unless they are made through [Conn.Resend] or [Unary].
func (c *Conn) GRPC() grpc.ClientConnInterface {
	if c.ring != nil {
		return failoverConn{c}
	}
	return c.single
}

// Close fails the calls under way and waits for c's goroutines. A second Close does nothing.
func (c *Conn) Close() error {
	c.mu.Lock()
	wasClosed := c.isClosed()
	c.endLifetime()
	c.mu.Unlock()
	if wasClosed {
		return nil
	}
	c.hooks.Closing()
	var err error
	if c.single != nil {
		err = c.single.Close()
	}
	c.goroutines.Wait()
	return err
}

func (c *Conn) isClosed() bool { return c.lifetime.Err() != nil }

// sleep waits for d. If ctx is done first, it returns the cause.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
