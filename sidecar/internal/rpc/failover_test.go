package rpc

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/token"
)

// An outage says whether a server takes its store to be out of reach.
type outage struct{ atomic.Bool }

func (o *outage) of(s *Server) {
	s.ready = func() error {
		if o.Load() {
			return refusal.New(pb.Reason_REASON_UNAVAILABLE, "the store is away")
		}
		return nil
	}
}

// sibling serves the fixture's engine at another address.
func (f *fixture) sibling(tokens *token.File, adjust func(*Server)) (addr string) {
	s, err := NewServer(f.server.engine, Config{Tokens: tokens, Logger: quiet})
	f.ok(err)
	adjust(s)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	f.ok(err)
	served := make(chan error, 1)
	go func() { served <- s.Serve(l) }()
	f.Cleanup(func() {
		s.Stop()
		f.ok(<-served)
	})
	return l.Addr().String()
}

func TestWhileTheStoreIsAwayPingsAreRefusedAndOnlyLivenessHolds(t *testing.T) {
	var away outage
	u := start(t, nil, away.of).as("viewer")
	health := healthv1.NewHealthClient(u.sdk.Conn())
	named := &healthv1.HealthCheckRequest{Service: pb.AgentService_ServiceDesc.ServiceName}
	watch := must(u, health.Watch, named)
	stream, err := u.Attach(u.ctx)
	u.ok(err)
	for i, want := range []string{"SERVING", "NOT_SERVING", "SERVING"} {
		away.Store(i == 1)
		news, err := watch.Recv()
		u.ok(err)
		u.equal([]string{news.GetStatus().String(), must(u, health.Check, named).GetStatus().String()}, want, want)
		u.equal([]string{must(u, health.Check, &healthv1.HealthCheckRequest{}).GetStatus().String()}, "SERVING")

		u.ok(stream.Send(&pb.AttachRequest{Calls: []*pb.Call{{Id: 9, Request: &pb.Call_Ping{Ping: true}}}}))
		var batch *pb.AttachResponse
		for len(batch.GetReplies()) == 0 {
			batch, err = stream.Recv()
			u.ok(err)
		}
		if reply := batch.GetReplies()[0]; reply.GetId() != 9 || reply.GetPing() == away.Load() || (reply.GetRefusal().GetMessage() == "the store is away") != away.Load() {
			t.Errorf("while %s the answer to a ping is %v", want, reply)
		}
	}
}

func TestAClientLeavesASidecarWhoseStoreIsAwayAndWaitsWhileAllAre(t *testing.T) {
	t.Parallel()
	var first, second outage
	second.Store(true)
	f := start(t, nil, first.of)
	// The one that knows no token is no reason to give up on the others.
	f.addr += "," + f.sibling(tokensBut("agent"), func(*Server) {}) + "," + f.sibling(tokensBut(), second.of)
	u, runs := f.as("agent"), 0
	reachable := func() bool { return errOf(u.GetCaller(u.ctx, &pb.GetCallerRequest{})) == nil }
	_, err := client.Execute(u.ctx, u.sdk, "w", func(ctx context.Context) (any, error) {
		return nil, client.Do(ctx, "pay", func(context.Context) error {
			runs++
			first.Store(true)
			poll.Until(f, "the client has left the first", func() bool { return !reachable() })
			second.Store(false)
			poll.Until(f, "it has found the last", reachable)
			return nil
		}, client.AtMostOnce())
	})
	if err != nil || runs != 1 {
		t.Errorf("the body ran %d times: %v", runs, err)
	}
}

func TestATokenThatNoSidecarOfAListKnowsIsAnError(t *testing.T) {
	f := start(t, nil)
	f.addr += "," + f.sibling(tokensBut(), func(*Server) {})
	u := f.as("stranger")
	poll.Until(f, "the token is refused", func() bool { return reasonOf(errOf(u.GetCaller(u.ctx, &pb.GetCallerRequest{}))) == unknown })
}

func TestAStreamThatIsHeldBackByASlowStoreStillHearsFromTheSidecar(t *testing.T) {
	t.Parallel()
	u := start(t, nil).as("agent")
	stream, err := u.Attach(metadata.AppendToOutgoingContext(u.ctx, address.FailoverKey, "true"))
	u.ok(err)
	_, release := u.disk.HoldSyncs(t)
	var calls []*pb.Call
	for id := range uint64(maxCalls + 1) {
		start := &pb.StartWorkflowRequest{WorkflowId: fmt.Sprint(id), Name: "job"}
		calls = append(calls, &pb.Call{Id: id, Request: &pb.Call_StartWorkflow{StartWorkflow: start}})
	}
	u.ok(stream.Send(&pb.AttachRequest{Calls: calls}))
	if batch, err := stream.Recv(); err != nil || len(batch.GetReplies()) > 0 {
		t.Errorf("got %v, %v; want an empty batch", batch, err)
	}
	release()
	for answered := 0; answered < len(calls); {
		batch, err := stream.Recv()
		u.ok(err)
		answered += len(batch.GetReplies())
	}
}

func TestAStreamWhosePingsAreStuckInTheNetworkStillHearsFromTheSidecar(t *testing.T) {
	t.Parallel()
	u := start(t, nil).as("agent")
	stream, err := u.Attach(metadata.AppendToOutgoingContext(u.ctx, address.FailoverKey, "true"))
	u.ok(err)
	if batch, err := stream.Recv(); err != nil || len(batch.GetReplies()) > 0 {
		t.Errorf("got %v, %v; want an empty batch", batch, err)
	}
}
