package sidecartest

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// drainTime is how long the running bodies get to end after a crash. It is used
// up only if one is slow, or waits for a step that will now never begin.
const drainTime = time.Second

// pinnable matches the IDs of the steps that client.Now and client.NewID run.
var pinnable = regexp.MustCompile(`(^|/)(now|new-id)(#\d+)?$`)

// A tap sits on the Attach stream of one execution, notes the crash points that
// go by, and breaks the stream at one of them.
//
// A goroutine cannot be killed, so from then on the tap stands in for the sidecar.
// It first answers nothing, until each running body has ended or is held up in a
// nested step: that is how it learns which effects happened. Then it refuses
// every call, and the execution unwinds.
type tap struct {
	crashAt point
	pinned  pins
	// unwind cancels the execution's context.
	unwind context.CancelFunc
	// traffic is notified of each batch of calls or replies.
	traffic notifier

	mu         sync.Mutex
	dead       bool
	passed     []point
	unanswered map[uint64]*pb.Call
	// generation counts the workflow's rewinds, and steps are those since the last.
	generation int
	steps      map[string]*tappedStep
	// chosen holds the results that Now and NewID have come up with.
	chosen pins
}

// pins are the results of Now and NewID.
type pins map[place]*pb.Value

type tappedStep struct {
	attempt    uint32
	running    bool
	reconciles bool
	finish     *pb.FinishStepRequest
}

func newTap(crashAt point, pinned pins) *tap {
	return &tap{crashAt: crashAt, pinned: pinned, unanswered: map[uint64]*pb.Call{}, steps: map[string]*tappedStep{}, chosen: pins{}}
}

func (t *tap) step(id string) *tappedStep {
	if t.steps[id] == nil {
		t.steps[id] = &tappedStep{}
	}
	return t.steps[id]
}

// pass notes that the execution has come to a crash point, and crashes it if that is the chosen one.
func (t *tap) pass(when moment, step string, attempt uint32) {
	p := point{when: when, place: place{t.generation, step}, attempt: attempt}
	if !slices.Contains(t.passed, p) {
		t.passed = append(t.passed, p)
	}
	t.dead = t.dead || p == t.crashAt
}

func (t *tap) crashed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dead
}

// outgoing notes a batch of calls, and reports whether it may be sent.
func (t *tap) outgoing(calls []*pb.Call) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, call := range calls {
		switch req := call.GetRequest().(type) {
		case *pb.Call_Abandon:
			delete(t.unanswered, call.GetId())
			continue
		case *pb.Call_OpenWorkflow:
			req.OpenWorkflow.WantsPermit = false // A step that starts under a permit would pass no crash point.
		case *pb.Call_BeginStep:
			step := t.step(req.BeginStep.GetStepId())
			step.reconciles = req.BeginStep.GetCanReconcile()
			// No request outlives a crash here, so there is no deadline to wait out.
			req.BeginStep.Timeout = nil
			t.pass(beforeBegin, req.BeginStep.GetStepId(), step.attempt+1)
		case *pb.Call_FinishStep:
			step := t.step(req.FinishStep.GetStepId())
			req.FinishStep.WantsPermit = false
			step.running = false
			step.finish = req.FinishStep
			t.pass(afterBody, req.FinishStep.GetStepId(), req.FinishStep.GetAttempt())
			if id := req.FinishStep.GetStepId(); pinnable.MatchString(id) {
				t.chosen[place{t.generation, id}] = req.FinishStep.GetResult()
			}
		case *pb.Call_AwaitStep:
			t.pass(whileWaiting, req.AwaitStep.GetStepId(), 0)
		case *pb.Call_SaveCheckpoint:
			t.pass(beforeCheckpoint, req.SaveCheckpoint.GetStepId(), 0)
		case *pb.Call_RecordRestore:
			if environment := req.RecordRestore.GetRestored(); environment != "" {
				t.pass(afterRestore, environment, 0)
			}
		case *pb.Call_Rewind:
			if !req.Rewind.GetTerms().GetDryRun() {
				t.rewind()
			}
		case *pb.Call_CloseWorkflow:
			t.pass(beforeClose, "", 0)
		}
		t.unanswered[call.GetId()] = call
	}
	t.traffic.notify()
	return !t.dead
}

// rewind notes a rewind that is about to be sent. Nothing else is under way by then.
func (t *tap) rewind() {
	t.pass(beforeRewind, "", 0)
	if !t.dead {
		t.generation++
		clear(t.steps)
	}
}

// successor returns the tap for the execution that follows a crash.
func (t *tap) successor() *tap {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := newTap(point{}, t.pinned)
	next.generation = t.generation
	return next
}

// incoming notes a batch of replies, and reports whether it may be delivered. The
// caller must first record the outcomes of the steps that it has pinned.
func (t *tap) incoming(replies []*pb.Reply) (pinned []*pb.FinishStepRequest, deliver bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var claimed []*tappedStep
	for _, reply := range replies {
		claim := reply.GetBeginStep().GetExecute()
		if claim == nil {
			continue
		}
		begin := t.unanswered[reply.GetId()].GetBeginStep()
		id := begin.GetStepId()
		pin := t.pinned[place{t.generation, id}]
		if pin == nil {
			t.step(id).attempt = claim.GetAttempt()
			claimed = append(claimed, t.step(id))
			t.pass(beforeBody, id, claim.GetAttempt())
			continue
		}
		// The SDK is told that the step has the pinned result on record, so it does not run the body.
		pinned = append(pinned, &pb.FinishStepRequest{
			Lease:        begin.GetLease(),
			StepId:       id,
			Attempt:      claim.GetAttempt(),
			InputHash:    begin.GetInputHash(),
			ParentStepId: begin.GetParentStepId(),
			Outcome:      &pb.FinishStepRequest_Result{Result: pin},
		})
		reply.GetBeginStep().Verdict = &pb.BeginStepResponse_Recorded{Recorded: &pb.Outcome{Kind: &pb.Outcome_Result{Result: pin}}}
	}
	if t.dead {
		return nil, false
	}
	for _, step := range claimed {
		step.running = true
	}
	for _, reply := range replies {
		delete(t.unanswered, reply.GetId())
	}
	t.traffic.notify()
	return pinned, true
}

