package rpc

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// maxSurplus is how many connections over the limit are kept to be told so.
	// Any more are closed without a word.
	maxSurplus = 64
	// surplusTime is how long each is kept. Its client then connects again.
	surplusTime = time.Second
)

// A boundedListener limits the connections that are served.
type boundedListener struct {
	net.Listener
	served, surplus *semaphore.Weighted
}

func (l boundedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		switch {
		case err != nil:
			return nil, err
		case l.served.TryAcquire(1):
			return bound(conn, newOrigin(conn, false), l.served), nil
		case l.surplus.TryAcquire(1):
			conn = bound(conn, newOrigin(conn, true), l.surplus)
			time.AfterFunc(surplusTime, func() { _ = conn.Close() })
			return conn, nil
		}
		_ = conn.Close()
	}
}

type boundedConn struct {
	net.Conn
	remote  net.Addr
	release func()
}

func bound(conn net.Conn, remote net.Addr, room *semaphore.Weighted) net.Conn {
	return &boundedConn{conn, remote, sync.OnceFunc(func() { room.Release(1) })}
}

func (c *boundedConn) RemoteAddr() net.Addr { return c.remote }

func (c *boundedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}
