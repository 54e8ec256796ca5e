package workflow

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Founded reports whether the history began with the workflow's creation.
func (s *State) Founded() bool { return s.record.GetCreated() != nil }

// Imported takes in a workflow from an export. Even one that was paused or parked may have been
// resumed after the export.
func (tx *Tx) Imported() { tx.recovered("was exported while it could still run") }

// RestoredFromBackup takes in a workflow from a backup.
func (tx *Tx) RestoredFromBackup() { tx.recovered("was restored from a backup") }

// recovered takes in a history that may lack its end. Any workflow that had not ended may have gone
// on. So may a failed one, since it can be resumed.
func (tx *Tx) recovered(how string) {
	tx.closeOldExecution()
	if !tx.Ended() || tx.Status() == stateFailed {
		tx.parkBehind(how)
	}
}

// closeOldExecution ends the execution that a workflow had where it came from.
func (tx *Tx) closeOldExecution() {
	if tx.Owned() {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_RELEASED)
	}
}

// parkBehind marks a workflow that may have gone on after its history stops, and parks it.
func (tx *Tx) parkBehind(why string) {
	if tx.HoldsWrite() {
		return
	}
	tx.fallBehind(&pb.BackupRestored{})
	// The gate may have been passed in the lost history. A denial or an expiry now would deny an
	// effect that has happened. So the request is withdrawn, and is made again if the step turns out
	// not to have run.
	for _, id := range tx.openSteps() {
		if step := tx.step(id); isGuarded(step) && step.GetState() == waiting && !step.GetHeld() {
			tx.withdraw(id)
		}
	}
	tx.park(pb.ParkReason_PARK_REASON_RESTORED, "",
		"workflow %q %s, and may have done more since; to go on with each guarded step taken as uncertain: %s; "+
			"or if it surely did nothing more: %s",
		tx.ID, why, command("resume", tx.ID), command("resume", tx.ID, "--caught-up"))
}

func (tx *Tx) fallBehind(how *pb.BackupRestored) {
	tx.emit(&pb.Change{Kind: &pb.Change_BackupRestored{BackupRestored: how}}, txn.Payload{})
}

func (s *State) behind() bool { return s.record.GetBehindSequence() != 0 }

// forkBehind parks the fork of a workflow that is behind. The original's lost history may have
// effects that nobody could choose to keep or redo.
func (tx *Tx) forkBehind(original string) {
	tx.fallBehind(&pb.BackupRestored{NewKeys: true})
	tx.park(pb.ParkReason_PARK_REASON_RESTORED, "",
		"workflow %q is a fork of %q, which was restored, "+
			"imported or salvaged and may have had effects that nobody chose to keep or redo; "+
			"to settle each guarded step by hand: %s; or to run them all: %s",
		tx.ID, original, command("resume", tx.ID), command("resume", tx.ID, "--caught-up"))
}

func (tx *Tx) applyCaughtUp() { tx.record.BehindSequence, tx.record.NewKeys = 0, false }

func (tx *Tx) applyBackupRestored(e txn.Event, how *pb.BackupRestored) {
	tx.record.NewKeys = tx.record.GetNewKeys() || how.GetNewKeys()
	if tx.record.GetPark().GetReason() == pb.ParkReason_PARK_REASON_PAUSED {
		tx.record.PauseRequested = true
	}
	tx.record.BehindSequence = e.Sequence
	tx.record.StopSequence = e.Sequence
	tx.record.Park = nil
	tx.fenceLapsed()
}

// mayHaveRun reports whether a guarded step may have had its effect in the lost part of the history.
// That is no longer so once the destination or an operator has said that it had none.
func (s *State) mayHaveRun(step *storedv1.Step) bool {
	return step.GetClearedSequence() < s.record.GetBehindSequence()
}

// recordLostAttempt records the attempt that the history may lack, as one with no outcome.
func (tx *Tx) recordLostAttempt(claim *pb.Claim) {
	tx.journalClaim(claim, nil)
	why := &pb.Error{
		Code:    "uncertain",
		Message: "the workflow was restored, imported or salvaged, and this step may have run in the part of its history that is lost",
	}
	tx.interrupt(&pb.StepInterrupted{StepId: claim.GetStepId(), Uncertain: true}, errorPayload(why))
}

// parkForNewKey keeps a step from asking the destination, which would know its effect
// by another key and say that it has not happened.
func (tx *Tx) parkForNewKey(id string) error {
	tx.park(pb.ParkReason_PARK_REASON_UNCERTAIN, id,
		"in the history that is lost, this step had another idempotency key, by which the destination would know it: %s",
		tx.uncertainMessage(id))
	return tx.parkRefusal()
}

// mayHaveRunUnderAnotherKey reports whether the lost history may have rewound the workflow and
// then run this step. A rewind needs a checkpoint, and gives the steps after it new keys.
func (s *State) mayHaveRunUnderAnotherKey(step *storedv1.Step) bool {
	return s.mayHaveRun(step) && s.record.GetCheckpoint() != 0
}

// parkForLostRewind keeps a step from running because the destination does not know its key.
func (tx *Tx) parkForLostRewind(id string) error {
	tx.park(pb.ParkReason_PARK_REASON_UNCERTAIN, id,
		"the destination has no effect under this step's idempotency key, but a rewind in the history that is lost "+
			"would have given it another key: %s", tx.uncertainMessage(id))
	return tx.parkRefusal()
}

// applyCleared notes that an operator or the destination has said that a step has
// had no effect.
func (tx *Tx) applyCleared(e txn.Event, how pb.Resolution, step *storedv1.Step) {
	if tx.behind() && step.GetState() == uncertain && (how == pb.Resolution_RESOLUTION_RETRY || how == pb.Resolution_RESOLUTION_NOT_DONE) {
		step.ClearedSequence = e.Sequence
	}
}
