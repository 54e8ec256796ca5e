package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// A step is one call of Run or of a wait. The sidecar decides what may happen to
// it; this side runs the body and reports truthfully.
type step struct {
	*stepSettings
	x        *execution
	position *position
	frame    *frame
	body     func(context.Context) (outcome, error)

	// key is its name with its scopes, and id has its number too.
	key, id, parent string
	use             *nameUse
	span            *callSpan
	// sharesName is set if another call of its name was under way when it began.
	sharesName bool
	// entry is its step as the execution found it on record, if it did.
	entry  *entry
	ticket *ticket
	// seen is the newest outcome that the code had been given when it made the call.
	seen uint64

	inputJSON, matchHash []byte
	digest
	// lossy is the digest of its JSON alone, if that has lost some of its text.
	lossy *digest
	// request is what all its BeginStep calls have in common.
	request *pb.BeginStepRequest
	// peek asks for a recorded outcome, and begins nothing.
	peek bool
	// cutOff is set once the workflow has given it up.
	cutOff *pb.Error
	// caughtUp is set once it has waited for the other goroutines to reach their effects.
	caughtUp bool
	// cancelable is set, under the execution's mutex, if the workflow's own code may cancel its wait.
	cancelable bool

	raceWinner string
	// wonAt is when a race ended for one that encloses it, which is when its winner did.
	wonAt uint64
	// called has the steps that its last attempt called, if it may be retried.
	called    []*pb.RecordedStep
	succeeded bool
}

func (s *step) kind() pb.StepKind {
	switch {
	case s.wait != nil:
		return s.wait.kind
	case s.inspect:
		return pb.StepKind_STEP_KIND_INSPECT
	case s.guarded:
		return pb.StepKind_STEP_KIND_GUARDED
	}
	return pb.StepKind_STEP_KIND_PLAIN
}

// isBuiltin reports whether the step runs none of the user's code, other than in steps of their own.
func (s *step) isBuiltin() bool { return s.builtin || s.modelCall != nil || s.fansOut }

// waits reports whether the step may wait for a time, a signal, a child or a person.
func (s *step) waits() bool { return s.wait != nil || s.approval != nil || s.review != nil }

// resolve returns the step's recorded outcome, or why it has none.
func (s *step) resolve(ctx context.Context) (outcome, error) {
	o, waited, err := s.runLoop(ctx)
	if _, left := errors.AsType[leftInTurnError](err); left && s.waits() { // it would take a later turn's signal
		if ended, _ := s.finish(&ending{withdraw: true}); ended {
			o, _, err = s.runLoop(ctx)
		}
		return o, err
	}
	if err == nil || ctx.Err() == nil || s.x.ctx.Err() != nil || s.x.halted() != nil || errors.Is(err, errDraining) {
		return o, err
	}
	if endedBy(ctx, err) && s.isCutOff(ctx) {
		return s.recordCutOff(ctx)
	}
	// The body or the race around it has stopped it. Its step may have ended at that very
	// moment, perhaps by taking a signal, and otherwise must not go on waiting. A race
	// does the same for its losers when it ends.
	ended := false
	if !s.lostRace(ctx) && waited && s.waits() {
		ended, _ = s.finish(&ending{withdraw: true})
	}
	// Nor may the workflow go on past a dead owner's guarded attempt.
	mayBeUncertain := s.guarded && endedBy(ctx, err)
	s.peek = s.lostRace(ctx) || ended || mayBeUncertain
	if !s.peek {
		return o, err
	}
	detached, stop := s.x.detach(ctx)
	defer stop()
	o, _, err = s.runLoop(detached)
	if errors.Is(err, errUnrecorded) || detached.Err() != nil && errors.Is(err, detached.Err()) {
		return o, ctx.Err()
	}
	return o, err
}

