package rpc

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"

	grpcpeer "google.golang.org/grpc/peer"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/peer"
)

// An origin is what is known of a connection's other end. It stands in for the remote
// address, which is all of a connection that gRPC shows to a call.
type origin struct {
	net.Addr
	// surplus marks a connection that is over the limit.
	surplus bool
	conn    net.Conn
	socket  func() (peer.Socket, error)
	// userName is "" if the socket is unknown.
	userName func() string
}

func newOrigin(conn net.Conn, surplus bool) *origin {
	o := &origin{Addr: conn.RemoteAddr(), surplus: surplus, conn: conn}
	o.socket = sync.OnceValues(func() (peer.Socket, error) {
		if !peer.IsLocal(o.Addr) {
			return peer.Socket{}, net.InvalidAddrError("it is on another machine")
		}
		return peer.Of(conn)
	})
	o.userName = sync.OnceValue(func() string {
		socket, err := o.socket()
		if err != nil {
			return ""
		}
		return peer.UserName(socket.UID)
	})
	return o
}

func originOf(ctx context.Context) *origin {
	p, _ := grpcpeer.FromContext(ctx)
	return p.Addr.(*origin)
}

// checkUser refuses a caller who is neither the sidecar's user nor root, or of whom the
// kernel cannot tell.
func (o *origin) checkUser() error {
	const advice = "to admit other users, serve with --tokens, or make them all admins with --allow-other-users"
	socket, err := o.socket()
	switch {
	case !peer.Supported:
		return nil
	case err != nil:
		return refusal.New(pb.Reason_REASON_UNAUTHENTICATED,
			"this sidecar admits only its own user and root, and cannot tell who calls: %v; %s", err, advice)
	case !socket.IsOwnOrRoots():
		return refusal.New(pb.Reason_REASON_UNAUTHENTICATED,
			"this sidecar admits only its own user (%s) and root, and the caller is %s; %s",
			peer.UserName(os.Geteuid()), o.userName(), advice)
	}
	return nil
}

// locate finds the process that an execution's owner names, to tell later whether a broken
// connection means its death.
func (o *origin) locate(owner string) engine.Process {
	if !peer.IsLocal(o.Addr) {
		return engine.Process{}
	}
	socket, _ := o.socket() // No process holds one that is unknown.
	pid, isHere := peer.Process(owner)
	if !isHere {
		// A program that embeds the sidecar need not say who it is.
		return engine.Process{Direct: peer.Supported && socket.IsHeldBy(os.Getpid())}
	}
	if !peer.IsAlive(pid) {
		// The process has died since it made the call, or else it is in another container.
		_, err := peer.Of(o.conn)
		return engine.Process{Direct: errors.Is(err, peer.ErrGone)}
	}
	if socket.IsHeldBy(pid) {
		return engine.Process{Direct: true}
	}
	return engine.Process{Died: sync.OnceValue(func() bool { return peer.Dies(pid) })}
}
