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

// A step is one call of Run or of a wait. The sidecar decides what may happen to the step. The SDK
// asks with BeginStep, runs the body if it is told to, and reports with FinishStep.
//
// A call goes through four stages: newStep gives it its ID, resolve gets its outcome, deliver hands
// that outcome to the code, and leave closes it.
type step struct {
	*stepSettings
	x        *execution
	position *position
	frame    *frame
	body     func(context.Context) (outcome, error)

	// key is the step's name with its scopes. id is the key with the call's number.
	key, id string
	// parent is the ID of the step that this one runs inside, if any.
	parent string
	use    *nameUse
	span   *callSpan
	// sharesName is set if another call of the same name was under way when this one began.
	sharesName bool
	// entry is the step's row in the replay table. It is nil for a step that was not on record.
	entry  *entry
	ticket *ticket
	// pastReplay is set if the code had reached every step of the table when it made the call.
	pastReplay bool
	// early is set if the step's first attempt started under a permit.
	early *earlyStart
	// seen is the sequence number of the newest outcome that the code had when it made the call.
	seen uint64

	inputJSON, matchHash []byte
	digest
	// lossy is the digest of the input's JSON alone. It is set if the JSON has lost bytes that are
	// not UTF-8.
	lossy *digest
	// request is the latest BeginStep request. The next one starts as a copy of it.
	request *pb.BeginStepRequest
	// peek makes BeginStep return a recorded outcome, and begin nothing.
	peek bool
	// cutOff is the error to record, once the workflow's own code has cut the step off.
	cutOff *pb.Error
	// caughtUp is set once the step has waited for other goroutines to reach their recorded
	// effects.
	caughtUp bool
	// cancelable is set if the workflow's own code may cancel the step's wait. The execution's
	// mutex guards it.
	cancelable bool

	// raceWinner is the scope of the winning branch, if the step is a race.
	raceWinner string
	// wonAt is the sequence number of the winner's last outcome. An enclosing race takes that for
	// the time at which this race ended.
	wonAt uint64
	// called has the steps that the last attempt of the body called, if the body may be retried.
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

// resolve returns the step's recorded outcome, or an error that says why it has none.
func (s *step) resolve(ctx context.Context) (outcome, error) {
	o, waited, err := s.runLoop(ctx)
	if _, leftInTurn := errors.AsType[leftInTurnError](err); leftInTurn && s.waits() {
		// If the wait stayed on record, it would take a signal that is meant for a later turn.
		if s.withdraw() {
			o, _, err = s.runLoop(ctx)
		}
		return o, err
	}
	if err == nil || ctx.Err() == nil {
		return o, err
	}
	if s.x.ctx.Err() != nil || s.x.halted() != nil || errors.Is(err, errDraining) {
		return o, err
	}
	if endedBy(ctx, err) && s.isCutOff(ctx) {
		return s.recordCutOff(ctx)
	}

	// The body or the race around the step has stopped it. The step must not go on waiting, but it
	// may have ended at that very moment, perhaps by taking a signal. A race withdraws the waits
	// of its losing branches when it ends.
	hasOutcome := false
	if !s.lostRace(ctx) && waited && s.waits() {
		hasOutcome = s.withdraw()
	}
	// The workflow must not go on past a guarded attempt that a dead owner left behind.
	mayBeUncertain := s.guarded && endedBy(ctx, err)
	s.peek = s.lostRace(ctx) || hasOutcome || mayBeUncertain
	if !s.peek {
		return o, err
	}
	detached, stop := s.x.detach(ctx)
	defer stop()
	o, _, err = s.runLoop(detached)
	stoppedAgain := detached.Err() != nil && errors.Is(err, detached.Err())
	if errors.Is(err, errUnrecorded) || stoppedAgain {
		return o, ctx.Err()
	}
	return o, err
}

// detach returns a context that has the values of ctx, but is done only when the execution's is.
func (x *execution) detach(ctx context.Context) (_ context.Context, stop func()) {
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(x.ctx, cancel)
	if x.ctx.Err() != nil { // AfterFunc would cancel it a moment too late.
		cancel()
	}
	return detached, func() {
		unhook()
		cancel()
	}
}

// stopped returns an error if the step may not go on.
func (s *step) stopped(ctx context.Context) error {
	return cmp.Or(s.x.halted(), s.frame.draining(), ctx.Err())
}

// runLoop asks the sidecar about the step and follows its verdicts, until the step has an
// outcome or is stopped. waited reports whether the sidecar may have the step on record as waiting.
func (s *step) runLoop(ctx context.Context) (_ outcome, waited bool, _ error) {
	if err := s.stopped(ctx); err != nil {
		return outcome{}, false, err
	}
	if recorded := s.outcomeInTable(); recorded != nil {
		o, err := s.x.recorded(ctx, recorded)
		return o, false, err
	}

	// notDoneAttempt is an uncertain attempt that, the destination says, had no effect.
	var notDoneAttempt uint32
	for {
		verdict, sent, err := s.nextVerdict(ctx, notDoneAttempt)
		if err != nil {
			return outcome{}, waited, err
		}
		notDoneAttempt = 0

		var end *ending
		switch v := verdict.GetVerdict().(type) {
		case *pb.BeginStepResponse_Recorded:
			// If the fetch fails, a receive has still taken its signal, so it counts as having waited.
			o, err := s.x.recorded(ctx, v.Recorded)
			return o, waited || s.wait != nil, err
		case *pb.BeginStepResponse_Execute:
			s.x.progress.goLive()
			end = s.attempt(ctx, v.Execute, sent)
		case *pb.BeginStepResponse_Uncertain:
			if s.reconcile == nil {
				return outcome{}, waited, uncertain(v.Uncertain.GetMessage())
			}
			end = s.askDestination(ctx, s.info(v.Uncertain.GetAttempt(), v.Uncertain.GetIdempotencyKey()))
			if end.guarded.GetFoundNoEffect() { // The next BeginStep reports that, and starts a new attempt.
				notDoneAttempt = v.Uncertain.GetAttempt()
				continue
			}
		default:
			if s.peek && !verdict.GetWaiting().GetUncertain() {
				return outcome{}, waited, errUnrecorded
			}
			waited = true
			if verdict.GetWaiting() == nil {
				return outcome{}, waited, errUnknownVerdict
			}
			s.x.progress.goLive()
			err := s.x.await(ctx, s)
			s.x.recheck.waits.Add(1)
			if err != nil {
				return outcome{}, waited, err
			}
			continue
		}

		final, err := s.finish(end)
		if final {
			return end.outcome, waited, nil
		}
		waited = waited || s.review != nil
		if err != nil {
			return outcome{}, waited, err
		}
	}
}

var errUnknownVerdict = errors.New("the sidecar gave a verdict that this SDK does not know; upgrade the SDK")

// nextVerdict calls BeginStep. It deals with the two answers that only put the verdict off:
// that a restore must come first, and that other goroutines must catch up.
func (s *step) nextVerdict(ctx context.Context, notDoneAttempt uint32) (verdict *pb.BeginStepResponse, sent time.Time, _ error) {
	for {
		if err := s.stopped(ctx); err != nil {
			return nil, sent, err
		}
		err := s.whenRestored(ctx, func() (err error) {
			verdict, sent, err = s.begin(ctx, notDoneAttempt)
			return err
		})
		if err != nil {
			return nil, sent, err
		}
		if !verdict.GetCatchUp() {
			break
		}
		s.x.order.goLive(s.ticket)
		s.catchUp(ctx, s.x.replay.hasReachedEffects)
		s.caughtUp = true
	}
	s.caughtUp = false
	s.noteVerdict(verdict)
	if verdict.GetRecorded() == nil {
		s.x.order.goLive(s.ticket)
	}
	return verdict, sent, nil
}

// outcomeInTable returns the step's outcome if the replay table has it, and its entry matches the
// call.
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

// unresolved returns the error that the code gets for a step with no outcome. It also halts
// the execution, unless the cause concerns this call alone.
func (s *step) unresolved(ctx context.Context, err error) error {
	s.frame.branch.noteInterrupted()
	if errors.Is(err, errDraining) {
		s.x.noteDrained()
		return cmp.Or(s.x.halted(), err)
	}
	interrupted := endedBy(ctx, err)
	if interrupted {
		err = &interruptedError{step: s.id, cause: ctx.Err()}
	}
	concernsCallAlone := errors.Is(err, ErrInvalid) || interrupted && s.x.ctx.Err() == nil
	if concernsCallAlone && s.x.halted() == nil {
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

// seenSequence returns nil for a step of a shell script, since no one execution knows which
// outcomes the script has seen.
func (s *step) seenSequence() *uint64 {
	if s.x.script != nil {
		return nil
	}
	return &s.seen
}

// begin sends one BeginStep. It returns the verdict, and when the request was last sent.
func (s *step) begin(ctx context.Context, notDoneAttempt uint32) (_ *pb.BeginStepResponse, sent time.Time, _ error) {
	if !s.peek && s.cutOff == nil {
		if err := s.x.checkAfterWaits(ctx); err != nil {
			return nil, sent, err
		}
	}
	isFirst := s.request == nil
	req, err := s.nextRequest(ctx, notDoneAttempt)
	if err != nil {
		return nil, sent, err
	}
	if isFirst {
		if verdict := s.startEarly(req); verdict != nil {
			return verdict, s.early.time, nil
		}
	}
	send := func(ctx context.Context) (reply *pb.Reply, err error) {
		reply, sent, err = s.x.stepCall(ctx, &pb.Call{Request: &pb.Call_BeginStep{BeginStep: req}})
		return reply, err
	}
	mayBeAbandoned := s.kind() == pb.StepKind_STEP_KIND_PLAIN && s.approval == nil && s.frame.branch == nil
	if mayBeAbandoned {
		reply, err := send(ctx)
		return reply.GetBeginStep(), sent, err
	}

	// Once the request is sent, only the reply tells whether an intent or a wait was recorded.
	if err := s.x.c.connect(ctx); err != nil {
		return nil, sent, err
	}
	reply, err := withGrace(ctx, 0, send)
	return reply.GetBeginStep(), sent, err
}

// nextRequest builds the step's next BeginStep request.
func (s *step) nextRequest(ctx context.Context, notDoneAttempt uint32) (req *pb.BeginStepRequest, err error) {
	if s.request == nil {
		req, err = s.describe(ctx)
		if err != nil {
			return nil, err
		}
	} else {
		req = proto.CloneOf(s.request) // The last request may still be in the send queue, so it must not change.
	}
	s.request = req
	req.NotDoneAttempt = notDoneAttempt
	req.Peek = s.peek
	req.Serial = s.x.serials.Add(1)
	req.CutOff = s.cutOff
	req.Unseen = s.raceWinner != ""
	req.CaughtUp = s.caughtUp
	req.CutOffIn, err = s.x.timeLeft(ctx)
	if err != nil {
		return nil, err
	}
	if s.guarded {
		req.RequestId = rand.Text()
	}
	if s.mayHaveEffect() {
		req.UnreachedStepIds, err = s.unreachedEffects(ctx)
	}
	return req, err
}
