package floor

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/batch"
)

// A Client is one stream to a floor server. It lasts as long as the process.
type Client struct {
	calls *batch.Queue[*pb.Call]

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan error
	broken  error
}

// Dial opens the stream.
func Dial(addr string) (*Client, error) {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(4<<20))
	if err != nil {
		return nil, err
	}
	stream, err := pb.NewAgentServiceClient(conn).Attach(context.Background())
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	c := &Client{waiting: map[uint64]chan error{}}
	c.calls = batch.NewQueue(func(calls []*pb.Call) error { return stream.Send(&pb.AttachRequest{Calls: calls}) })
	go c.receive(stream)
	return c, nil
}

// Write returns once the value is on disk.
func (c *Client) Write(key string, value []byte) error {
	done := make(chan error, 1)
	c.mu.Lock()
	c.lastID++
	id, broken := c.lastID, c.broken
	c.waiting[id] = done
	c.mu.Unlock()
	if broken != nil {
		return broken
	}
	step := &pb.FinishStepRequest{StepId: key, Outcome: &pb.FinishStepRequest_Result{Result: &pb.Value{Kind: &pb.Value_Data{Data: value}}}}
	c.calls.Add(&pb.Call{Id: id, Request: &pb.Call_FinishStep{FinishStep: step}})
	return <-done
}

func (c *Client) receive(stream pb.AgentService_AttachClient) {
	for {
		resp, err := stream.Recv()
		if err != nil {
			c.fail(err)
			return
		}
		c.mu.Lock()
		for _, reply := range resp.GetReplies() {
			var refused error
			if r := reply.GetRefusal(); r != nil {
				refused = errors.New(r.GetMessage())
			}
			c.waiting[reply.GetId()] <- refused
			delete(c.waiting, reply.GetId())
		}
		c.mu.Unlock()
	}
}

func (c *Client) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.broken = err
	for _, done := range c.waiting {
		done <- err
	}
}
