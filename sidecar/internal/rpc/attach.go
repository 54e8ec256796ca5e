package rpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"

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
	pinged    atomic.Bool // since the last beat

	calls    chan job // to idle goroutines, whose stacks have grown already
	handlers int
	busy     sync.WaitGroup

	mu      sync.Mutex
	awaits  map[uint64]context.CancelFunc
	changed []string
}

// A job is a call to serve.
type job struct {
	*pb.Call
	// unserved counts the calls of its message that have yet to be served.
	unserved *sync.WaitGroup
}

func (s agentService) Attach(stream pb.AgentService_AttachServer) error {
	if err := stream.SendHeader(metadata.Pairs(address.StoreKey, s.storeID)); err != nil { // it tells the peer that this is a sidecar
		return err
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	a := &attachment{Server: s.Server, ctx: ctx, principal: principalOf(ctx), caller: principalOf(ctx).caller(), calls: make(chan job), awaits: map[uint64]context.CancelFunc{}}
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

	// Recv returns only when the handler has, if the server is what stops.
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
	case <-ctx.Done(): // as when its token is revoked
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

// dispatchAll leaves the place of a large message once its calls have been served.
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
	case *pb.Call_AwaitStep, *pb.Call_AwaitWorkflow, *pb.Call_AwaitWork:
		a.await(call)
		return
	}
	next := job{call, unserved}
	unserved.Add(1)
	select {
	case a.calls <- next:
		return
	default:
	}
	if a.handlers == maxCalls {
		a.calls <- next
		return
	}
	a.handlers++
	a.busy.Go(func() {
		for ok := true; ok; next, ok = <-a.calls {
			a.replies.Add(a.serve(a.ctx, next.Call))
			next.unserved.Done()
		}
	})
}

// beat stands in for the answers to pings that have not been read: they may wait behind
// calls that are held back, or behind a large value on a slow network. A peer that took
// that for a frozen sidecar would leave each one with nothing done.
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

