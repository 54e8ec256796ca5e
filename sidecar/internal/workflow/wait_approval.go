package workflow

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/schema"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	pending  = pb.ApprovalState_APPROVAL_STATE_PENDING
	approved = pb.ApprovalState_APPROVAL_STATE_APPROVED
	denied   = pb.ApprovalState_APPROVAL_STATE_DENIED

	gate     = pb.ApprovalKind_APPROVAL_KIND_GATE
	review   = pb.ApprovalKind_APPROVAL_KIND_REVIEW
	question = pb.ApprovalKind_APPROVAL_KIND_QUESTION

	memoryWrite = pb.ApprovalKind_APPROVAL_KIND_MEMORY
)

// approval returns an approval's entry, or nil.
func (tx *Tx) approval(id string) *storedv1.Approval {
	a := &storedv1.Approval{}
	if id == "" || !tx.GetMessage(approvalPrefix+id, a) {
		return nil
	}
	return a
}

// NoApproval refuses an identifier that names no approval.
func NoApproval(id string) error {
	return refusal.New(pb.Reason_REASON_NOT_FOUND, "there is no approval %q; see the pending ones with: stepkeep approvals", id)
}

// ask opens an approval, for which the step then waits. Its identifier comes
// from the event that opens it, so an approval that is asked for again is new.
func (tx *Tx) ask(claim *pb.Claim, kind pb.ApprovalKind, terms *pb.ApprovalTerms, action txn.Payload) {
	// The time is hashed too. A restored workflow uses sequence numbers again, and an old link must
	// not decide a new request.
	sum := sha256.Sum256([]byte("approval" + tx.Incarnation() + txn.Number(tx.Sequence()+1) + txn.Number(tx.Now.UnixNano())))
	opened := &pb.ApprovalOpened{
		ApprovalId: fmt.Sprintf("ap-%x", sum[:10]),
		Kind:       kind,
		ValidFor:   terms.GetValidFor(),
		SchemaJson: terms.GetSchemaJson(),
	}
	tx.emitWaiting(&pb.StepWaiting{
		Claim:   claim,
		DueTime: tx.deadline(terms.GetExpiresIn()),
		Subject: &pb.StepWaiting_Approval{Approval: opened},
	}, action)
}

func (tx *Tx) applyApprovalOpened(e txn.Event, w *pb.StepWaiting) {
	opened := w.GetApproval()
	a := &storedv1.Approval{
		Summary: &pb.Approval{
			ApprovalId: opened.GetApprovalId(), StepId: w.GetClaim().GetStepId(), Kind: opened.GetKind(), State: pending,
			ActionSha256: e.Payload.SHA256[:], CreateTime: timestamppb.New(e.Time), ExpireTime: w.GetDueTime(),
		},
		Opened: opened, OpenSequence: e.Sequence, InputHash: w.GetClaim().GetInputHash(),
	}
	tx.PutMessage(approvalPrefix+opened.GetApprovalId(), a)
	tx.SetIndex(ApprovalKey(opened.GetApprovalId()), []byte(tx.ID))
	tx.SetIndex(pendingKey(a), []byte(tx.ID))
}

// applyHeld notes that a body has run, although its result is not yet the step's.
func (tx *Tx) applyHeld(e txn.Event, id string, step *storedv1.Step) {
	if step.GetState() == uncertain {
		tx.unparkAt(id)
	}
	step.Held = true
	step.NotDone = false
	step.Crashes = 0
	step.PayloadSequence = e.Sequence
	step.PayloadSize = e.Payload.Size
	tx.applyProgressMade()
}

// reviewTerms returns the terms on which a held result is reviewed again.
func (tx *Tx) reviewTerms(step *storedv1.Step) *pb.ApprovalTerms {
	before := tx.approval(step.GetApprovalId())
	terms := &pb.ApprovalTerms{SchemaJson: before.GetOpened().GetSchemaJson()}
	if s := before.GetSummary(); s.GetExpireTime() != nil {
		terms.ExpiresIn = durationpb.New(s.GetExpireTime().AsTime().Sub(s.GetCreateTime().AsTime()))
	}
	return terms
}

// passGate reports whether the step has an approval for this very action that is not stale. If it
// has none, passGate asks for one.
func (tx *Tx) passGate(claim *pb.Claim, terms *pb.ApprovalTerms) bool {
	a := tx.approval(tx.step(claim.GetStepId()).GetApprovalId())
	if s := a.GetSummary(); s.GetKind() == gate && s.GetState() == approved && bytes.Equal(a.GetInputHash(), claim.GetInputHash()) {
		if !tx.isStale(a) {
			return true
		}
		tx.emitSettled(&pb.ApprovalSettled{ApprovalId: s.GetApprovalId(), State: pb.ApprovalState_APPROVAL_STATE_STALE}, txn.Payload{})
	}
	claim.Attempt-- // No attempt begins yet.
	tx.ask(claim, gate, terms, txn.ValuePayload(terms.GetAction()))
	return false
}

