package workflow

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A parent and its child are never written in one commit. Each puts messages for the other in its
// outbox, and the rules below make a repeated message harmless.

// child returns what the workflow knows of a child, or nil.
func (tx *Tx) child(id string) *storedv1.Child {
	c := &storedv1.Child{}
	if !tx.GetMessage(childPrefix+id, c) {
		return nil
	}
	return c
}

// childID is readable, and new for every incarnation of the parent.
func (tx *Tx) childID(stepID string) string {
	suffix := "-" + tx.idempotencyKey(stepID)[:12]
	stem := tx.ID + "/" + stepID
	return strings.ToValidUTF8(stem[:min(len(stem), limit.WorkflowID-len(suffix))], "") + suffix
}

func (tx *Tx) startChild(claim *pb.Claim, start *pb.StartChild) {
	id := cmp.Or(start.GetWorkflowId(), tx.childID(claim.GetStepId()))
	if known := tx.child(id); known != nil {
		tx.emitFinished(&pb.StepFinished{Claim: claim},
			startOutcome(id, known.GetStepId() == claim.GetStepId() && known.GetGeneration() == claim.GetGeneration()))
		return
	}
	tx.emitWaiting(&pb.StepWaiting{
		Claim: claim,
		Subject: &pb.StepWaiting_StartChild{StartChild: &pb.ChildRequested{
			WorkflowId: id,
			Name:       start.GetName(),
			Detached:   start.GetDetached(),
			Labels:     start.GetLabels(),
			Version:    start.GetVersion(),
			Budgets:    start.GetBudgets(),
		}},
	}, outcomePayload(start.GetInput(), nil))
	tx.queueErrand(&pb.Errand{Kind: &pb.Errand_StartChild{StartChild: tx.Sequence()}})
}

func startOutcome(child string, started bool) txn.Payload {
	if !started {
		return errorPayload(&pb.Error{Code: "conflict", Message: fmt.Sprintf("another workflow has the ID %q", child)})
	}
	id, _ := json.Marshal(child) // A string always encodes.
	return txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_JSON, id)
}

// applyStartFailed forgets a child that this step could not start.
func (tx *Tx) applyStartFailed(id string, step *storedv1.Step) {
	child := step.GetChildWorkflowId()
	if child != "" && tx.child(child).GetStepId() == id && tx.child(child).GetGeneration() == step.GetClaim().GetGeneration() {
		tx.Put(childPrefix+child, nil)
	}
}

// A ChildStart is a child that its parent waits to see started.
type ChildStart struct {
	Parent  *pb.Parent
	Request *pb.ChildRequested
	Input   txn.Payload
	// behind is set if a history that was lost may have started it already.
	behind *pb.BackupRestored
	// chosenID says that the parent's code chose the child's ID, so another parent may have used it.
	chosenID bool
}

// ChildToStart returns the start that an event asked for, or nil if it is done.
func (tx *Tx) ChildToStart(sequence uint64) *ChildStart {
	e := tx.Event(sequence)
	w := e.Change.GetStepWaiting()
	id := w.GetClaim().GetStepId()
	if step := tx.step(id); step.GetState() != waiting || step.GetWaitSequence() != sequence {
		return nil
	}
	parent := &pb.Parent{
		WorkflowId:  tx.ID,
		Incarnation: tx.record.GetCreated().GetIncarnation(),
		StepId:      id,
		Generation:  w.GetClaim().GetGeneration(),
	}
	start := &ChildStart{Parent: parent, Request: w.GetStartChild(), Input: e.Payload}
	start.chosenID = w.GetStartChild().GetWorkflowId() != tx.childID(id)
	if tx.behind() {
		// After a checkpoint, the lost history may have had a rewind, which gives a child other keys.
		start.behind = &pb.BackupRestored{NewKeys: tx.record.GetNewKeys() || tx.record.GetCheckpoint() != 0}
	}
	return start
}

// CreateChild creates this workflow as a child, and reports whether it is that child.
// Its incarnation follows from the step that starts it, so that one which is started
// again after a restore has the idempotency keys that it had.
func (tx *Tx) CreateChild(start *ChildStart) bool {
	if r, p := start.Request, start.Parent; tx.record == nil {
		sum := sha256.Sum256([]byte("child" + string(p.GetIncarnation()) + txn.Number(uint64(p.GetGeneration())) +
			txn.Text(p.GetStepId()) + tx.ID))
		created := &pb.WorkflowCreated{Name: r.GetName(), Labels: r.GetLabels(), Version: r.GetVersion(), Incarnation: sum[:16], Parent: p}
		tx.emit(&pb.Change{Kind: &pb.Change_WorkflowCreated{WorkflowCreated: created}}, start.Input)
		tx.addBudgets(r.GetBudgets())
		if start.behind != nil {
			tx.fallBehind(start.behind)
		} else if start.chosenID {
			tx.parkIfForgotten()
		}
	}
	return proto.Equal(tx.record.GetCreated().GetParent(), start.Parent)
}

