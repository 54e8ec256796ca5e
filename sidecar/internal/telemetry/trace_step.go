package telemetry

import (
	"time"

	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// step returns a step as the decision left it, or nil if the journal does not have it.
func (t *tracer) step(id string) *pb.Step {
	resp, _ := t.Tx.GetStep(&pb.GetStepRequest{StepId: id})
	return resp.GetStep()
}

func claimOf(step *pb.Step) *pb.Claim {
	return &pb.Claim{
		StepId: step.GetStepId(), Kind: step.GetKind(), Attempt: step.GetAttempt(),
		ParentStepId: step.GetParentStepId(), BeginUnixNanos: step.GetBeginTime().AsTime().UnixNano(),
	}
}

func (t *tracer) stepFinished(finished *pb.StepFinished) {
	claim, outcome, code := finished.GetClaim(), "succeeded", errorCode(t.event.Payload)
	if code != "" {
		outcome = "failed"
	}
	var span *tracepb.Span
	switch kind := claim.GetKind(); {
	case finished.GetReconciled(): // the attempt's own span ended when it became uncertain
		span, outcome = t.stepSpan(claim, t.eventID(), t.executionID(), t.event.Time), "reconciled"
	case finished.GetCutOff(): // Its attempt or its wait has had a span of its own, if it began at all.
		span = t.stepSpan(claim, t.eventID(), t.executionID(), t.event.Time)
	case kind == pb.StepKind_STEP_KIND_PLAIN, kind == pb.StepKind_STEP_KIND_GUARDED, kind == pb.StepKind_STEP_KIND_INSPECT:
		span = t.attempt(claim)
	default:
		span = t.wait(claim)
	}
	t.send(conclude(span, outcome, code))
}

func (t *tracer) stepInterrupted(how *pb.StepInterrupted) {
	step := t.step(how.GetStepId())
	// An attempt that has an earlier end was uncertain already, and this event only says more of it.
	if step.GetAttempt() != how.GetAttempt() || !step.GetEndTime().AsTime().Equal(t.event.Time) {
		return
	}
	outcome, code := "interrupted", ""
	if how.GetUncertain() {
		outcome, code = "uncertain", "uncertain"
	} else if how.GetCrash() {
		code = "crash"
	}
	t.send(conclude(t.attempt(claimOf(step)), outcome, code))
}

// isAskedAgain reports whether a review is of a result that an earlier execution got.
func (t *tracer) isAskedAgain(claim *pb.Claim) bool {
	return claim.GetBeginUnixNanos() < t.Record.GetExecution().GetOpenTime()
}

func (t *tracer) approvalSettled(settled *pb.ApprovalSettled) {
	state := settled.GetState()
	approval, err := t.Tx.Approval(settled.GetApprovalId())
	step := t.step(approval.GetStepId())
	approvedBefore := state == pb.ApprovalState_APPROVAL_STATE_STALE && approval.GetKind() == pb.ApprovalKind_APPROVAL_KIND_GATE
	if err != nil || step == nil || approvedBefore {
		return
	}
	claim, code := claimOf(step), ""
	claim.Kind, claim.BeginUnixNanos = pb.StepKind_STEP_KIND_APPROVAL, approval.GetCreateTime().AsTime().UnixNano()
	if state == pb.ApprovalState_APPROVAL_STATE_DENIED || state == pb.ApprovalState_APPROVAL_STATE_EXPIRED {
		code = word(state)
	}
	span := t.wait(claim)
	span.Attributes = append(span.Attributes, text("stepkeep.approval.id", settled.GetApprovalId()), text("stepkeep.approval.kind", word(approval.GetKind())))
	t.send(conclude(span, word(state), code))
}

// attempt returns the span of a body, or of the part of it that ran in this stretch.
func (t *tracer) attempt(claim *pb.Claim) *tracepb.Span {
	start := time.Unix(0, max(claim.GetBeginUnixNanos(), t.stretch.start.UnixNano()))
	return t.stepSpan(claim, t.attemptID(claim.GetStepId(), claim.GetAttempt()), t.parentID(claim), start)
}

// wait returns the span of a step with no body. One that outlasts its execution belongs to the workflow.
func (t *tracer) wait(claim *pb.Claim) *tracepb.Span {
	start, parent := time.Unix(0, claim.GetBeginUnixNanos()), t.root
	if s := t.stretch; s.opened != nil && !start.Before(s.start) && (s.closed == 0 || s.closeTime.Equal(t.event.Time)) {
		parent = t.parentID(claim)
	}
	return t.stepSpan(claim, t.eventID(), parent, start)
}

func (t *tracer) stepSpan(claim *pb.Claim, id, parent []byte, start time.Time) *tracepb.Span {
	return newSpan(t.Tx, claim.GetStepId(), id, parent, start, t.event.Time,
		text("stepkeep.step.id", claim.GetStepId()), text("stepkeep.step.kind", word(claim.GetKind())), number("stepkeep.attempt", claim.GetAttempt()))
}

// parentID returns the attempt that a step runs in, or else its execution.
func (t *tracer) parentID(claim *pb.Claim) []byte {
	id := claim.GetParentStepId()
	if id == "" {
		return t.executionID()
	}
	for _, e := range t.Tx.Events {
		if how := e.Change.GetStepInterrupted(); how.GetStepId() == id {
			return t.attemptID(id, how.GetAttempt())
		} else if ended := e.Change.GetStepFinished().GetClaim(); ended.GetStepId() == id {
			return t.attemptID(id, ended.GetAttempt())
		}
	}
	switch parent := t.step(id); parent.GetState() {
	case pb.StepState_STEP_STATE_RUNNING, pb.StepState_STEP_STATE_SUCCEEDED, pb.StepState_STEP_STATE_WAITING:
		return t.attemptID(id, parent.GetAttempt())
	case pb.StepState_STEP_STATE_UNCERTAIN: // the step is part of asking the destination
		return t.executionID()
	default: // the parent's attempt is too young to be in the journal
		return t.attemptID(id, parent.GetAttempt()+1)
	}
}