// isStale reports whether a gate's approval is too old to start the body.
func (tx *Tx) isStale(a *storedv1.Approval) bool {
	t := a.GetSummary().GetStaleTime()
	return t != nil && !tx.Now.Before(t.AsTime())
}

// DecideApproval settles an approval and its step in one transition.
func (tx *Tx) DecideApproval(req *pb.DecideApprovalRequest) (*pb.DecideApprovalResponse, error) {
	id := req.GetApprovalId()
	tx.Tick() // An approval whose time is up expires first.
	a := tx.approval(id)
	if a == nil {
		return nil, NoApproval(id)
	}
	if a.GetSummary().GetSetAside() {
		return nil, refusal.New(pb.Reason_REASON_CONFLICT,
			"approval %s was set aside by a rewind of workflow %q; see the pending ones with: stepkeep approvals", id, tx.ID)
	}
	settled := &pb.ApprovalSettled{ApprovalId: id, State: denied, DecidedBy: cmp.Or(req.GetDecidedBy(), tx.Actor), Reason: req.GetReason()}
	if req.GetDecision() == pb.Decision_DECISION_APPROVE {
		settled.State = approved
	}
	var err error
	if a.GetSummary().GetState() == pending {
		err = tx.decide(a, settled, req.GetAnswer())
	} else {
		err = tx.checkSameDecision(a, settled, req.GetAnswer())
	}
	if err != nil {
		return nil, err
	}
	return &pb.DecideApprovalResponse{Approval: tx.approvalSummary(tx.approval(id))}, nil
}

// decide records the decision on a pending approval, and what follows for its step.
func (tx *Tx) decide(a *storedv1.Approval, settled *pb.ApprovalSettled, answer *pb.Value) error {
	if err := checkAnswer(a, settled.GetState(), answer); err != nil {
		return err
	}
	if a.GetSummary().GetKind() == memoryWrite && settled.GetState() == approved {
		return tx.approveWrite(a, settled)
	}
	payload := outcomePayload(answer, nil)
	tx.emitSettled(settled, payload)
	tx.followDecision(tx.approval(settled.GetApprovalId()), payload)
	return nil
}

// checkSameDecision refuses a decision on an approval that has one, unless it repeats that one.
func (tx *Tx) checkSameDecision(a *storedv1.Approval, settled *pb.ApprovalSettled, answer *pb.Value) error {
	neitherAnswers := answer == nil && a.GetAnswerSequence() == 0
	sameAnswer := neitherAnswers || tx.recordedAs(a.GetAnswerSequence(), outcomePayload(answer, nil))
	if a.GetSummary().GetState() != settled.GetState() || !sameAnswer {
		return alreadyDecided(a.GetSummary())
	}
	return nil
}

// alreadyDecided tells a caller what was decided before it came.
func alreadyDecided(a *pb.Approval) error {
	message := fmt.Sprintf("approval %s is already %s", a.GetApprovalId(), word(a.GetState().String(), "APPROVAL_STATE_"))
	if a.GetState() == approved || a.GetState() == denied {
		message += fmt.Sprintf(", by %q at %s", a.GetDecidedBy(), a.GetDecideTime().AsTime().Format(time.RFC3339))
		if a.GetReason() != "" {
			message += fmt.Sprintf(" (%q)", a.GetReason())
		}
	}
	return refusal.New(pb.Reason_REASON_CONFLICT, "%s, and that stands; see the pending ones with: stepkeep approvals", message)
}

func checkAnswer(a *storedv1.Approval, state pb.ApprovalState, answer *pb.Value) error {
	id, kind := a.GetSummary().GetApprovalId(), a.GetSummary().GetKind()
	switch {
	case answer == nil && kind == question && state == approved:
		return refusal.New(pb.Reason_REASON_INVALID, "approval %s is a question and needs an answer: %s --answer JSON",
			id, command("approve", id))
	case answer == nil:
		return nil
	case state != approved || kind != question && kind != review:
		return refusal.New(pb.Reason_REASON_INVALID,
			"only a yes to a question or a review takes an answer, and this decision on %s is neither", id)
	case a.GetOpened().GetSchemaJson() == "":
		return nil
	case answer.GetBlob().GetJson():
		return refusal.New(pb.Reason_REASON_LIMIT,
			"an answer to approval %s is checked against its schema, so its limit is %d bytes; give a shorter one", id, limit.Inline)
	}
	if err := schema.Fit(a.GetOpened().GetSchemaJson(), answer.GetJson()); err != nil {
		return refusal.New(pb.Reason_REASON_INVALID, "the answer does not fit approval %s: %v; see what it takes with: %s",
			id, err, command("approvals", id))
	}
	return nil
}