// onlyWaits reports whether the execution lives, and does nothing but wait.
func (t *tap) onlyWaits() bool {
	if !t.bodiesBlocked() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, call := range t.unanswered {
		if call.GetAwaitStep() == nil {
			return false
		}
	}
	return !t.dead && len(t.unanswered) > 0
}

// bodiesBlocked reports whether every running body waits for a nested step.
func (t *tap) bodiesBlocked() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, step := range t.steps {
		if step.running && !t.waitsOnNested(id) {
			return false
		}
	}
	return true
}

func (t *tap) waitsOnNested(parent string) bool {
	for _, call := range t.unanswered {
		// A call is of one kind, so at most one of these is not empty.
		id := call.GetBeginStep().GetStepId() + call.GetFinishStep().GetStepId() + call.GetAwaitStep().GetStepId()
		if strings.HasPrefix(id, parent+"/") {
			return true
		}
	}
	return false
}

func (t *tap) refuseAll() (replies []*pb.Reply) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id := range t.unanswered {
		refusal := &pb.Refusal{Reason: pb.Reason_REASON_INTERNAL, Message: "CheckCrashes has crashed this execution"}
		replies = append(replies, &pb.Reply{Id: id, Response: &pb.Reply_Refusal{Refusal: refusal}})
	}
	clear(t.unanswered)
	return replies
}

// resolution returns how an operator who knew what happened would resolve an uncertain step.
// It returns nil if the step has a Reconcile function, which must find that out itself.
func (t *tap) resolution(uncertain *pb.Step) *pb.ResolveStepRequest {
	t.mu.Lock()
	defer t.mu.Unlock()
	step := t.step(uncertain.GetStepId())
	req := &pb.ResolveStepRequest{
		WorkflowId: checkedID,
		StepId:     uncertain.GetStepId(),
		Resolution: &pb.ResolveStepRequest_Retry{Retry: true},
	}
	lost := step.finish
	ending := lost.GetGuardedEnding()
	switch {
	case step.reconciles:
		return nil
	case lost.GetAttempt() != uncertain.GetAttempt() || lost.GetNotDone():
	case lost.GetResult() != nil:
		req.Resolution = &pb.ResolveStepRequest_Done{Done: lost.GetResult()}
	case lost.GetError() != nil:
		req.Resolution = &pb.ResolveStepRequest_Fail{Fail: lost.GetError()}
	case ending.GetBodyEnd() == pb.BodyEnd_BODY_END_FAILED && !ending.GetMayStillRun():
		req.Resolution = &pb.ResolveStepRequest_Fail{Fail: ending.GetError()}
	}
	return req
}

// intercept is a [grpc.StreamClientInterceptor] that puts the tap on the Attach stream.
func (t *tap) intercept(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	if method != pb.AgentService_Attach_FullMethodName {
		return open(ctx, desc, conn, method, opts...)
	}
	wire, cut := context.WithCancel(ctx)
	stream, err := open(wire, desc, conn, method, opts...)
	if err != nil {
		cut()
		return nil, err
	}
	return &tappedStream{ClientStream: stream, tap: t, agent: pb.NewAgentServiceClient(conn), ctx: ctx, cut: cut}, nil
}

type tappedStream struct {
	grpc.ClientStream
	tap   *tap
	agent pb.AgentServiceClient
	// ctx outlasts the stream to the sidecar, which cut breaks.
	ctx       context.Context
	cut       context.CancelFunc
	unwinding bool
}

func (s *tappedStream) SendMsg(m any) error {
	req := proto.CloneOf(m.(*pb.AttachRequest))
	s.expandResults(req)
	if s.tap.outgoing(req.GetCalls()) {
		err := s.ClientStream.SendMsg(req)
		if !s.tap.crashed() {
			return err
		}
	}
	s.cut()
	return nil
}

func (s *tappedStream) RecvMsg(m any) error {
	resp := m.(*pb.AttachResponse)
	if !s.unwinding {
		err := s.ClientStream.RecvMsg(resp)
		pinned, deliver := s.tap.incoming(resp.GetReplies())
		if deliver {
			// A claim that was left open would pass for a body that runs. If a crash makes
			// one of these calls fail, the next execution pins the result again.
			for _, outcome := range pinned {
				_, _ = s.agent.FinishStep(s.ctx, outcome)
			}
			return err
		}
		s.cut()
		draining, stop := context.WithTimeout(s.ctx, drainTime)
		defer stop()
		s.await(draining, s.tap.bodiesBlocked)
		s.tap.unwind()
		s.unwinding = true
	}
	resp.Reset()
	s.await(s.ctx, func() bool {
		resp.Replies = s.tap.refuseAll()
		return len(resp.GetReplies()) > 0
	})
	return s.ctx.Err()
}

// await returns once done reports true, or ctx ends. It calls done again after each batch of calls.
func (s *tappedStream) await(ctx context.Context, done func() bool) {
	for {
		traffic := s.tap.traffic.next()
		if ctx.Err() != nil || done() {
			return
		}
		select {
		case <-traffic:
		case <-ctx.Done():
		}
	}
}
