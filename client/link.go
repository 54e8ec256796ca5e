package client

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

const (
	// resendDelay spaces the tries of a call that the sidecar could not take.
	resendDelay = 50 * time.Millisecond
	// quietWait is how long the client waits for the sidecar before it says so.
	quietWait = 500 * time.Millisecond
	// reminderDelay spaces the lines that say so, however many calls wait.
	reminderDelay = 10 * time.Second
)

// A link is one Attach stream, which all of a client's calls share.
type link struct {
	ready chan struct{} // closed once calls is set, or err
	calls *batch.Queue[*pb.Call]
	err   error // set if waiting for the sidecar is pointless

	// With several addresses:
	stay      *stay         // set with calls
	vain      chan struct{} // closed once each has been tried in vain, and troubles is set
	troubles  error
	forbidden error // set with err: the refusal of the token, as gRPC gave it

	mu      sync.Mutex
	replies map[uint64]chan *pb.Reply // nil once the stream has broken
}

// currentLink returns the link, which may not be up yet.
func (c *Client) currentLink() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, ErrClosed
	}
	if c.link == nil {
		l := &link{ready: make(chan struct{}), vain: make(chan struct{}), replies: map[uint64]chan *pb.Reply{}}
		c.link = l
		c.goroutines.Go(func() { c.runLink(l) })
	}
	return c.link, nil
}

// connect returns the link, once it is up.
func (c *Client) connect(ctx context.Context) (*link, error) {
	l, err := c.currentLink()
	if err != nil {
		return nil, err
	}
	select {
	case <-l.ready:
	default:
		select {
		case <-l.ready:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the sidecar at %s: %w", c.addr, context.Cause(ctx))
		}
	}
	return l, l.err
}

func (c *Client) runLink(l *link) {
	ctx, cancel := context.WithCancel(c.life)
	defer cancel()
	var stream pb.AgentService_AttachClient
	var err error
	if c.ring == nil {
		stream, err = c.attach(ctx, cancel)
	} else if l.stay, err = c.search(ctx, l); err == nil {
		stream = l.stay
	}
	if err == nil {
		opened := time.Now()
		l.calls = batch.NewQueue(func(calls []*pb.Call) error { return stream.Send(&pb.AttachRequest{Calls: calls}) })
		close(l.ready)
		if l.stay != nil {
			c.goroutines.Go(func() { l.stay.ping(l.calls) })
		}
		c.receive(l, stream)
		cancel()
		l.calls.Close()
		// A stream that fails at once must not be opened in a tight loop.
		_ = sleep(c.life, resendDelay-time.Since(opened))
	}

	c.mu.Lock()
	c.link = nil
	c.mu.Unlock()
	if err != nil {
		l.err = err
		close(l.ready)
		return
	}
	l.mu.Lock()
	for _, reply := range l.replies {
		close(reply)
	}
	l.replies = nil
	l.mu.Unlock()
	for _, x := range c.running() {
		x.renew() // to claim its lease on the next stream
	}
}

// attach opens a stream, and waits for the sidecar if it is away.
func (c *Client) attach(ctx context.Context, giveUp func()) (pb.AgentService_AttachClient, error) {
	c.mu.Lock()
	contacted := c.contacted
	c.mu.Unlock()
	notice := time.AfterFunc(quietWait, func() { c.settings.log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr) })
	patience := time.AfterFunc(c.settings.firstContact, func() {
		if !contacted {
			giveUp()
		}
	})
	stream, err := greet(ctx, c.agent, c.store, true)
	for told := false; status.Code(err) == codes.Unavailable; stream, err = greet(ctx, c.agent, c.store, true) {
		full := refusal.FromStatus(err)
		if full != nil && !told { // it is a sidecar, so it is worth waiting for
			patience.Stop()
			c.settings.log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", full.Message)
			told = true
		}
		if contacted && full == nil || sleep(ctx, resendDelay) != nil {
			break
		}
	}
	patience.Stop()
	if waited := !notice.Stop(); waited && err == nil {
		c.settings.log.Info("reached the Stepkeep sidecar", "addr", c.addr)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.life.Err() != nil:
		return nil, ErrClosed
	case status.Code(err) == codes.Unauthenticated && refusal.FromStatus(err) != nil:
		return nil, refused(refusal.FromStatus(err))
	case err != nil && !contacted:
		if cause := address.Diagnose(c.addr, status.Convert(err).Message()); cause != "" {
			return nil, fmt.Errorf("%w: %s", ErrNoSidecar, cause)
		}
		return nil, fmt.Errorf("%w at %s; start one with: stepkeep serve (%s)", ErrNoSidecar, c.addr, status.Convert(err).Message())
	case err != nil:
		return brokenStream{err: err}, nil
	}
	c.contacted = true
	return stream, nil
}