func (a *attachment) await(call *pb.Call) {
	ctx, abandon := context.WithCancel(a.ctx)
	a.mu.Lock()
	admitted := len(a.awaits) < maxAwaits && a.awaits[call.GetId()] == nil
	if admitted {
		a.awaits[call.GetId()] = abandon
	}
	a.mu.Unlock()
	if !admitted {
		abandon()
		a.replies.Add(refuse(call, refusal.New(pb.Reason_REASON_LIMIT, "a stream may have %d await calls open, each with an ID of its own", maxAwaits)))
		return
	}
	a.busy.Go(func() {
		defer abandon()
		reply := a.serve(ctx, call)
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

var callRequest = (*pb.Call)(nil).ProtoReflect().Descriptor().Oneofs().ByName("request")

// permits applies the rule of a call's unary form, whose request it has.
func (a *attachment) permits(c *pb.Call) error {
	if field := c.ProtoReflect().WhichOneof(callRequest); field != nil {
		return a.principal.may(strings.TrimSuffix(string(field.Message().Name()), "Request"))
	}
	return nil
}

func (a *attachment) serve(ctx context.Context, c *pb.Call) *pb.Reply {
	reply := &pb.Reply{Id: c.GetId()}
	err := a.permits(c)
	if err != nil {
		return refuse(c, a.turnAway(err))
	}
	switch req := c.GetRequest().(type) {
	case *pb.Call_OpenWorkflow:
		r := &pb.Reply_OpenWorkflow{}
		r.OpenWorkflow, err = call(ctx, a.caller, req.OpenWorkflow, a.engine.OpenWorkflow)
		reply.Response = r
	case *pb.Call_BeginStep:
		r := &pb.Reply_BeginStep{}
		r.BeginStep, err = call(ctx, a.caller, req.BeginStep, a.engine.BeginStep)
		reply.Response = r
	case *pb.Call_FinishStep:
		r := &pb.Reply_FinishStep{}
		r.FinishStep, err = call(ctx, a.caller, req.FinishStep, a.engine.FinishStep)
		reply.Response = r
	case *pb.Call_CloseWorkflow:
		r := &pb.Reply_CloseWorkflow{}
		r.CloseWorkflow, err = call(ctx, a.caller, req.CloseWorkflow, a.engine.CloseWorkflow)
		reply.Response = r
	case *pb.Call_RenewLease:
		r := &pb.Reply_RenewLease{}
		r.RenewLease, err = call(ctx, a.caller, req.RenewLease, a.engine.RenewLease)
		reply.Response = r
	case *pb.Call_ReportProgress:
		r := &pb.Reply_ReportProgress{}
		r.ReportProgress, err = call(ctx, a.caller, req.ReportProgress, a.engine.ReportProgress)
		reply.Response = r
	case *pb.Call_ReadOutcomes:
		r := &pb.Reply_ReadOutcomes{}
		r.ReadOutcomes, err = call(ctx, a.caller, req.ReadOutcomes, a.engine.ReadOutcomes)
		reply.Response = r
	case *pb.Call_AwaitStep:
		r := &pb.Reply_AwaitStep{}
		r.AwaitStep, err = call(ctx, a.caller, req.AwaitStep, a.engine.AwaitStep)
		reply.Response = r
	case *pb.Call_AwaitWorkflow:
		r := &pb.Reply_AwaitWorkflow{}
		r.AwaitWorkflow, err = call(ctx, a.caller, req.AwaitWorkflow, a.engine.AwaitWorkflow)
		reply.Response = r
	case *pb.Call_StartWorkflow:
		r := &pb.Reply_StartWorkflow{}
		r.StartWorkflow, err = call(ctx, a.caller, req.StartWorkflow, a.engine.StartWorkflow)
		reply.Response = r
	case *pb.Call_AwaitWork:
		r := &pb.Reply_AwaitWork{}
		r.AwaitWork, err = call(ctx, a.caller, req.AwaitWork, a.engine.AwaitWork)
		reply.Response = r
	case *pb.Call_SignalWorkflow:
		r := &pb.Reply_SignalWorkflow{}
		r.SignalWorkflow, err = call(ctx, a.caller, req.SignalWorkflow, a.engine.SignalWorkflow)
		reply.Response = r
	case *pb.Call_RecordSpend:
		r := &pb.Reply_RecordSpend{}
		r.RecordSpend, err = call(ctx, a.caller, req.RecordSpend, a.engine.RecordSpend)
		reply.Response = r
	case *pb.Call_SaveCheckpoint:
		r := &pb.Reply_SaveCheckpoint{}
		r.SaveCheckpoint, err = call(ctx, a.caller, req.SaveCheckpoint, a.engine.SaveCheckpoint)
		reply.Response = r
	case *pb.Call_LoadCheckpoint:
		r := &pb.Reply_LoadCheckpoint{}
		r.LoadCheckpoint, err = call(ctx, a.caller, req.LoadCheckpoint, a.engine.LoadCheckpoint)
		reply.Response = r
	case *pb.Call_DeclarePlan:
		r := &pb.Reply_DeclarePlan{}
		r.DeclarePlan, err = call(ctx, a.caller, req.DeclarePlan, a.engine.DeclarePlan)
		reply.Response = r
	case *pb.Call_Rewind:
		r := &pb.Reply_Rewind{}
		r.Rewind, err = call(ctx, a.caller, req.Rewind, a.engine.Rewind)
		reply.Response = r
	case *pb.Call_RecordRestore:
		r := &pb.Reply_RecordRestore{}
		r.RecordRestore, err = call(ctx, a.caller, req.RecordRestore, a.engine.RecordRestore)
		reply.Response = r
	default:
		err = invalid("the call has no request that this sidecar knows")
	}
	if err != nil {
		return refuse(c, err)
	}
	return reply
}

func refuse(c *pb.Call, err error) *pb.Reply {
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok {
		r = refusal.New(pb.Reason_REASON_UNAVAILABLE, "the call was cut short; send it again")
	}
	return &pb.Reply{Id: c.GetId(), Response: &pb.Reply_Refusal{Refusal: r.Proto()}}
}