// detach returns ctx's values in a context that is done only with the execution's.
func (x *execution) detach(ctx context.Context) (_ context.Context, stop func()) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(x.ctx, cancel)
	if x.ctx.Err() != nil { // AfterFunc would come a moment late
		cancel()
	}
	return detached, func() {
		unhook()
		cancel()
	}
}

// stopped returns why the step may not go on, if it may not.
func (s *step) stopped(ctx context.Context) error {
	return cmp.Or(s.x.halted(), s.frame.draining(), ctx.Err())
}

// runLoop follows the sidecar's verdicts until the step has an outcome or is stopped.
func (s *step) runLoop(ctx context.Context) (_ outcome, waited bool, err error) {
	if err := s.stopped(ctx); err != nil {
		return outcome{}, false, err
	}
	if recorded := s.outcomeInTable(); recorded != nil {
		o, err := s.x.recorded(ctx, recorded)
		return o, false, err
	}

	for notDone := uint32(0); ; {
		if err := cmp.Or(err, s.stopped(ctx)); err != nil {
			return outcome{}, waited, err
		}
		var verdict *pb.BeginStepResponse
		var sent time.Time
		err = s.whenRestored(ctx, func() (err error) {
			verdict, sent, err = s.begin(ctx, notDone)
			return err
		})
		if err != nil {
			continue
		}
		if verdict.GetCatchUp() {
			s.x.order.goLive(s.ticket)
			s.catchUp(ctx, s.x.replay.hasReachedEffects)
			s.caughtUp = true
			continue
		}
		notDone = 0
		s.caughtUp = false
		s.noteVerdict(verdict)
		if verdict.GetRecorded() == nil {
			s.x.order.goLive(s.ticket)
		}

		var end *ending
		switch v := verdict.GetVerdict().(type) {
		case *pb.BeginStepResponse_Recorded:
			o, err := s.x.recorded(ctx, v.Recorded)
			return o, waited || s.wait != nil, err // it may have taken a signal, which it has yet to fetch
		case *pb.BeginStepResponse_Execute:
			s.x.progress.goLive()
			end = s.attempt(ctx, v.Execute, sent)
		case *pb.BeginStepResponse_Uncertain:
			if s.reconcile == nil {
				err = uncertain(v.Uncertain.GetMessage())
				break
			}
			end = s.askDestination(ctx, s.info(v.Uncertain.GetAttempt(), v.Uncertain.GetIdempotencyKey()))
			if end.guarded.GetFoundNoEffect() { // The next BeginStep reports that, and starts a new attempt.
				notDone = v.Uncertain.GetAttempt()
				continue
			}
		default:
			if s.peek && !verdict.GetWaiting().GetUncertain() {
				err = errUnrecorded
			} else if waited = true; verdict.GetWaiting() != nil {
				s.x.progress.goLive()
				err = s.x.await(ctx, s)
				s.x.recheck.waits.Add(1)
			} else {
				err = errors.New("the sidecar gave a verdict that this SDK does not know; upgrade the SDK")
			}
		}
		if end != nil {
			var final bool
			final, err = s.finish(end)
			if final {
				return end.outcome, waited, nil
			}
			waited = waited || s.review != nil
		}
	}
}

// outcomeInTable returns the step's outcome, if its entry has that and matches the call.
func (s *step) outcomeInTable() *pb.Outcome {
	e := s.entry
	if e == nil || e.GetKind() != s.kind() || !bytes.Equal(e.GetInputHash(), s.boundHash) || e.GetParentStepId() != s.parent {
		return nil
	}
	return e.GetOutcome()
}

func uncertain(message string) error {
	return refused(&refusal.Error{Reason: pb.Reason_REASON_UNCERTAIN, Message: message, Park: pb.ParkReason_PARK_REASON_UNCERTAIN})
}

