package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

const (
	pingInterval = 500 * time.Millisecond
	// minPatience is for how many intervals in a row a sidecar may say nothing. They are
	// counted and not timed, so that a pause of this process counts as one at most.
	minPatience = 4
	// pingID is the ID of every ping, and of no other call.
	pingID = 0
)

var errSilent = errors.New("it was silent")

// A stay is the time that a client with several addresses spends with one sidecar, and
// its Attach stream. It has a connection of its own, so that its end cuts off every call.
type stay struct {
	pb.AgentService_AttachClient
	endpoint
	conn *grpc.ClientConn
	// ctx is done once the stay has ended, and its cause says why.
	ctx     context.Context
	leave   context.CancelCauseFunc
	greeted bool
	heard   atomic.Bool
	// brief says that it ended in silence within twice its patience.
	brief atomic.Bool
}

// visit returns a stay whose sidecar has answered a ping, or else one that has ended.
func (c *Client) visit(ctx context.Context, e endpoint, patience int) *stay {
	s := &stay{endpoint: e}
	s.ctx, s.leave = context.WithCancelCause(ctx)
	var err error
	s.conn, err = e.open(s.dial)
	if err == nil {
		c.goroutines.Go(func() { s.watch(patience) })
		err = s.greet()
	}
	if err != nil {
		s.leave(err)
	}
	return s
}

// dial makes a socket that closes with the stay. gRPC would wait for seconds to take
// leave of a sidecar that has stopped reading.
func (s *stay) dial(ctx context.Context, _ string) (net.Conn, error) {
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	socket, err := s.endpoint.dial(ctx, "")
	if err == nil {
		context.AfterFunc(s.ctx, func() { _ = socket.Close() })
	}
	return socket, err
}

func newPing() *pb.Call { return &pb.Call{Id: pingID, Request: &pb.Call_Ping{Ping: true}} }

func (s *stay) greet() (err error) {
	ctx := metadata.AppendToOutgoingContext(s.ctx, address.FailoverKey, "true")
	s.AgentService_AttachClient, err = greet(ctx, pb.NewAgentServiceClient(s.conn), s.store, false)
	if err != nil {
		return err
	}
	s.greeted = true
	_ = s.Send(&pb.AttachRequest{Calls: []*pb.Call{newPing()}}) // Recv tells what went wrong
	_, err = s.Recv()
	return err
}

// watch ends the stay if the sidecar is silent, and closes the connection when it has ended.
func (s *stay) watch(patience int) {
	defer s.conn.Close()
	for age, silence := 1, 0; sleep(s.ctx, pingInterval) == nil; age++ {
		silence++
		if s.heard.Swap(false) {
			silence = 0
		} else if silence == patience {
			s.brief.Store(age <= 2*patience)
			s.leave(fmt.Errorf("%w for %v", errSilent, time.Duration(patience)*pingInterval))
		}
	}
}

// ping runs apart from watch, since it blocks while the sidecar does not read.
func (s *stay) ping(calls *batch.Queue[*pb.Call]) {
	for sleep(s.ctx, pingInterval) == nil {
		calls.Add(newPing())
	}
}

// Recv ends the stay if the stream breaks or a ping is refused.
func (s *stay) Recv() (*pb.AttachResponse, error) {
	resp, err := s.AgentService_AttachClient.Recv()
	s.heard.Store(true)
	for _, reply := range resp.GetReplies() {
		if reply.GetId() == pingID && reply.GetRefusal() != nil {
			err = refusal.FromProto(reply.GetRefusal())
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it ended the stream")
	}
	if err != nil {
		s.leave(err)
	}
	return resp, err
}
