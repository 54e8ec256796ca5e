package telemetry

import (
	"time"

	"go.opentelemetry.io/otel/trace"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// step returns a step as the decision left it, or nil if the journal does not have it.
func (t *tracer) step(id string) *pb.Step {
	resp, _ := t.Tx.GetStep(&pb.GetStepRequest{StepId: id})
	return resp.GetStep()
}

func claimOf(step *pb.Step) *pb.Claim {
	return &pb.Claim{
		StepId:         step.GetStepId(),
		Kind:           step.GetKind(),
		Attempt:        step.GetAttempt(),
		ParentStepId:   step.GetParentStepId(),
		BeginUnixNanos: step.GetBeginTime().AsTime().UnixNano(),
	}
}

func (t *tracer) stepFinished(finished *pb.StepFinished) {
	claim := finished.GetClaim()
	code := errorCode(t.event.Payload)
	outcome := "succeeded"
	if code != "" {
		outcome = "failed"
	}
	var s *span
	switch kind := claim.GetKind(); {
	case finished.GetReconciled():
		// The attempt's own span ended when the attempt became uncertain.
		s = t.stepSpan(claim, t.eventID(), t.executionID(), t.event.Time)
		outcome = "reconciled"
	case finished.GetCutOff():
		// The step's attempt or wait has had a span of its own, if it began at all.
		s = t.stepSpan(claim, t.eventID(), t.executionID(), t.event.Time)
	case kind == pb.StepKind_STEP_KIND_PLAIN, kind == pb.StepKind_STEP_KIND_GUARDED, kind == pb.StepKind_STEP_KIND_INSPECT:
		s = t.attemptSpan(claim)
	default:
		s = t.waitSpan(claim)
	}
	t.send(withOutcome(s, outcome, code))
}

func (t *tracer) stepInterrupted(how *pb.StepInterrupted) {
	step := t.step(how.GetStepId())
	// An attempt that ended before this event was uncertain already, and its span has been sent.
	if step.GetAttempt() != how.GetAttempt() || !step.GetEndTime().AsTime().Equal(t.event.Time) {
		return
	}
	s := t.attemptSpan(claimOf(step))
	switch {
	case how.GetUncertain():
		t.send(withOutcome(s, "uncertain", "uncertain"))
	case how.GetCrash():
		t.send(withOutcome(s, "interrupted", "crash"))
	default:
		t.send(withOutcome(s, "interrupted", ""))
	}
}

// stepWaiting sends the span of an attempt whose result is held for review.
func (t *tracer) stepWaiting(waiting *pb.StepWaiting) {
	claim := waiting.GetClaim()
	isReview := waiting.GetApproval().GetKind() == pb.ApprovalKind_APPROVAL_KIND_REVIEW
	// If an earlier execution got the result, the attempt's span has been sent.
	ranEarlier := claim.GetBeginUnixNanos() < t.Record.GetExecution().GetOpenTime()
	if isReview && !ranEarlier {
		t.send(withOutcome(t.attemptSpan(claim), "held", ""))
	}
}

func (t *tracer) waitWithdrawn(withdrawn *pb.WaitWithdrawn) {
	step := t.step(withdrawn.GetStepId())
	if step != nil {
		t.send(withOutcome(t.waitSpan(claimOf(step)), "withdrawn", ""))
	}
}

func (t *tracer) approvalSettled(settled *pb.ApprovalSettled) {
	state := settled.GetState()
	approval, err := t.Tx.Approval(settled.GetApprovalId())
	step := t.step(approval.GetStepId())
	// A gate goes stale only after it was approved, and its span was sent then.
	approvedBefore := state == pb.ApprovalState_APPROVAL_STATE_STALE && approval.GetKind() == pb.ApprovalKind_APPROVAL_KIND_GATE
	if err != nil || step == nil || approvedBefore {
		return
	}
	claim := claimOf(step)
	claim.Kind = pb.StepKind_STEP_KIND_APPROVAL
	claim.BeginUnixNanos = approval.GetCreateTime().AsTime().UnixNano()
	code := ""
	if state == pb.ApprovalState_APPROVAL_STATE_DENIED || state == pb.ApprovalState_APPROVAL_STATE_EXPIRED {
		code = word(state)
	}
	s := t.waitSpan(claim)
	s.Attributes = append(s.Attributes,
		text("stepkeep.approval.id", settled.GetApprovalId()),
		text("stepkeep.approval.kind", word(approval.GetKind())))
	t.send(withOutcome(s, word(state), code))
}

// attemptSpan returns the span of a step's body, or of the part of the body that ran in this segment.
func (t *tracer) attemptSpan(claim *pb.Claim) *span {
	start := time.Unix(0, max(claim.GetBeginUnixNanos(), t.segment.start.UnixNano()))
	return t.stepSpan(claim, t.attemptID(claim.GetStepId(), claim.GetAttempt()), t.parentID(claim), start)
}

// waitSpan returns the span of a step with no body. A wait that outlasts its execution goes under the workflow.
func (t *tracer) waitSpan(claim *pb.Claim) *span {
	start := time.Unix(0, claim.GetBeginUnixNanos())
	beganInSegment := t.segment.opened != nil && !start.Before(t.segment.start)
	endsInSegment := t.segment.closed == 0 || t.segment.closeTime.Equal(t.event.Time)
	parent := t.root
	if beganInSegment && endsInSegment {
		parent = t.parentID(claim)
	}
	return t.stepSpan(claim, t.eventID(), parent, start)
}

func (t *tracer) stepSpan(claim *pb.Claim, id, parent trace.SpanID, start time.Time) *span {
	return newSpan(t.Tx, claim.GetStepId(), id, parent, start, t.event.Time,
		text("stepkeep.step.id", claim.GetStepId()),
		text("stepkeep.step.kind", word(claim.GetKind())),
		number("stepkeep.attempt", claim.GetAttempt()))
}

// parentID returns the ID of the attempt that a step runs in, or else the ID of its execution.
func (t *tracer) parentID(claim *pb.Claim) trace.SpanID {
	id := claim.GetParentStepId()
	if id == "" {
		return t.executionID()
	}
	for _, e := range t.Tx.Events {
		if how := e.Change.GetStepInterrupted(); how.GetStepId() == id {
			return t.attemptID(id, how.GetAttempt())
		}
		if ended := e.Change.GetStepFinished().GetClaim(); ended.GetStepId() == id {
			return t.attemptID(id, ended.GetAttempt())
		}
	}
	parent := t.step(id)
	switch parent.GetState() {
	case pb.StepState_STEP_STATE_RUNNING, pb.StepState_STEP_STATE_SUCCEEDED, pb.StepState_STEP_STATE_WAITING:
		return t.attemptID(id, parent.GetAttempt())
	case pb.StepState_STEP_STATE_UNCERTAIN: // The step is part of reconciling its parent.
		return t.executionID()
	default: // The parent's attempt began so recently that it is not yet in the journal.
		return t.attemptID(id, parent.GetAttempt()+1)
	}
}