// unresolved returns the error for a step that has no outcome, and halts the
// execution unless the cause concerns this call alone.
func (s *step) unresolved(ctx context.Context, err error) error {
	s.frame.branch.noteInterrupted()
	if errors.Is(err, errDraining) {
		s.x.noteDrained()
		return cmp.Or(s.x.halted(), err)
	}
	interrupted := endedBy(ctx, err)
	if interrupted {
		err = &interruptedError{s.id, ctx.Err()}
	}
	if s.x.halted() == nil && (errors.Is(err, ErrInvalid) || interrupted && s.x.ctx.Err() == nil) {
		return err
	}
	s.frame.halted.Store(true)
	return s.x.halt(err)
}

// describe returns what all the step's BeginStep calls have in common.
func (s *step) describe(ctx context.Context) (req *pb.BeginStepRequest, err error) {
	req = &pb.BeginStepRequest{
		Lease:        s.x.lease,
		StepId:       s.id,
		InputHash:    s.inputHash,
		ParentStepId: s.parent,
		Guarded:      s.guarded,
		CanReconcile: s.reconcile != nil,
		Inspect:      s.inspect,
		SeenSequence: s.seenSequence(),
		ClaimFirst:   s.mustClaimFirst(),
		Builtin:      s.isBuiltin(),
		MatchHash:    s.matchHash,
	}
	if s.inputJSON != nil && !s.fansOut {
		req.InputFields = inputFields(s.inputJSON)
	}
	if script := s.x.script; script != nil {
		req.FromScript = true
		req.RetryIfLast = true
		req.MatchHash = script.Words
		req.CallSite = &pb.CallSite{Code: script.Code}
	} else if s.mayHaveEffect() {
		req.CallSite = callSite()
	}
	if s.modelCall != nil {
		req.PromptTokens = s.modelCall.PromptTokens
	}
	if s.guarded && s.timeout > 0 {
		req.Timeout = durationpb.New(s.timeout)
	}
	if s.approval != nil {
		err = s.approval.describe(ctx, s.x, s.kind(), req)
	} else if s.wait != nil {
		err = s.wait.describe(ctx, s.x, req)
	}
	return req, err
}

// seenSequence is nil in a script, which has seen what no execution knows of.
func (s *step) seenSequence() *uint64 {
	if s.x.script != nil {
		return nil
	}
	return &s.seen
}

func (s *step) begin(ctx context.Context, notDone uint32) (_ *pb.BeginStepResponse, sent time.Time, err error) {
	if !s.peek && s.cutOff == nil {
		if err := s.x.checkAfterWaits(ctx); err != nil {
			return nil, sent, err
		}
	}
	req := s.request
	if req != nil { // the last one may still be on its way, so it stays as it is
		req = proto.CloneOf(req)
	} else if req, err = s.describe(ctx); err != nil {
		return nil, sent, err
	}
	s.request = req
	req.NotDoneAttempt = notDone
	req.Peek = s.peek
	req.Serial = s.x.serials.Add(1)
	req.CutOff = s.cutOff
	req.Unseen = s.raceWinner != ""
	req.CaughtUp = s.caughtUp
	req.CutOffIn, err = s.x.timeLeft(ctx)
	if err != nil {
		return nil, sent, err
	}
	if s.guarded {
		req.RequestId = rand.Text()
	}
	if s.mayHaveEffect() {
		req.UnreachedStepIds, err = s.unreachedEffects(ctx)
		if err != nil {
			return nil, sent, err
		}
	}
	send := func(ctx context.Context) (reply *pb.Reply, err error) {
		reply, sent, err = s.x.c.timedCall(ctx, &pb.Call{Request: &pb.Call_BeginStep{BeginStep: req}})
		return reply, err
	}
	if s.kind() == pb.StepKind_STEP_KIND_PLAIN && s.approval == nil && s.frame.branch == nil {
		reply, err := send(ctx)
		return reply.GetBeginStep(), sent, err
	}

	// Once it is sent, only the reply tells whether an intent or a wait was recorded.
	if err := s.x.c.connect(ctx); err != nil {
		return nil, sent, err
	}
	reply, err := withGrace(ctx, 0, send)
	return reply.GetBeginStep(), sent, err
}
