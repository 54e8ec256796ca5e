package workflow

import (
	"fmt"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

func command(words ...string) string { return shell.Command(words...) }

func quote(s string) string { return strconv.Quote(s) }

func (tx *Tx) park(reason pb.ParkReason, stepID, format string, args ...any) {
	tx.emitPark(&pb.Park{Reason: reason, StepId: stepID, Message: fmt.Sprintf(format, args...)})
}

// emitPark parks the workflow, unless it has ended or is parked already: the first
// reason stands. An owner keeps its lease, to record the steps under way.
func (tx *Tx) emitPark(park *pb.Park) {
	if !tx.Ended() && tx.record.GetPark() == nil {
		tx.emit(&pb.Change{Kind: &pb.Change_WorkflowParked{WorkflowParked: park}}, txn.Payload{})
	}
}

func (tx *Tx) applyParked(park *pb.Park) {
	tx.record.Park = park
	if park.GetReason() == pb.ParkReason_PARK_REASON_PAUSED {
		tx.record.PauseRequested = false
	} else {
		tx.record.StopSequence = tx.Sequence()
	}
}

// onHold reports whether only an operator may let the workflow go on.
func (s *State) onHold() bool {
	reason := s.record.GetPark().GetReason()
	return s.record.GetPauseRequested() || reason == pb.ParkReason_PARK_REASON_PAUSED || reason == pb.ParkReason_PARK_REASON_RESTORED
}

// needsPerson reports whether the workflow is parked for a reason that new code
// cannot settle, so that opening it again is pointless.
func (s *State) needsPerson() bool {
	switch s.record.GetPark().GetReason() {
	case pb.ParkReason_PARK_REASON_UNSPECIFIED:
		return false
	case pb.ParkReason_PARK_REASON_UNCERTAIN, pb.ParkReason_PARK_REASON_MISMATCH,
		pb.ParkReason_PARK_REASON_UNVERIFIED, pb.ParkReason_PARK_REASON_ENVIRONMENT, pb.ParkReason_PARK_REASON_REWIND:
		return s.record.GetPauseRequested()
	default:
		return true
	}
}

func (s *State) parkRefusal() error {
	park := s.record.GetPark()
	return &refusal.Error{Reason: pb.Reason_REASON_PARKED, Message: park.GetMessage(), Park: park.GetReason()}
}

func (s *State) canceled() error {
	return refusal.New(pb.Reason_REASON_CANCELED, "workflow %q was canceled; stop its work", s.ID)
}

func (s *State) uncertainMessage(stepID string) string {
	return fmt.Sprintf(
		"step %q of workflow %q may or may not have had its effect; check the destination, then: %s --done JSON | --retry | --fail MESSAGE",
		stepID, s.ID, command("resolve", s.ID, stepID))
}

func (tx *Tx) parkUncertain(stepID string) {
	tx.park(pb.ParkReason_PARK_REASON_UNCERTAIN, stepID, "%s", tx.uncertainMessage(stepID))
}

func (tx *Tx) firstUncertain() (id string, ok bool) {
	if tx.record.GetUncertainSteps() == 0 {
		return "", false
	}
	for _, id := range tx.openSteps() {
		if tx.step(id).GetState() == uncertain {
			return id, true
		}
	}
	tx.FailDamaged("its list of open steps")
	return "", false
}

// parkIfPaused honours a pause, now that no step is about to begin.
func (tx *Tx) parkIfPaused() {
	if tx.record.GetPauseRequested() {
		tx.park(pb.ParkReason_PARK_REASON_PAUSED, "", "workflow %q is paused; let it go on with: %s", tx.ID, command("resume", tx.ID))
	}
}

// unparkAt lifts a park whose cause was this step, which is now settled.
func (tx *Tx) unparkAt(stepID string) {
	park := tx.record.GetPark()
	if park.GetStepId() == stepID &&
		(park.GetReason() == pb.ParkReason_PARK_REASON_UNCERTAIN || park.GetReason() == pb.ParkReason_PARK_REASON_MISMATCH) {
		tx.record.Park = nil
	}
}
