package llm

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"
)

// A delivery tracks whether a request can have reached the server. One that never left has cost
// nothing. One that got no response may have cost a lot.
type delivery struct {
	// err is the error from the base transport.
	err error

	wantedConnection atomic.Bool
	gotConnection    atomic.Bool
}

// watch returns the context to send the request with, which traces its connection.
func (d *delivery) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { d.wantedConnection.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { d.gotConnection.Store(true) },
	})
}

// mayHaveArrived reports whether the request can have reached the server. If the base transport
// does not trace its connections, only a dial error shows that it did not.
func (d *delivery) mayHaveArrived() bool {
	if d.wantedConnection.Load() {
		return d.gotConnection.Load()
	}
	failed, ok := errors.AsType[*net.OpError](d.err)
	return !ok || failed.Op != "dial"
}
