package client

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// The reply to an open or a finish may have a permit, which stands for the reply to the next plain
// step's BeginStep. That step starts at once. If it is quick, its FinishStep is its only call.
// Otherwise the step is announced: its BeginStep is sent after all, while its body runs.

// announceAfter is how long a body may run under a permit before the sidecar is told.
const announceAfter = time.Millisecond

// A permit is a [pb.Permit] with its expiry by this process's clock.
type permit struct {
	*pb.Permit
	expiry time.Time
}

// newPermit takes the permit of a reply, and the time at which the request was sent.
func newPermit(given *pb.Permit, sent time.Time) permit {
	return permit{given, sent.Add(time.Duration(given.GetTtlMillis()) * time.Millisecond)}
}

// An earlyStart is an attempt that has started under a permit.
type earlyStart struct {
	// request is the BeginStep that was not sent.
	request  *pb.BeginStepRequest
	sequence uint64
	time     time.Time
}

func (e *earlyStart) elapsedMicros() uint64 { return uint64(time.Since(e.time).Microseconds()) }

// permits is what an execution knows of its permit.
type permits struct {
	mu   sync.Mutex
	held permit
	// open counts the step calls under way, and made counts all that there have been.
	open, made int
	// unannounced is the attempt that the sidecar has yet to hear of, if any. timer announces it.
	unannounced *earlyStart
	timer       *time.Timer
	// announced is closed once the last announcement has been answered. It is nil if there was none.
	announced chan struct{}
}

// stepCall makes a call whose answer depends on which steps are running. It voids the permit, and
// first has the sidecar told of a step that is running under one. It also returns when the call was
// last sent.
func (x *execution) stepCall(ctx context.Context, call *pb.Call) (reply *pb.Reply, sent time.Time, err error) {
	p := &x.permits
	p.mu.Lock()
	p.held = permit{}
	p.open++
	p.made++
	number := p.made
	if finish := call.GetFinishStep(); finish != nil {
		finish.WantsPermit = p.open == 1 && finish.GetParentStepId() == "" && x.script == nil
	}
	x.announceLocked()
	announced := p.announced
	p.mu.Unlock()

	err = x.awaitAnnouncement(ctx, announced)
	if err == nil {
		reply, sent, err = x.c.timedCall(ctx, call)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
	if p.made == number {
		p.held = newPermit(reply.GetFinishStep().GetPermit(), sent)
	}
	return reply, sent, err
}

// call is stepCall for a caller that has no use for the time.
func (x *execution) call(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	reply, _, err := x.stepCall(ctx, call)
	return reply, err
}

func (x *execution) awaitAnnouncement(ctx context.Context, announced chan struct{}) error {
	if announced == nil {
		return nil
	}
	select {
	case <-announced:
	case <-x.leaseCtx.Done(): // The announcement may never be sent.
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (x *execution) announce() {
	x.permits.mu.Lock()
	defer x.permits.mu.Unlock()
	x.announceLocked()
}

func (x *execution) announceLocked() {
	p := &x.permits
	start := p.unannounced
	if start == nil {
		return
	}
	req := proto.CloneOf(start.request)
	req.PermitSequence = start.sequence
	req.ElapsedMicros = start.elapsedMicros()
	announced := make(chan struct{})
	p.unannounced = nil
	p.announced = announced
	x.spawn(func() {
		defer close(announced)
		// The step's FinishStep gets any refusal that this call does.
		_, _ = x.c.call(x.leaseCtx, &pb.Call{Request: &pb.Call_BeginStep{BeginStep: req}})
	})
}

// startEarly uses the permit for the step's first request if it can, and returns the verdict that
// the permit stands for. Otherwise it returns nil.
func (s *step) startEarly(req *pb.BeginStepRequest) *pb.BeginStepResponse {
	mustAskFirst := len(req.GetInputHash()) > 0 || len(req.GetMatchHash()) > 0 || req.GetGate() != nil || req.GetPromptTokens() > 0
	begins := !req.GetPeek() && req.GetCutOff() == nil
	if s.kind() != pb.StepKind_STEP_KIND_PLAIN || s.parent != "" || mustAskFirst || !begins || !s.isSurelyNew() {
		return nil
	}

	p := &s.x.permits
	p.mu.Lock()
	defer p.mu.Unlock()
	held, now := p.held, time.Now()
	if !now.Before(held.expiry) {
		return nil
	}
	s.early = &earlyStart{request: req, sequence: held.GetSequence(), time: now}
	p.held = permit{}
	p.unannounced = s.early
	p.announced = nil // The call that brought the permit has waited for it.
	if p.timer == nil {
		p.timer = time.AfterFunc(announceAfter, s.x.announce)
	} else {
		p.timer.Reset(announceAfter)
	}
	attempt := &pb.Attempt{Attempt: 1, IdempotencyKey: stepid.IdempotencyKey(held.GetKeySeed(), s.id)}
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Execute{Execute: attempt}}
}

// isSurelyNew reports whether the sidecar can have no record under the step's ID.
func (s *step) isSurelyNew() bool {
	if !s.pastReplay {
		return false
	}
	if !strings.Contains(s.key, "/") {
		return true
	}
	// The replay table leaves out the earlier turns of a loop.
	return !s.x.replays && !s.frame.mayShareID(s.key)
}

// mayShareID reports whether another frame may have given a step the scoped ID key. A step that is
// nested in the step "a" has the same ID as one in the scope "a". So a step in a turn of the loop
// "a" has the same ID as one in the scope "a/1".
func (f *frame) mayShareID(key string) bool {
	if f.namesScopeOf(key, 0) {
		return true
	}
	for turn := f; turn.outer != nil; turn = turn.outer {
		if turn.outer.namesScopeOf(key+"/", len(turn.loop)+1) {
			return true
		}
	}
	return false
}

// namesScopeOf reports whether the frame has a step whose ID is a scope of key, at least that long.
func (f *frame) namesScopeOf(key string, shortest int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := shortest; i < len(key); i++ {
		if key[i] == '/' && f.names[key[:i]] != nil {
			return true
		}
	}
	return false
}

// describeEarlyStart adds to a finish what the sidecar would have had from the attempt's BeginStep.
// That call need no longer be sent.
func (s *step) describeEarlyStart(req *pb.FinishStepRequest) {
	if s.early == nil || req.GetAttempt() != 1 {
		return
	}
	req.PermitSequence = s.early.sequence
	req.ElapsedMicros = s.early.elapsedMicros()

	p := &s.x.permits
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unannounced == s.early {
		p.unannounced = nil
		p.timer.Stop()
	}
}
