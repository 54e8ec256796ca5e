package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

const (
	pingInterval = 500 * time.Millisecond
	// minSilenceLimit is the number of silent ping intervals after which the client fails over.
	// Intervals are counted and not timed, so a pause of this process counts as one at most.
	minSilenceLimit = 4
	// pingID is the ID of every ping, and of no other call.
	pingID = 0
)

var errSilent = errors.New("it was silent")

// An endpointConn is a connection to one of several sidecars, with its Attach stream. It lasts
// until the stream breaks, or the sidecar refuses a ping or falls silent. It has a socket of its
// own, so its end also cuts off the calls that the shared stream does not carry.
type endpointConn struct {
	pb.AgentService_AttachClient
	endpoint
	conn *grpc.ClientConn
	// ctx is done once the connection has ended, and its cause says why.
	ctx context.Context
	end context.CancelCauseFunc
	// attached is set once a sidecar has accepted the stream.
	attached bool
	// heard is set by each message from the sidecar, and cleared at each ping interval.
	heard atomic.Bool
	// timedOutEarly is set if the connection ended in silence within twice its silence limit.
	timedOutEarly atomic.Bool
}

// connectEndpoint returns either a connection whose sidecar has answered a ping, or one that has ended.
func (c *Conn) connectEndpoint(ctx context.Context, to endpoint, silenceLimit int) *endpointConn {
	e := &endpointConn{endpoint: to}
	e.ctx, e.end = context.WithCancelCause(ctx)
	conn, err := to.newClient(e.dial)
	if err != nil {
		e.end(err)
		return e
	}
	e.conn = conn
	c.goroutines.Go(func() { e.watchSilence(silenceLimit) })
	if err := e.handshake(); err != nil {
		e.end(err)
	}
	return e
}

func (e *endpointConn) isAlive() bool { return e.ctx.Err() == nil }

// dial opens a socket that is closed as soon as the connection ends. Left to itself, gRPC
// would wait for seconds to say goodbye to a sidecar that has stopped reading.
func (e *endpointConn) dial(ctx context.Context, _ string) (net.Conn, error) {
	if err := e.ctx.Err(); err != nil {
		return nil, err
	}
	socket, err := e.endpoint.dial(ctx, "")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(e.ctx, func() { _ = socket.Close() })
	return socket, nil
}

func newPing() *pb.Call { return &pb.Call{Id: pingID, Request: &pb.Call_Ping{Ping: true}} }

// handshake opens the stream, and waits for the answer to a first ping.
func (e *endpointConn) handshake() error {
	ctx := metadata.AppendToOutgoingContext(e.ctx, address.FailoverKey, "true")
	stream, err := attach(ctx, pb.NewAgentServiceClient(e.conn), e.store, grpc.WaitForReady(false))
	if err != nil {
		return err
	}
	e.AgentService_AttachClient = stream
	e.attached = true
	_ = e.Send(&pb.AttachRequest{Calls: []*pb.Call{newPing()}}) // If this fails, Recv says why.
	_, err = e.Recv()
	return err
}

// watchSilence ends the connection after limit silent ping intervals in a row. It closes the
// gRPC connection once that has ended for any reason.
func (e *endpointConn) watchSilence(limit int) {
	defer e.conn.Close()
	silent := 0
	for age := 1; ; age++ {
		if sleep(e.ctx, pingInterval) != nil {
			return
		}
		if e.heard.Swap(false) {
			silent = 0
			continue
		}
		silent++
		if silent == limit {
			e.timedOutEarly.Store(age <= 2*limit)
			e.end(fmt.Errorf("%w for %v", errSilent, time.Duration(limit)*pingInterval))
		}
	}
}

// sendPings needs a goroutine apart from watchSilence, since it blocks while the sidecar does not read.
func (e *endpointConn) sendPings(calls *batch.Queue[*pb.Call]) {
	for sleep(e.ctx, pingInterval) == nil {
		calls.Add(newPing())
	}
}

// Recv returns the stream's next message. It ends the connection if the stream breaks or a ping is refused.
func (e *endpointConn) Recv() (*pb.AttachResponse, error) {
	resp, err := e.AgentService_AttachClient.Recv()
	e.heard.Store(true)
	for _, reply := range resp.GetReplies() {
		if reply.GetId() == pingID && reply.GetRefusal() != nil {
			err = refusal.FromProto(reply.GetRefusal())
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it ended the stream")
	}
	if err != nil {
		e.end(err)
	}
	return resp, err
}

// failure says in words why the connection has ended.
func (e *endpointConn) failure() string {
	cause := context.Cause(e.ctx)
	message := status.Convert(cause).Message()
	if refusal.FromStatus(cause) != nil {
		return message
	}
	if diagnosis := address.Diagnose(e.Text, message); diagnosis != "" && !e.attached {
		return diagnosis
	}
	return address.Cause(message)
}

// explainLoss returns a call's error. If the end of the connection cut the call off, the error
// is codes.Unavailable with the reason, so that the caller knows to make the call again.
func (e *endpointConn) explainLoss(ctx context.Context, err error) error {
	if err == nil || e.isAlive() || ctx.Err() != nil {
		return err
	}
	if code := status.Code(err); code != codes.Canceled && code != codes.Unavailable {
		return err
	}
	return status.Errorf(codes.Unavailable, "lost the sidecar at %s: %s", e.Text, e.failure())
}