// greet opens a stream, and checks that a sidecar has let it in.
func greet(ctx context.Context, agent pb.AgentServiceClient, store *storePin, wait bool) (pb.AgentService_AttachClient, error) {
	stream, err := agent.Attach(ctx, grpc.WaitForReady(wait))
	if err == nil {
		// Only a sidecar sends headers; another gRPC server ends the stream.
		header, _ := stream.Header()
		if header == nil {
			_, err = stream.Recv()
		}
		store.meet(header)
	}
	return stream, err
}

// A brokenStream stands for one that broke as it was opened, so that its calls
// are sent again like any others.
type brokenStream struct {
	grpc.ClientStream
	err error
}

func (s brokenStream) Send(*pb.AttachRequest) error      { return s.err }
func (s brokenStream) Recv() (*pb.AttachResponse, error) { return nil, s.err }

func (c *Client) receive(l *link, stream pb.AgentService_AttachClient) {
	for {
		resp, err := stream.Recv()
		if err != nil {
			return
		}
		l.mu.Lock()
		for _, reply := range resp.GetReplies() {
			if caller := l.replies[reply.GetId()]; caller != nil {
				delete(l.replies, reply.GetId())
				caller <- reply
			}
		}
		l.mu.Unlock()
		for _, lease := range resp.GetChangedLeases() {
			c.mu.Lock()
			x := c.executions[lease]
			c.mu.Unlock()
			if x != nil {
				x.renew()
			}
		}
	}
}

// exchange sends a call once. The reply is nil if the stream broke first.
func (l *link) exchange(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	reply := make(chan *pb.Reply, 1)
	l.mu.Lock()
	if l.replies == nil {
		l.mu.Unlock()
		return nil, nil
	}
	l.replies[call.GetId()] = reply
	l.mu.Unlock()
	l.calls.Add(call)

	select {
	case r := <-reply:
		return r, nil
	case <-ctx.Done():
		l.mu.Lock()
		delete(l.replies, call.GetId())
		l.mu.Unlock()
		l.calls.Add(&pb.Call{Id: call.GetId(), Request: &pb.Call_Abandon{Abandon: true}})
		return nil, context.Cause(ctx)
	}
}

// call sends a call until the sidecar answers it. Every call is safe to repeat.
func (c *Client) call(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	reply, _, err := c.timedCall(ctx, call)
	return reply, err
}

// timedCall also returns when the call was last sent.
func (c *Client) timedCall(ctx context.Context, call *pb.Call) (reply *pb.Reply, sent time.Time, err error) {
	call.Id = c.calls.Add(1)
	for {
		l, err := c.connect(ctx)
		if err != nil {
			return nil, sent, err
		}
		sent = time.Now()
		reply, err = l.exchange(ctx, call)
		if err != nil {
			return nil, sent, err
		}
		switch r := reply.GetRefusal(); {
		case reply == nil:
			continue
		case r == nil:
			return reply, sent, nil
		case r.GetReason() != pb.Reason_REASON_UNAVAILABLE:
			return nil, sent, refused(refusal.FromProto(r))
		default:
			c.sayWaiting(r.GetMessage())
		}
		if err := sleep(ctx, resendDelay); err != nil {
			return nil, sent, err
		}
	}
}

// sayWaiting logs that a call must be sent again, unless that was said lately of any call.
func (c *Client) sayWaiting(reason string) {
	c.mu.Lock()
	due := time.Since(c.saidWaiting) >= reminderDelay
	if due {
		c.saidWaiting = time.Now()
	}
	c.mu.Unlock()
	if due {
		c.settings.log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", reason)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// shutdownGrace is how long the sidecar gets to take finished work once the
// caller's context is done.
const shutdownGrace = 5 * time.Second

// patiently makes a call whose outcome matters even if ctx is done. It is then
// sent once more, with time to spare for a value of the given size.
func patiently[R any](ctx context.Context, size int, try func(context.Context) (R, error)) (R, error) {
	if ctx.Err() == nil {
		if reply, err := try(ctx); err == nil || ctx.Err() == nil {
			return reply, err
		}
	}
	const slowest = 10 << 20 // bytes a second
	grace, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), shutdownGrace+time.Duration(size/slowest)*time.Second, ctx.Err())
	defer cancel()
	return try(grace)
}
