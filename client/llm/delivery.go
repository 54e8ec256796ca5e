package llm

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"
)

// A delivery tells a request that never left, and so cost nothing, from one that got no response.
type delivery struct {
	// err is that of the base transport.
	err error

	wantedConnection atomic.Bool
	gotConnection    atomic.Bool
}

// watch returns the context to send the request with.
func (d *delivery) watch(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { d.wantedConnection.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { d.gotConnection.Store(true) },
	})
}

// mayHaveArrived goes by the error alone if the base transport reports nothing of its connections.
func (d *delivery) mayHaveArrived() bool {
	if d.wantedConnection.Load() {
		return d.gotConnection.Load()
	}
	failed, ok := errors.AsType[*net.OpError](d.err)
	return !ok || failed.Op != "dial"
}