func (tx *Tx) expire(id string) {
	tx.emitSettled(&pb.ApprovalSettled{ApprovalId: id, State: pb.ApprovalState_APPROVAL_STATE_EXPIRED}, txn.Payload{})
	tx.followDecision(tx.approval(id), txn.Payload{})
}

// followDecision gives a step the outcome that follows from its decided or expired approval.
func (tx *Tx) followDecision(a *storedv1.Approval, answer txn.Payload) {
	s := a.GetSummary()
	decision, _ := json.Marshal(struct { // Strings and a time in range always encode.
		ApprovalID string    `json:"approval_id"`
		By         string    `json:"by"`
		Reason     string    `json:"reason"`
		Time       time.Time `json:"time"`
	}{s.GetApprovalId(), s.GetDecidedBy(), s.GetReason(), s.GetDecideTime().AsTime()})

	switch id := s.GetStepId(); {
	case s.GetState() != approved:
		failure := &pb.Error{Code: "expired", Message: fmt.Sprintf("nobody decided on approval %s in time", s.GetApprovalId())}
		if s.GetState() == denied {
			failure = &pb.Error{Code: "denied", Message: "denied by " + s.GetDecidedBy(), DetailsJson: string(decision)}
			if s.GetReason() != "" {
				failure.Message += ": " + s.GetReason()
			}
		}
		// A rejected result is no proof that its effect did not happen.
		tx.emitFinished(&pb.StepFinished{
			Claim:   copyClaim(tx.step(id).GetClaim(), id),
			NotDone: s.GetKind() != review,
		}, errorPayload(failure))
	case s.GetKind() == gate: // The step is ready, and begins at the next BeginStep.
	case a.GetAnswerSequence() != 0:
		tx.completeWait(id, answer)
	case s.GetKind() == review:
		tx.completeWait(id, tx.Event(a.GetOpenSequence()).Payload)
	default:
		tx.completeWait(id, txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, decision))
	}
	tx.endHolder()
}

func (tx *Tx) emitSettled(settled *pb.ApprovalSettled, answer txn.Payload) {
	tx.emit(&pb.Change{Kind: &pb.Change_ApprovalSettled{ApprovalSettled: settled}}, answer)
}

func (tx *Tx) applySettled(e txn.Event, settled *pb.ApprovalSettled) {
	a := tx.approval(settled.GetApprovalId())
	if a.GetSummary() == nil {
		tx.FailDamaged("the entry of approval " + settled.GetApprovalId())
		return
	}
	s := a.GetSummary()
	if s.GetState() == pending {
		tx.SetIndex(pendingKey(a), nil)
		s.DecideTime = timestamppb.New(e.Time)
		s.DecidedBy = settled.GetDecidedBy()
		s.Reason = settled.GetReason()
	}
	s.State = settled.GetState()
	if e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		a.AnswerSequence = e.Sequence
	}
	if s.GetKind() == gate && s.GetState() == approved {
		if d := a.GetOpened().GetValidFor().AsDuration(); d != 0 {
			s.StaleTime = timestamppb.New(e.Time.Add(d))
		}
		tx.changeStep(s.GetStepId(), func(step *storedv1.Step) { step.State, step.DueTime = ready, 0 })
	}
	tx.PutMessage(approvalPrefix+s.GetApprovalId(), a)
}

func (tx *Tx) approvalSummary(a *storedv1.Approval) *pb.Approval {
	s := proto.CloneOf(a.GetSummary())
	s.WorkflowId = tx.ID
	return s
}

// Approval describes an approval.
func (tx *Tx) Approval(id string) (*pb.Approval, error) {
	a := tx.approval(id)
	if a.GetSummary() == nil {
		return nil, NoApproval(id)
	}
	return tx.approvalSummary(a), nil
}

// GetApproval describes an approval with its values.
func (tx *Tx) GetApproval(id string) (*pb.GetApprovalResponse, error) {
	summary, err := tx.Approval(id)
	if err != nil {
		return nil, err
	}
	a := tx.approval(id)
	return &pb.GetApprovalResponse{
		Approval:   summary,
		Action:     tx.Outcome(a.GetOpenSequence()).GetResult(),
		Answer:     tx.Outcome(a.GetAnswerSequence()).GetResult(),
		SchemaJson: a.GetOpened().GetSchemaJson(),
	}, nil
}

// PendingKeys returns the index keys of the workflow's pending approvals.
func (tx *Tx) PendingKeys() []string {
	var keys []string
	for _, id := range tx.openSteps() {
		if a := tx.approval(tx.step(id).GetApprovalId()); a.GetSummary().GetState() == pending {
			keys = append(keys, pendingKey(a))
		}
	}
	return keys
}
