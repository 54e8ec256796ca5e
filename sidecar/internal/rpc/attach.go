package rpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/batch"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

const (
	// maxCalls is how many calls of a stream are served at once. Beyond it the
	// stream is not read, which holds back the peer.
	maxCalls = 256
	// maxQueued is how many more calls of a stream may wait for their workflows' next commits.
	maxQueued = 4096
	// maxAwaits is how many blocking calls a stream may have open.
	maxAwaits = 100_000
	// pulse is how often a peer that fails over hears that the sidecar lives.
	pulse = 500 * time.Millisecond
)

// An attachment is one Attach stream.
type attachment struct {
	*Server
	ctx       context.Context
	principal *principal
	caller    engine.Caller
	replies   *batch.Queue[*pb.Reply]
	pinged    atomic.Bool // It is cleared at each beat.

	calls    chan job // It goes to idle handlers, whose stacks have grown already.
	handlers int
	// running has an element for each call that is being served and is not queued.
	running chan struct{}
	busy    sync.WaitGroup

	mu      sync.Mutex
	awaits  map[uint64]context.CancelFunc
	changed []string
}

// A job is a call to serve.
type job struct {
	*pb.Call
	method *attachedMethod
	// unserved counts the calls of its message that have yet to be served.
	unserved *sync.WaitGroup
}

