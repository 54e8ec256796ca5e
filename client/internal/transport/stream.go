package transport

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

// quietWait is how long a connection waits for the sidecar before it logs that it is waiting.
const quietWait = 500 * time.Millisecond

// A sharedStream is one Attach stream, which all of a connection's calls share. Calls go out
// in batches, and each reply finds its caller by the call's ID. A stream that has broken is
// never used again: its callers get no reply, and resend their calls on the next stream.
type sharedStream struct {
	// ready is closed once either calls or err is set.
	ready chan struct{}
	calls *batch.Queue[*pb.Call]
	// err is why the stream could not be opened. It is set only if waiting longer is pointless.
	err error

	// The next four fields are used only with several addresses.

	// via is the connection that carries the stream. It is set with calls.
	via *endpointConn
	// allTried is closed once every address has failed outright, and unreachable says how.
	allTried    chan struct{}
	unreachable error
	// forbidden is set with err if the sidecars refused the caller's credentials.
	forbidden error

	mu sync.Mutex
	// pending has a channel for each call that awaits its reply. It is nil once the stream has broken.
	pending map[uint64]chan *pb.Reply
}

// Connect waits until the shared stream is open.
func (c *Conn) Connect(ctx context.Context) error {
	_, err := c.awaitStream(ctx)
	return err
}

// awaitStream returns the shared stream once it is open. An open stream is returned even if ctx is done.
func (c *Conn) awaitStream(ctx context.Context) (*sharedStream, error) {
	s, err := c.currentStream()
	if err != nil {
		return nil, err
	}
	if s.isReady() {
		return s, s.err
	}
	select {
	case <-s.ready:
		return s, s.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the sidecar at %s: %w", c.addr, context.Cause(ctx))
	}
}

func (s *sharedStream) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

// currentStream returns the shared stream, which may not be open yet. If there is none, it starts one.
func (c *Conn) currentStream() (*sharedStream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return nil, ErrClosed
	}
	if c.stream == nil {
		s := &sharedStream{
			ready:    make(chan struct{}),
			allTried: make(chan struct{}),
			pending:  map[uint64]chan *pb.Reply{},
		}
		c.stream = s
		c.goroutines.Go(func() { c.runStream(s) })
	}
	return c.stream, nil
}

// runStream opens s, and delivers its replies until it breaks.
func (c *Conn) runStream(s *sharedStream) {
	ctx, cancel := context.WithCancel(c.lifetime)
	defer cancel()
	attached, err := c.openStream(ctx, cancel, s)
	if err != nil {
		c.forgetStream()
		s.err = err
		close(s.ready)
		return
	}

	opened := time.Now()
	s.calls = batch.NewQueue(func(calls []*pb.Call) error { return attached.Send(&pb.AttachRequest{Calls: calls}) })
	close(s.ready)
	if s.via != nil {
		c.goroutines.Go(func() { s.via.sendPings(s.calls) })
	}
	c.receive(s, attached)
	cancel()
	s.calls.Close()
	// A stream that fails at once must not be opened again in a tight loop.
	_ = sleep(c.lifetime, resendDelay-time.Since(opened))

	c.forgetStream()
	s.failPending()
	c.hooks.StreamBroke()
}

func (c *Conn) openStream(ctx context.Context, cancel func(), s *sharedStream) (pb.AgentService_AttachClient, error) {
	if c.ring == nil {
		return c.attachSingle(ctx, cancel)
	}
	via, err := c.findSidecar(ctx, s)
	if err != nil {
		return nil, err
	}
	s.via = via
	return via, nil
}

// forgetStream makes the next call start a new stream.
func (c *Conn) forgetStream() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stream = nil
}

