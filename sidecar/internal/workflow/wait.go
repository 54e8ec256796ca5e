package workflow

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxTimersAtOnce bounds the timers that one decision fires. The rest are still
// due after it.
const maxTimersAtOnce = 1000

func stepKind(req *pb.BeginStepRequest) pb.StepKind {
	switch req.GetWait().(type) {
	case *pb.BeginStepRequest_Sleep:
		return pb.StepKind_STEP_KIND_SLEEP
	case *pb.BeginStepRequest_Receive:
		return pb.StepKind_STEP_KIND_RECEIVE
	case *pb.BeginStepRequest_Approval:
		return pb.StepKind_STEP_KIND_APPROVAL
	case *pb.BeginStepRequest_Question:
		return pb.StepKind_STEP_KIND_QUESTION
	case *pb.BeginStepRequest_StartChild:
		return pb.StepKind_STEP_KIND_START_CHILD
	case *pb.BeginStepRequest_AwaitChild:
		return pb.StepKind_STEP_KIND_AWAIT_CHILD
	case *pb.BeginStepRequest_WriteMemory:
		return pb.StepKind_STEP_KIND_WRITE_MEMORY
	}
	if req.GetInspect() {
		return pb.StepKind_STEP_KIND_INSPECT
	}
	if req.GetGuarded() {
		return pb.StepKind_STEP_KIND_GUARDED
	}
	return pb.StepKind_STEP_KIND_PLAIN
}

// boundHash returns the input hash to record for a step. It covers the action that a person is
// shown, whatever hash the caller gives, so that an approval cannot serve another action.
func boundHash(req *pb.BeginStepRequest) []byte {
	terms := cmp.Or(req.GetGate(), req.GetApproval(), req.GetQuestion())
	if terms == nil {
		return req.GetInputHash()
	}
	action := txn.ValuePayload(terms.GetAction()).SHA256
	sum := sha256.Sum256(slices.Concat(req.GetInputHash(), action[:]))
	return sum[:]
}

// beginWait begins a step that has no body.
func (tx *Tx) beginWait(req *pb.BeginStepRequest, claim *pb.Claim) error {
	switch wait := req.GetWait().(type) {
	case *pb.BeginStepRequest_Sleep:
		if due := tx.deadline(wait.Sleep); due != nil {
			tx.emitWaiting(&pb.StepWaiting{Claim: claim, DueTime: due}, txn.Payload{})
		} else {
			tx.emitFinished(&pb.StepFinished{Claim: claim}, txn.ValuePayload(nil))
		}
	case *pb.BeginStepRequest_Receive:
		tx.receive(claim, wait.Receive)
	case *pb.BeginStepRequest_Approval:
		tx.ask(claim, pb.ApprovalKind_APPROVAL_KIND_REQUEST, wait.Approval, txn.ValuePayload(wait.Approval.GetAction()))
	case *pb.BeginStepRequest_Question:
		tx.ask(claim, pb.ApprovalKind_APPROVAL_KIND_QUESTION, wait.Question, txn.ValuePayload(wait.Question.GetAction()))
	case *pb.BeginStepRequest_StartChild:
		tx.startChild(claim, wait.StartChild)
	case *pb.BeginStepRequest_AwaitChild:
		return tx.awaitChild(claim, wait.AwaitChild.GetWorkflowId())
	case *pb.BeginStepRequest_WriteMemory:
		tx.writeMemory(claim, wait.WriteMemory)
	}
	return nil
}

// deadline returns the time d from now, or nil if d is unset or zero.
func (tx *Tx) deadline(d *durationpb.Duration) *timestamppb.Timestamp {
	if d.AsDuration() == 0 {
		return nil
	}
	return timestamppb.New(tx.Now.Add(d.AsDuration()))
}

// verdict answers for a step that is recorded, or else waiting.
func (tx *Tx) verdict(id string) *pb.BeginStepResponse {
	step := tx.step(id)
	if isRecorded(step) {
		outcome := tx.Outcome(step.GetPayloadSequence())
		if outcome != nil { // It is nil only if the read failed.
			outcome.Sequence, outcome.PreviousStepId = endSequence(step), tx.previousStep(step)
		}
		return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Recorded{Recorded: outcome}}
	}
	wait := &pb.Waiting{DueTime: timestamp(step.GetDueTime()), Uncertain: step.GetState() == uncertain}
	return &pb.BeginStepResponse{Verdict: &pb.BeginStepResponse_Waiting{Waiting: wait}}
}

