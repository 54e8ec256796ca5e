package workflow

import (
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// An SDK reports only facts about a guarded attempt that gave no result: how the
// body ended, and what the destination said. This file decides what follows from
// those facts, so that the rule is the same in every language.

// finishGuarded records the outcome that follows from a request's GuardedEnding.
func (tx *Tx) finishGuarded(lease Lease, req *pb.FinishStepRequest) (*pb.FinishStepResponse, error) {
	decided := decideGuarded(req)
	resp, err := tx.FinishStep(lease, decided)
	if err != nil {
		return nil, err
	}
	resp.UncertainReason = limit.Clip(decided.GetUncertain(), limit.Note)
	return resp, nil
}

// decideGuarded returns a copy of req in which one of three outcomes replaces the
// GuardedEnding: uncertain, interrupted or error. It looks at the request alone,
// so a resend gets the same decision.
func decideGuarded(req *pb.FinishStepRequest) *pb.FinishStepRequest {
	ending := req.GetGuardedEnding()
	decided := proto.CloneOf(req)
	// The destination cannot speak for work that has yet to reach it.
	decided.NotDone = req.GetNotDone() || ending.GetFoundNoEffect() && !ending.GetMayStillRun()

	switch {
	case !decided.GetNotDone() && !isDefiniteFailure(ending):
		decided.Outcome = &pb.FinishStepRequest_Uncertain{Uncertain: uncertainReason(ending)}
	case ending.GetBodyEnd() == pb.BodyEnd_BODY_END_CUT_OFF:
		// The error only follows from being stopped, so it is not the step's outcome.
		decided.Outcome = &pb.FinishStepRequest_Interrupted{Interrupted: true}
	default:
		decided.Outcome = &pb.FinishStepRequest_Error{Error: ending.GetError()}
	}
	return decided
}

// isDefiniteFailure reports whether the workflow may be told that the attempt
// failed, although nothing proves that it had no effect. That holds for a body
// that ran to an error of its own. It does not hold for one that stopped waiting
// for an answer, since its request may have arrived all the same.
func isDefiniteFailure(ending *pb.GuardedEnding) bool {
	return ending.GetBodyEnd() == pb.BodyEnd_BODY_END_FAILED && !ending.GetMayStillRun() && !hasReconcileError(ending)
}

func hasReconcileError(ending *pb.GuardedEnding) bool {
	_, has := ending.GetReconcile().(*pb.GuardedEnding_ReconcileError)
	return has
}

var bodyEndPhrases = map[pb.BodyEnd]string{
	pb.BodyEnd_BODY_END_FAILED:      "it failed",
	pb.BodyEnd_BODY_END_TIMED_OUT:   "it timed out",
	pb.BodyEnd_BODY_END_ABORTED:     "it aborted a call of its own",
	pb.BodyEnd_BODY_END_CUT_OFF:     "it was cut off before it ended",
	pb.BodyEnd_BODY_END_RESULT_LOST: "it had its effect, but its result could not be recorded",
}

// uncertainReason tells an operator why nobody knows whether the attempt had its effect.
func uncertainReason(ending *pb.GuardedEnding) string {
	var parts []string
	if phrase, ran := bodyEndPhrases[ending.GetBodyEnd()]; ran {
		parts = append(parts, phrase+": "+ending.GetError().GetMessage())
	}
	if hasReconcileError(ending) {
		parts = append(parts, "the destination could not be asked: "+ending.GetReconcileError())
	}
	if ending.GetFoundNoEffect() {
		parts = append(parts, "the destination had no effect yet, but some of the body may still be running")
	}
	return limit.Clip(strings.Join(parts, "; then "), limit.ErrorMessage)
}