// ChildStarted settles the step that waits for a start, if it still does.
func (tx *Tx) ChildStarted(parent *pb.Parent, started bool) {
	step, aside := tx.stepIn(parent.GetGeneration(), parent.GetStepId())
	if !aside && tx.is(parent) && step.GetState() == waiting && step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_START_CHILD {
		tx.completeWait(parent.GetStepId(), startOutcome(step.GetChildWorkflowId(), started))
	}
}

func (s *State) is(parent *pb.Parent) bool {
	return s.record != nil && bytes.Equal(s.record.GetCreated().GetIncarnation(), parent.GetIncarnation())
}

func (tx *Tx) awaitChild(claim *pb.Claim, id string) error {
	if tx.child(id) == nil {
		return refusal.New(pb.Reason_REASON_INVALID, "workflow %q has no child %q; pass the ID that the start of the child returned",
			tx.ID, id)
	}
	tx.emitWaiting(&pb.StepWaiting{Claim: claim, Subject: &pb.StepWaiting_AwaitChild{AwaitChild: id}}, txn.Payload{})
	tx.releaseChildWaiters(id)
	return nil
}

func (tx *Tx) releaseChildWaiters(child string) {
	if ended := tx.child(child).GetOutcomeSequence(); ended != 0 {
		tx.drain(childWaiters(child), func(_ uint64, id string) bool {
			tx.completeWait(id, tx.Event(ended).Payload)
			return true
		})
	}
}

// A ChildReport is where a child stands, for its parent.
type ChildReport struct {
	Parent  *pb.Parent
	Change  *pb.ChildChanged
	Outcome txn.Payload
}

// Report returns what this workflow has to tell its parent.
func (tx *Tx) Report() *ChildReport {
	r := &ChildReport{
		Parent: tx.record.GetCreated().GetParent(),
		Change: &pb.ChildChanged{
			WorkflowId:    tx.ID,
			ChildSequence: max(tx.record.GetEndSequence(), tx.record.GetResumeSequence()),
			State:         tx.Status(),
		},
	}
	if tx.Ended() {
		r.Outcome = tx.Event(tx.record.GetEndSequence()).Payload
	}
	return r
}

// Wants reports whether a report is news that this workflow could still use.
func (tx *Tx) Wants(r *ChildReport) bool {
	known := tx.child(r.Change.GetWorkflowId())
	return tx.is(r.Parent) && known != nil && known.GetChildSequence() < r.Change.GetChildSequence() &&
		(!tx.Ended() || tx.Status() == stateFailed)
}

// ApplyReport takes in a child's report.
func (tx *Tx) ApplyReport(r *ChildReport) {
	// A child can be deleted once its report is taken in, so its start must be complete by then.
	tx.ChildStarted(r.Parent, true)
	if tx.Wants(r) {
		tx.emit(&pb.Change{Kind: &pb.Change_ChildChanged{ChildChanged: r.Change}}, r.Outcome)
		tx.releaseChildWaiters(r.Change.GetWorkflowId())
	}
}

func (tx *Tx) applyChildChanged(e txn.Event, changed *pb.ChildChanged) {
	child := cmp.Or(tx.child(changed.GetWorkflowId()), &storedv1.Child{})
	child.ChildSequence = changed.GetChildSequence()
	child.OutcomeSequence = 0
	if e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		child.OutcomeSequence = e.Sequence
	}
	tx.PutMessage(childPrefix+changed.GetWorkflowId(), child)
}

func (tx *Tx) tellParent() {
	if tx.record.GetCreated().GetParent() != nil {
		tx.queueErrand(&pb.Errand{Kind: &pb.Errand_TellParent{TellParent: true}})
	}
}

func (tx *Tx) cancelChildren() {
	for _, id := range tx.StoredUnder(childPrefix) {
		child := tx.child(id)
		// A child that has failed may have been resumed since, with its report still on the way.
		heard := tx.Event(child.GetOutcomeSequence()).Change.GetChildChanged().GetState()
		if child != nil && !child.GetDetached() && heard != stateCompleted && heard != stateCanceled {
			tx.queueErrand(&pb.Errand{Kind: &pb.Errand_CancelChild{CancelChild: id}})
		}
	}
}

// CancelAsChild cancels this workflow if it is a child of the given one.
func (tx *Tx) CancelAsChild(parentID, parentIncarnation string) {
	if parent := tx.record.GetCreated().GetParent(); !tx.Ended() && parent != nil && string(parent.GetIncarnation()) == parentIncarnation {
		tx.cancel(fmt.Sprintf("its parent %q was canceled", parentID))
	}
}