func (tx *Tx) emitWaiting(w *pb.StepWaiting, payload txn.Payload) {
	tx.emit(&pb.Change{Kind: &pb.Change_StepWaiting{StepWaiting: w}}, payload)
}

func (tx *Tx) emitFinished(finished *pb.StepFinished, payload txn.Payload) {
	tx.emit(&pb.Change{Kind: &pb.Change_StepFinished{StepFinished: finished}}, payload)
}

// completeWait gives a waiting step its outcome.
func (tx *Tx) completeWait(id string, payload txn.Payload) {
	tx.emitFinished(&pb.StepFinished{Claim: copyClaim(tx.step(id).GetClaim(), id)}, payload)
}

func (tx *Tx) applyWaiting(e txn.Event, w *pb.StepWaiting) {
	id := w.GetClaim().GetStepId()
	tx.changeStep(id, func(step *storedv1.Step) {
		if w.GetApproval().GetKind() == pb.ApprovalKind_APPROVAL_KIND_REVIEW {
			tx.applyHeld(e, id, step)
		}
		tx.applyClaim(step, w.GetClaim())
		if w.GetClaim().GetRearmed() {
			step.Failures = 0
		}
		step.State, step.DueTime, step.WaitSequence = waiting, nanos(w.GetDueTime()), e.Sequence
		step.EndTime, step.Unbound = 0, false
		step.Signal = w.GetSignal()
		step.ApprovalId = w.GetApproval().GetApprovalId()
		step.ChildWorkflowId = cmp.Or(w.GetStartChild().GetWorkflowId(), w.GetAwaitChild())
	})
	if tx.HoldsWrite() { // No execution will ever run this workflow.
		tx.record.Woken = false
	}
	if w.GetApproval() != nil {
		tx.applyApprovalOpened(e, w)
	} else if child := w.GetStartChild(); child != nil {
		tx.PutMessage(childPrefix+child.GetWorkflowId(), &storedv1.Child{
			StepId:     id,
			Generation: w.GetClaim().GetGeneration(),
			Detached:   child.GetDetached(),
		})
	}
}

// memberships returns the queues that a step is in: its timer, and its place
// among those that wait for the same thing.
func memberships(id string, step *storedv1.Step) (timer, place txn.Membership) {
	due := step.GetCutOffTime()
	switch {
	case step.GetDueTime() > step.GetEndTime():
		due = min(step.GetDueTime(), cmp.Or(due, step.GetDueTime()))
	case step.GetState() == retrying: // A retry with no delay waits for nothing.
		due = 0
	}
	if isWaiting(step) && due != 0 {
		timer = txn.Membership{Queue: timers, Item: txn.Number(due) + id}
	}
	if step.GetState() != waiting {
		return timer, place
	}
	switch step.GetClaim().GetKind() {
	case pb.StepKind_STEP_KIND_RECEIVE:
		place = txn.Membership{Queue: receivers(step.GetSignal()), Item: txn.Number(step.GetWaitSequence()) + id}
	case pb.StepKind_STEP_KIND_AWAIT_CHILD:
		place = txn.Membership{Queue: childWaiters(step.GetChildWorkflowId()), Item: txn.Number(step.GetWaitSequence()) + id}
	default:
	}
	return timer, place
}

// drain calls serve with the first item of a queue, for as long as serve returns true. serve must
// remove the item when it returns true.
func (tx *Tx) drain(q txn.Queue, serve func(n uint64, rest string) bool) {
	for item := tx.First(q); item != "" && tx.Err() == nil && serve(txn.SplitNumber(item)); {
		served := item
		item = tx.First(q)
		if item == served {
			tx.FailDamaged("one of its queues")
		}
	}
}

// NextStepTimer returns when a wait or the workflow's start is next due, or zero.
func (tx *Tx) NextStepTimer() time.Time {
	if tx.record.GetNextTimer() == 0 {
		return noTime
	}
	if due := tx.FirstTime(timers); due != 0 {
		return time.Unix(0, due)
	}
	return noTime
}