func (s *Server) attach(stream *grpc.GenericServerStream[pb.AttachRequest, pb.AttachResponse]) error {
	// The header also tells the peer that this is a sidecar.
	if err := stream.SendHeader(metadata.Pairs(address.StoreKey, s.storeID)); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	a := &attachment{
		Server:    s,
		ctx:       ctx,
		principal: principalOf(ctx),
		caller:    principalOf(ctx).caller(),
		calls:     make(chan job),
		running:   make(chan struct{}, maxCalls),
		awaits:    map[uint64]context.CancelFunc{},
	}
	a.replies = batch.NewQueue(func(replies []*pb.Reply) error {
		a.mu.Lock()
		changed := a.changed
		a.changed = nil
		a.mu.Unlock()
		return stream.Send(&pb.AttachResponse{Replies: replies, ChangedLeases: changed})
	})
	failsOver := slices.Contains(metadata.ValueFromIncomingContext(ctx, address.FailoverKey), "true")
	locate := originOf(ctx).locate
	if failsOver { // Its broken stream may only mean that it has moved.
		locate = nil
	}
	a.caller.Session = s.engine.Attach(locate, a.notify)
	var beating sync.WaitGroup
	if failsOver {
		s.engine.NoteFailover()
		beating.Go(a.beat)
	}

	// A goroutine reads the stream. When the server stops, a read returns only after this handler
	// has.
	var intake sync.Mutex
	received := make(chan error, 1)
	go func() {
		for {
			req := &pb.AttachRequest{}
			held, err := s.receive(ctx, req, stream.RecvMsg)
			intake.Lock()
			if err != nil || ctx.Err() != nil || s.stopping.Err() != nil {
				intake.Unlock()
				held.leave()
				received <- err
				return
			}
			a.dispatchAll(req.GetCalls(), held)
			intake.Unlock()
		}
	}()
	var err error
	select {
	case err = <-received:
	case <-s.stopping.Done():
	case <-ctx.Done(): // That happens when its token is revoked, for instance.
		err = ctx.Err()
	}

	intake.Lock()
	close(a.calls)
	a.abandonAll()
	a.busy.Wait()
	cancel()
	intake.Unlock()
	beating.Wait()
	a.replies.Close()

	// The peer of a stopping sidecar is alive, and comes back for its leases.
	if s.stopping.Err() != nil {
		return errStopping
	}
	s.engine.Detach(context.WithoutCancel(ctx), a.caller.Session)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (a *attachment) notify(lease string) {
	a.mu.Lock()
	a.changed = append(a.changed, lease)
	a.mu.Unlock()
	a.replies.Poke()
}

// dispatchAll hands out the calls of one message. A large message holds a place in the intake until
// all of them have been served.
func (a *attachment) dispatchAll(calls []*pb.Call, held *place) {
	unserved := &sync.WaitGroup{}
	for _, call := range calls {
		a.dispatch(call, unserved)
	}
	if held != nil {
		a.busy.Go(func() {
			unserved.Wait()
			held.leave()
		})
	}
}

func (a *attachment) dispatch(call *pb.Call, unserved *sync.WaitGroup) {
	switch call.GetRequest().(type) {
	case *pb.Call_Abandon:
		a.mu.Lock()
		if abandon := a.awaits[call.GetId()]; abandon != nil {
			abandon()
		}
		a.mu.Unlock()
		return
	case *pb.Call_Ping:
		a.pinged.Store(true)
		reply := &pb.Reply{Id: call.GetId(), Response: &pb.Reply_Ping{Ping: true}}
		if err := a.ready(); err != nil {
			reply = refuse(call, err)
		}
		a.replies.Add(reply)
		return
	}
	m := a.methodOf(call)
	if m == nil {
		a.replies.Add(refuse(call, invalid("the call has no request that this sidecar knows")))
		return
	}
	if m.blocks {
		a.await(m, call)
		return
	}
	next := job{call, m, unserved}
	unserved.Add(1)
	a.running <- struct{}{}
	select {
	case a.calls <- next:
		return
	default:
	}
	if a.handlers == maxCalls+maxQueued {
		a.calls <- next
		return
	}
	a.handlers++
	a.busy.Go(func() { a.handle(next) })
}

// handle serves a job, and then others until the stream ends. Each job comes with a place in
// running, which it gives up when it has been served or has joined its workflow's queue.
func (a *attachment) handle(next job) {
	isRunning := false
	stopRunning := func() {
		if isRunning {
			isRunning = false
			<-a.running
		}
	}
	runAgain := func() {
		a.running <- struct{}{}
		isRunning = true
	}
	ctx := engine.OnQueued(a.ctx, stopRunning, runAgain)
	for ok := true; ok; next, ok = <-a.calls {
		isRunning = true
		a.replies.Add(a.serve(ctx, next.method, next.Call))
		stopRunning()
		next.unserved.Done()
	}
}

// beat sends a sign of life in place of the answers to pings that have not been read yet. Pings can
// wait behind calls that are held back, or behind a large value on a slow network. A peer would take
// that silence for a frozen sidecar, and would keep failing over with nothing done.
func (a *attachment) beat() {
	for {
		select {
		case <-time.After(pulse):
		case <-a.ctx.Done():
			return
		}
		if !a.pinged.Swap(false) && a.ready() == nil {
			a.replies.Poke()
		}
	}
}

func (a *attachment) await(m *attachedMethod, call *pb.Call) {
	ctx, abandon := context.WithCancel(a.ctx)
	a.mu.Lock()
	admitted := len(a.awaits) < maxAwaits && a.awaits[call.GetId()] == nil
	if admitted {
		a.awaits[call.GetId()] = abandon
	}
	a.mu.Unlock()
	if !admitted {
		abandon()
		a.replies.Add(refuse(call, refusal.New(pb.Reason_REASON_LIMIT, "a stream may have %d await calls open, each with an ID of its own",
			maxAwaits)))
		return
	}
	a.busy.Go(func() {
		defer abandon()
		reply := a.serve(ctx, m, call)
		a.mu.Lock()
		delete(a.awaits, call.GetId())
		a.mu.Unlock()
		a.replies.Add(reply)
	})
}

func (a *attachment) abandonAll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, abandon := range a.awaits {
		abandon()
	}
}

// methodOf returns nil if the call has no request that this sidecar knows.
func (a *attachment) methodOf(call *pb.Call) *attachedMethod {
	field := call.ProtoReflect().WhichOneof(callRequest)
	if field == nil {
		return nil
	}
	return a.attachable[field.Number()]
}

func (a *attachment) serve(ctx context.Context, m *attachedMethod, call *pb.Call) *pb.Reply {
	if err := a.authorize(a.principal, m.name); err != nil {
		return refuse(call, a.turnAway(err))
	}
	request := call.ProtoReflect().Get(m.request).Message().Interface()
	response, err := m.call(ctx, a.caller, request)
	if err != nil {
		return refuse(call, err)
	}
	reply := &pb.Reply{Id: call.GetId()}
	reply.ProtoReflect().Set(m.reply, protoreflect.ValueOfMessage(response.ProtoReflect()))
	return reply
}

func refuse(c *pb.Call, err error) *pb.Reply {
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		r = refusal.New(pb.Reason_REASON_UNAVAILABLE, "the call was cut short; send it again")
	}
	return &pb.Reply{Id: c.GetId(), Response: &pb.Reply_Refusal{Refusal: r.Proto()}}
}