// attachSingle opens a stream to the only address, and waits for the sidecar if it is away.
// If no sidecar has ever answered there, it calls cancel once the time for a first contact is up.
func (c *Conn) attachSingle(ctx context.Context, cancel func()) (pb.AgentService_AttachClient, error) {
	c.mu.Lock()
	contacted := c.contacted
	c.mu.Unlock()
	notice := time.AfterFunc(quietWait, func() { c.config.Log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr) })
	firstContact := time.AfterFunc(c.config.FirstContact, func() {
		if !contacted {
			cancel()
		}
	})

	agent := pb.NewAgentServiceClient(c.single)
	stream, err := attach(ctx, agent, c.store, grpc.WaitForReady(true))
	logged := false
	for status.Code(err) == codes.Unavailable {
		busy := refusal.FromStatus(err)
		if busy == nil && contacted {
			break
		}
		if busy != nil && !logged { // Only a sidecar sends a refusal, so this one is worth waiting for.
			firstContact.Stop()
			c.config.Log.Warn("waiting for the Stepkeep sidecar", "addr", c.addr, "reason", busy.Message)
			logged = true
		}
		if sleep(ctx, resendDelay) != nil {
			break
		}
		stream, err = attach(ctx, agent, c.store, grpc.WaitForReady(true))
	}
	firstContact.Stop()
	noticeFired := !notice.Stop()
	if noticeFired && err == nil {
		c.config.Log.Info("reached the Stepkeep sidecar", "addr", c.addr)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.isClosed():
		return nil, ErrClosed
	case status.Code(err) == codes.Unauthenticated && refusal.FromStatus(err) != nil:
		return nil, refusal.FromStatus(err)
	case err != nil && !contacted:
		return nil, noSidecarAt(c.addr, err)
	case err != nil:
		return brokenStream{err: err}, nil
	}
	c.contacted = true
	return stream, nil
}

func noSidecarAt(addr string, err error) error {
	message := status.Convert(err).Message()
	if cause := address.Diagnose(addr, message); cause != "" {
		return fmt.Errorf("%w: %s", ErrNoSidecar, cause)
	}
	return fmt.Errorf("%w at %s; start one with: stepkeep serve (%s)", ErrNoSidecar, addr, message)
}

// attach opens an Attach stream, and checks that a sidecar has accepted it.
func attach(ctx context.Context, agent pb.AgentServiceClient, store *storePin, wait grpc.CallOption) (pb.AgentService_AttachClient, error) {
	stream, err := agent.Attach(ctx, wait)
	if err != nil {
		return nil, err
	}
	// Only a sidecar sends headers. Any other gRPC server ends the stream, and Recv says why.
	header, _ := stream.Header()
	if header == nil {
		_, err = stream.Recv()
	}
	store.pinFirst(header)
	return stream, err
}

// A brokenStream stands in for a stream that broke while it was being opened, so that its
// calls are resent like those of any other broken stream.
type brokenStream struct {
	grpc.ClientStream
	err error
}

func (s brokenStream) Send(*pb.AttachRequest) error      { return s.err }
func (s brokenStream) Recv() (*pb.AttachResponse, error) { return nil, s.err }

// receive hands out what the sidecar sends, until the stream breaks.
func (c *Conn) receive(s *sharedStream, attached pb.AgentService_AttachClient) {
	for {
		resp, err := attached.Recv()
		if err != nil {
			return
		}
		s.deliver(resp.GetReplies())
		for _, lease := range resp.GetChangedLeases() {
			c.hooks.LeaseChanged(lease)
		}
	}
}

func (s *sharedStream) deliver(replies []*pb.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, reply := range replies {
		if caller := s.pending[reply.GetId()]; caller != nil {
			delete(s.pending, reply.GetId())
			caller <- reply
		}
	}
}

// failPending wakes every caller that awaits a reply, so that it resends its call.
func (s *sharedStream) failPending() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, caller := range s.pending {
		close(caller)
	}
	s.pending = nil
}

// exchange sends a call once and waits for its reply. The reply is nil if the stream broke
// first. If ctx is done first, exchange tells the sidecar to abandon the call.
func (s *sharedStream) exchange(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	reply := make(chan *pb.Reply, 1)
	s.mu.Lock()
	if s.pending == nil {
		s.mu.Unlock()
		return nil, nil
	}
	s.pending[call.GetId()] = reply
	s.mu.Unlock()
	s.calls.Add(call)

	select {
	case r := <-reply:
		return r, nil
	case <-ctx.Done():
		s.mu.Lock()
		delete(s.pending, call.GetId())
		s.mu.Unlock()
		s.calls.Add(&pb.Call{Id: call.GetId(), Request: &pb.Call_Abandon{Abandon: true}})
		return nil, context.Cause(ctx)
	}
}