// fireTimers ends the waits whose time has come, earliest first.
func (tx *Tx) fireTimers() {
	if next := tx.record.GetNextTimer(); next == 0 || next > tx.Now.UnixNano() {
		return
	}
	fired := 0
	tx.drain(timers, func(due uint64, id string) bool {
		fired++
		if int64(due) > tx.Now.UnixNano() || fired > maxTimersAtOnce {
			return false
		}
		if id == "" {
			tx.emit(&pb.Change{Kind: &pb.Change_WorkflowDue{WorkflowDue: &pb.WorkflowDue{}}}, txn.Payload{})
			return true
		}
		switch step := tx.step(id); {
		case isWaiting(step) && step.GetCutOffTime() == int64(due):
			tx.cutOffByTimer(id)
		case step.GetState() == retrying:
			tx.emit(&pb.Change{Kind: &pb.Change_StepDue{StepDue: &pb.StepDue{StepId: id}}}, txn.Payload{})
		case step.GetState() != waiting: // drain reports the item as damage.
		case step.GetApprovalId() != "":
			tx.expire(step.GetApprovalId())
		case step.GetSignal() != "":
			tx.completeWait(id, errorPayload(&pb.Error{
				Code:    "timeout",
				Message: fmt.Sprintf("no signal %q came in time", step.GetSignal()),
			}))
		default:
			tx.completeWait(id, txn.ValuePayload(nil))
		}
		return true
	})
}

func (tx *Tx) applyStepDue(due *pb.StepDue) {
	tx.changeStep(due.GetStepId(), func(step *storedv1.Step) { step.State, step.DueTime = ready, 0 })
}

// withdraw stops a step's wait. The start of a child cannot be called off.
func (tx *Tx) withdraw(id string) {
	step := tx.step(id)
	if step.GetState() != waiting || step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_START_CHILD {
		return
	}
	if step.GetApprovalId() != "" {
		tx.emitSettled(&pb.ApprovalSettled{
			ApprovalId: step.GetApprovalId(),
			State:      pb.ApprovalState_APPROVAL_STATE_WITHDRAWN,
		}, txn.Payload{})
	}
	tx.emitWithdrawn(id)
}

func (tx *Tx) emitWithdrawn(id string) {
	tx.emit(&pb.Change{Kind: &pb.Change_WaitWithdrawn{WaitWithdrawn: &pb.WaitWithdrawn{StepId: id}}}, txn.Payload{})
}

func (tx *Tx) applyWithdrawn(e txn.Event, withdrawn *pb.WaitWithdrawn) {
	tx.changeStep(withdrawn.GetStepId(), func(step *storedv1.Step) {
		if step.GetState() == succeeded {
			tx.record.ResolveSequence = e.Sequence
			if sent := step.GetSignalSequence(); sent != 0 {
				tx.enqueueSignal(step.GetSignal(), sent)
			}
			step.SignalSequence = 0
			step.PayloadSequence = 0
			step.PayloadSize = 0
		}
		step.State = ready
		step.DueTime = 0
		step.EndTime = e.Time.UnixNano()
		step.CutOffTime = 0
	})
}

// AwaitStep reports whether a step is still waiting, and when to look again if
// no event will mark the end of its wait.
func (tx *Tx) AwaitStep(lease Lease, id string) (still bool, until time.Time, err error) {
	if !tx.issued(lease) || !tx.Owned() && !tx.lapsed() {
		return false, noTime, tx.leaseLost(lease)
	}
	step := tx.step(id)
	switch {
	case tx.Ended() || tx.mustStop(step.GetClaim().GetParentStepId()):
		return false, noTime, nil
	case step.GetState() == waiting:
		return true, noTime, nil
	}
	return (step.GetState() == retrying || step.GetState() == uncertain) && tx.notYetDue(step), time.Unix(0, step.GetDueTime()), nil
}

// leaseStatus is what AwaitStep needs to know of the newest execution.
type leaseStatus struct {
	opened        *pb.ExecutionOpened
	owned, lapsed bool
}

func (s *State) leaseStatus() leaseStatus { return leaseStatus{s.opened(), s.Owned(), s.lapsed()} }

// MayEndAnyWait reports whether the decision may have changed the answer of [Tx.AwaitStep] for a
// step that is not among [Tx.ChangedSteps].
func (tx *Tx) MayEndAnyWait() bool {
	stopping := tx.Ended() || tx.record.GetPark() != nil || tx.record.GetPauseRequested()
	return stopping || tx.leaseStatus() != tx.leaseWas
}

// ChangedSteps yields the IDs of the steps that the decision has changed, in no order.
func (tx *Tx) ChangedSteps() iter.Seq[string] {
	return func(yield func(string) bool) {
		for id, entry := range tx.steps {
			if entry.changed && !yield(id) {
				return
			}
		}
	}
}
