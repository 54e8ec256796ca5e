package sidecar_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/address"
)

// A stream is an Attach stream for one goroutine.
type stream struct {
	pb.AgentService_AttachClient
	r   *rig
	cut context.CancelFunc
}

func (r *rig) attach() *stream {
	r.Helper()
	ctx, cut := context.WithCancel(r.ctx)
	r.Cleanup(cut)
	attached, err := r.agent.Attach(ctx)
	r.ok(err)
	return &stream{attached, r, cut}
}

func (s *stream) send(calls ...*pb.Call) {
	s.r.Helper()
	s.r.ok(s.Send(&pb.AttachRequest{Calls: calls}))
}

func (s *stream) next() *pb.AttachResponse {
	s.r.Helper()
	resp, err := s.Recv()
	s.r.ok(err)
	return resp
}

// batch sends calls in one message, and returns their replies by ID.
func (s *stream) batch(calls ...*pb.Call) map[uint64]*pb.Reply {
	s.r.Helper()
	s.send(calls...)
	replies := map[uint64]*pb.Reply{}
	for len(replies) < len(calls) {
		for _, reply := range s.next().GetReplies() {
			replies[reply.GetId()] = reply
		}
	}
	return replies
}

func (s *stream) call(c *pb.Call) *pb.Reply {
	s.r.Helper()
	return s.batch(c)[c.GetId()]
}

func (s *stream) open(id string) (lease string) {
	s.r.Helper()
	reply := s.call(&pb.Call{Request: &pb.Call_OpenWorkflow{OpenWorkflow: opening(id)}})
	if reply.GetOpenWorkflow().GetLease() == "" {
		s.r.Fatalf("got no lease: %v", reply)
	}
	return reply.GetOpenWorkflow().GetLease()
}

func beginCall(id uint64, req *pb.BeginStepRequest) *pb.Call {
	return &pb.Call{Id: id, Request: &pb.Call_BeginStep{BeginStep: req}}
}

func finishCall(id uint64, req *pb.FinishStepRequest) *pb.Call {
	return &pb.Call{Id: id, Request: &pb.Call_FinishStep{FinishStep: req}}
}

func awaitCall(id uint64, workflow string) *pb.Call {
	return &pb.Call{Id: id, Request: &pb.Call_AwaitWorkflow{AwaitWorkflow: &pb.AwaitWorkflowRequest{WorkflowId: workflow}}}
}

func TestEachCallOfABatchGetsItsOwnReply(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	var begins, finishes []*pb.Call
	for id := range uint64(600) { // more than a stream serves at once
		begins = append(begins, beginCall(id, plain(lease, fmt.Sprint(id))))
		finishes = append(finishes, finishCall(id, success(lease, fmt.Sprint(id), jsonValue(fmt.Sprint(id)))))
	}
	s.batch(begins...)
	s.batch(finishes...)
	replies := s.batch(begins...)
	for id := range uint64(len(begins)) {
		r.equal(replies[id].GetBeginStep().GetRecorded().GetResult().GetJson(), fmt.Sprint(id))
	}
}

func TestABadCallSparesItsBatchAndItsStream(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	replies := s.batch(beginCall(1, plain(lease, long(2049))), &pb.Call{Id: 2}, beginCall(3, plain(lease+"x", "s")),
		beginCall(4, plain(lease, "s")))
	r.equal(replies[1].GetRefusal(), &pb.Refusal{Reason: overLimit.reason, Message: "step ID is 2049 bytes, over the limit of 2048"})
	r.equal(replies[2].GetRefusal().GetReason(), invalid.reason)
	r.equal(replies[3].GetRefusal().GetReason(), leaseLost.reason)
	r.equal(replies[4].GetBeginStep().GetExecute().GetAttempt(), uint32(1))

	must(r, r.operator.PauseWorkflow, &pb.PauseWorkflowRequest{WorkflowId: "w"})
	r.equal(s.call(beginCall(5, plain(lease, "next"))).GetRefusal().GetParkReason(), pb.ParkReason_PARK_REASON_PAUSED)
}

func TestAwaitsHoldUpNoCallAndCanBeAbandoned(t *testing.T) {
	r := newRig(t)
	owner := r.open("w")
	s := r.attach()
	const awaits = 300 // more than a stream serves at once
	for id := range uint64(awaits) {
		s.send(awaitCall(1+id, "w"))
	}
	s.open("other")
	r.equal(s.call(&pb.Call{Id: 7, Request: &pb.Call_Abandon{Abandon: true}}).GetRefusal().GetReason(), unavailable.reason)

	r.complete(owner)
	for answered := 1; answered < awaits; {
		for _, reply := range s.next().GetReplies() {
			r.equal(reply.GetAwaitWorkflow().GetState(), stateCompleted)
			answered++
		}
	}
}

func TestAStreamHearsOfACancelAndOfATakeover(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	first, second := s.open("canceled"), s.open("taken")

	r.cancel("canceled")
	r.equal(s.next().GetChangedLeases(), []string{first})
	r.equal(must(r, r.agent.RenewLease, &pb.RenewLeaseRequest{Lease: first}).GetState(), stateCanceled)

	r.pass(time.Minute)
	r.open("taken")
	for !slices.Contains(s.next().GetChangedLeases(), second) {
		t.Log("the canceled workflow's lease has run out too")
	}
	r.refused(r.renew(second), leaseLost)
}

func TestAHalfClosedStreamIsAnsweredFirst(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	s.call(beginCall(1, guarded(lease, "pay")))
	s.send(finishCall(2, success(lease, "pay", jsonValue("1"))))
	r.ok(s.CloseSend())
	rest, err := drain(s)
	r.ok(err)
	r.equal(rest[0].GetReplies()[0].GetFinishStep().GetState(), pb.StepState_STEP_STATE_SUCCEEDED)
	r.equal(r.workflow("w").GetState(), statePending)
}

func TestOnlyAnUnsharedStoreWarnsOfClientsWithSeveralAddressesAndOnlyOnce(t *testing.T) {
	r := newRig(t)
	several := metadata.AppendToOutgoingContext(r.ctx, address.FailoverKey, "true")
	warnings := map[context.Context]int{r.ctx: 0, several: 1}
	if onPostgres() {
		warnings[several] = 0
	}
	for ctx, want := range warnings {
		var seen strings.Builder
		r.ctx, r.config.Logger = ctx, slog.New(slog.NewTextHandler(&seen, nil))
		r.restart()
		for range 2 {
			r.attach().batch(&pb.Call{Id: 1, Request: &pb.Call_Ping{Ping: true}})
		}
		r.stop()
		r.equal(strings.Count(seen.String(), "a client has several addresses"), want)
	}
}
