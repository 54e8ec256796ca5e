package workflow

import (
	"fmt"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// An execution ends by closing, by losing its lease, or by a rewind. Its running steps are then
// interrupted. If it died, that counts as a crash, and too many crashes park the workflow.

// closeExecution takes the lease from its holder, and leaves the workflow for
// the next one unless it should park.
func (tx *Tx) closeExecution(cause pb.CloseCause) {
	diedIn := tx.endAttempts(cause)
	if tx.record.GetExecution().GetClosed().GetCrash() {
		tx.parkCrashLoop(diedIn)
	}
	tx.parkIfPaused()
}

// endAttempts closes the execution and interrupts its running steps. It returns
// those that the execution was in, which are the ones with no open nested step.
func (tx *Tx) endAttempts(cause pb.CloseCause) (innermost []string) {
	lastEvent := tx.record.GetUpdateTime()
	var unheard []string
	if cause == pb.CloseCause_CLOSE_CAUSE_EXPIRED {
		unheard = tx.waitsEndedAfter(tx.Expiry.Add(-tx.opened().GetLeaseTtl().AsDuration()))
	}
	tx.JournalClaims()
	var open []string
	if tx.record.GetRunningSteps()+tx.record.GetUncertainSteps()+tx.waits() > 0 {
		open = tx.openSteps()
	}
	parents, awaited := map[string]bool{}, len(unheard) > 0
	for _, id := range unheard {
		parents[tx.step(id).GetClaim().GetParentStepId()] = true
	}
	for _, id := range open {
		step := tx.step(id)
		waited := waitedAfter(step, lastEvent)
		awaited = awaited || waited
		if waited || step.GetState() == running {
			parents[step.GetClaim().GetParentStepId()] = true
		}
	}
	for _, id := range open {
		if tx.step(id).GetState() == running && !parents[id] {
			innermost = append(innermost, id)
		}
	}
	onlyWaiting := len(innermost) == 0 && awaited && cause != pb.CloseCause_CLOSE_CAUSE_CRASHED
	crash := !orderly(cause) && !onlyWaiting && !tx.Ended() && tx.record.GetPark() == nil

	tx.emit(&pb.Change{Kind: &pb.Change_ExecutionClosed{ExecutionClosed: &pb.ExecutionClosed{Cause: cause, Crash: crash}}}, txn.Payload{})
	tx.Expiry = noTime
	for _, id := range open {
		if step := tx.step(id); step.GetState() == running {
			tx.interrupt(&pb.StepInterrupted{StepId: id, Uncertain: isGuarded(step), Crash: crash && !parents[id]}, txn.Payload{})
		}
	}
	return innermost
}

// waitsEndedAfter returns the steps whose wait ended after the owner's last call. A death is noticed
// only when the lease expires, so the owner may have died while it still waited for these.
func (tx *Tx) waitsEndedAfter(lastCall time.Time) (ids []string) {
	const maxLookBack = 100
	for n := tx.Sequence(); n > 0 && tx.Sequence()-n < maxLookBack; n-- {
		e := tx.Event(n)
		if !e.Time.After(lastCall) || e.Change.GetExecutionOpened() != nil {
			break
		}
		finished := e.Change.GetStepFinished().GetClaim()
		switch {
		case e.Change.GetStepDue() != nil:
			ids = append(ids, e.Change.GetStepDue().GetStepId())
		case e.Change.GetApprovalSettled() != nil:
			ids = append(ids, tx.approval(e.Change.GetApprovalSettled().GetApprovalId()).GetSummary().GetStepId())
		case finished != nil && tx.step(finished.GetStepId()).GetWaitSequence() != 0:
			ids = append(ids, finished.GetStepId())
		}
	}
	return ids
}

// waitedAfter reports whether an execution had to wait for a step after a time. It did not if the
// step's retry or deadline was due by then.
func waitedAfter(step *storedv1.Step, t int64) bool {
	if state := step.GetState(); state == retrying || state == uncertain {
		return step.GetDueTime() > t
	}
	return isWaiting(step)
}

func (tx *Tx) applyClosed(closed *pb.ExecutionClosed) {
	execution := tx.record.GetExecution()
	execution.Closed = closed
	execution.CloseSequence = tx.record.GetSequence()
	tx.applyPermitLost()
	if closed.GetCrash() {
		tx.record.Crashes++
		if !execution.GetMadeProgress() {
			tx.record.CrashesWithoutProgress++
		}
	} else if orderly(closed.GetCause()) {
		tx.record.CrashesWithoutProgress = 0
	}
	tx.record.Strikes = tx.record.GetCrashesWithoutProgress()
	tx.record.Woken = false
}

func orderly(cause pb.CloseCause) bool {
	return cause == pb.CloseCause_CLOSE_CAUSE_RELEASED || cause == pb.CloseCause_CLOSE_CAUSE_SUSPENDED ||
		cause == pb.CloseCause_CLOSE_CAUSE_REWOUND
}

func (tx *Tx) parkCrashLoop(diedIn []string) {
	most := tx.opened().GetMaxCrashes()
	next := fmt.Sprintf("see its attempts with: %s; fix the cause, then: %s", command("history", tx.ID), command("resume", tx.ID))
	for _, id := range diedIn {
		if step := tx.step(id); step.GetCrashes() >= most {
			tx.park(pb.ParkReason_PARK_REASON_CRASH_LOOP, id,
				"workflow %q is parked: %d executions died in step %q, the last on attempt %d; %s",
				tx.ID, step.GetCrashes(), id, step.GetClaim().GetAttempt(), next)
		}
	}
	if n := tx.record.GetCrashesWithoutProgress(); n >= most {
		id, where := "", "outside any recorded step"
		if len(diedIn) > 0 {
			id, where = diedIn[0], "in step "+quote(diedIn[0])
		}
		tx.park(pb.ParkReason_PARK_REASON_CRASH_LOOP, id,
			"workflow %q is parked: %d executions in a row died with no new outcome, the last %s; %s",
			tx.ID, n, where, next)
	}
}
