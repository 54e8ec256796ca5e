package workflow

import (
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// SignalWorkflow queues a signal, and hands it to a step that waits for it.
func (tx *Tx) SignalWorkflow(req *pb.SignalWorkflowRequest) (*pb.SignalWorkflowResponse, error) {
	if err := tx.Exists(); err != nil {
		return nil, err
	}
	name := req.GetSignal()
	if tx.Served(signaling+txn.Text(name), req.GetDedupId()) {
		return &pb.SignalWorkflowResponse{Duplicate: true}, nil
	}
	tx.Tick() // A wait whose time is up must not get the signal.
	switch {
	case tx.Ended():
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, so signal %q would never be received; see: %s",
			tx.ID, tx.stateName(), name, command("status", tx.ID))
	case tx.First(receivers(name)) != "": // A step takes it at once, so the limit does not apply.
	case tx.record.GetQueuedSignals() >= limit.Signals:
		return nil, refusal.New(pb.Reason_REASON_LIMIT,
			"workflow %q has reached the limit of %d undelivered signals; send it again when some are received",
			tx.ID, limit.Signals)
	}
	if err := tx.Source.Room(); err != nil {
		return nil, err
	}
	tx.emit(&pb.Change{Kind: &pb.Change_SignalSent{SignalSent: &pb.SignalSent{Signal: name, DedupId: req.GetDedupId()}}},
		txn.ValuePayload(req.GetValue()))
	tx.deliver(name)
	return &pb.SignalWorkflowResponse{}, nil
}

func (tx *Tx) applySignal(e txn.Event, sent *pb.SignalSent) {
	tx.NoteServed(signaling+txn.Text(sent.GetSignal()), sent.GetDedupId())
	tx.enqueueSignal(sent.GetSignal(), e.Sequence)
}

func (tx *Tx) enqueueSignal(name string, sequence uint64) {
	tx.Push(signals(name), txn.Number(sequence))
	tx.record.QueuedSignals++
}

// receive begins a wait for a signal, which may be there already.
func (tx *Tx) receive(claim *pb.Claim, r *pb.Receive) {
	tx.emitWaiting(&pb.StepWaiting{
		Claim:   claim,
		DueTime: tx.deadline(r.GetTimeout()),
		Subject: &pb.StepWaiting_Signal{Signal: r.GetSignal()},
	}, txn.Payload{})
	tx.deliver(r.GetSignal())
}

// deliver gives the oldest signals of a name to the steps that have waited
// longest. Taking a signal and recording the step are one event.
func (tx *Tx) deliver(name string) {
	tx.drain(receivers(name), func(_ uint64, id string) bool {
		sent, _ := txn.SplitNumber(tx.First(signals(name)))
		if sent != 0 {
			tx.emitFinished(&pb.StepFinished{Claim: copyClaim(tx.step(id).GetClaim(), id), SignalSequence: sent}, tx.Event(sent).Payload)
		}
		return sent != 0
	})
}

func (tx *Tx) applyTaken(step *storedv1.Step, sent uint64) {
	step.SignalSequence = sent
	if sent != 0 {
		tx.Remove(signals(step.GetSignal()), txn.Number(sent))
		tx.record.QueuedSignals--
	}
}

// endRace withdraws the waits of a race's branches, which are the scopes below its ID. A losing
// branch returns any signal that it took to the queue, unless it may have acted on the signal. It
// may have if it took the signal inside a body, or called a step after it had seen the signal.
func (tx *Tx) endRace(raceID, winner string) {
	branchOf := func(id string) string {
		branch, _, _ := strings.Cut(id[len(raceID)+1:], "/")
		return branch
	}
	tx.JournalClaims() // A body that has just begun may be acting on a signal.
	ids := tx.stepsUnder(raceID + "/")
	lastActed := map[string]uint64{}
	for _, id := range ids {
		tx.withdraw(id)
		if mayHaveActed(tx.step(id)) {
			lastActed[branchOf(id)] = max(lastActed[branchOf(id)], seenSequence(tx.step(id).GetClaim()))
		}
	}
	isBody := func(id string) bool { return len(id) > len(raceID) && tx.step(id) != nil && !tx.step(id).GetRace() }
	for _, id := range ids {
		step := tx.step(id)
		took := step.GetState() == succeeded && step.GetSignalSequence() != 0
		if took && branchOf(id) != winner && lastActed[branchOf(id)] < step.GetPayloadSequence() && !anyScope(id, isBody) {
			tx.emitWithdrawn(id)
			// Withdraw the inner races around the receive too, or a retry would replay the signal
			// from one of them.
			for _, inner := range ids {
				if strings.HasPrefix(id, inner+"/") && tx.step(inner).GetState() == succeeded {
					tx.emitWithdrawn(inner)
				}
			}
			tx.deliver(step.GetSignal())
		}
	}
}

// mayHaveActed reports whether a step may have done something. These have not: the record of a race,
// a wait for a time, a signal or a child, an approval that was withdrawn, and a body that never
// started.
func mayHaveActed(step *storedv1.Step) bool {
	claim := step.GetClaim()
	switch kind := claim.GetKind(); {
	case step.GetRace(), kind == pb.StepKind_STEP_KIND_SLEEP, kind == pb.StepKind_STEP_KIND_RECEIVE,
		kind == pb.StepKind_STEP_KIND_AWAIT_CHILD:
		return false
	case step.GetCutOff():
		return hasBody(claim) && claim.GetAttempt() > 0
	case step.GetState() != ready:
		return true
	}
	return hasBody(claim) && (claim.GetAttempt() > 1 || claim.GetAttempt() == 1 && !step.GetNotDone())
}
