package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// guardedEnding checks a request's guarded_ending, if it has one.
func guardedEnding(req *pb.FinishStepRequest) error {
	ending := req.GetGuardedEnding()
	if ending == nil {
		return nil
	}
	ranBody := ending.GetBodyEnd() != pb.BodyEnd_BODY_END_UNSPECIFIED
	_, hasReconcileError := ending.GetReconcile().(*pb.GuardedEnding_ReconcileError)
	if ranBody != (ending.GetError() != nil) {
		return invalid("guarded_ending has only one of body_end and error; set both")
	}
	if !ranBody && (!hasReconcileError || req.GetNotDone()) {
		return invalid("a guarded_ending with no body_end needs a reconcile_error, and cannot be not_done; " +
			"if the destination has no effect, give BeginStep not_done_attempt")
	}
	claimsNoEffect := req.GetNotDone() || ending.GetFoundNoEffect()
	if ending.GetBodyEnd() == pb.BodyEnd_BODY_END_RESULT_LOST && claimsNoEffect {
		return invalid("an attempt whose result was lost had its effect, so it cannot be not_done or found_no_effect")
	}
	return cmp.Or(
		enum("body_end", ending.GetBodyEnd(), pb.BodyEnd_name),
		failure(ending.GetError()),
		limit.Size("reconcile_error", len(ending.GetReconcileError()), limit.ErrorMessage),
	)
}
