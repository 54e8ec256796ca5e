package transport

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"github.com/stepkeep/stepkeep/internal/address"
)

// An endpoint is a sidecar's address, with the options for reaching it.
type endpoint struct {
	address.Sidecar
	store   *storePin
	options []grpc.DialOption
}

func (e endpoint) dial(ctx context.Context, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, e.Network, e.Target)
}

// newClient returns a gRPC connection that gets its sockets from dial.
func (e endpoint) newClient(dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	authority := e.Target
	if e.Network == "unix" {
		authority = "localhost"
	}
	defaults := []grpc.DialOption{
		grpc.WithAuthority(authority),
		grpc.WithContextDialer(dial),
		// The backoff is short because a restarted sidecar keeps a local stream's leases for only two seconds.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay:  10 * time.Millisecond,
				Multiplier: 1.5,
				Jitter:     0.2,
				MaxDelay:   250 * time.Millisecond,
			},
			MinConnectTimeout: 10 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithStaticStreamWindowSize(1 << 20),
		grpc.WithStaticConnWindowSize(4 << 20),
	}
	conn, err := grpc.NewClient("passthrough:///sidecar", append(defaults, e.options...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot dial %s: %w", e.Text, err)
	}
	return conn, nil
}
