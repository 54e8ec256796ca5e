package workflow

import (
	"crypto/sha256"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// A call can arrive long after its caller has gone on: a frozen sidecar wakes, and
// serves what was resent to another. Three things keep it from undoing newer work:
//
//   - A request ID that is on record is not served again.
//   - An execution numbers its calls. The events of a call carry its serial, and what
//     they change remembers it, so an earlier call can be told from a later one.
//   - An operator says what they had seen. That also covers a command that was given
//     again under a new request ID, and a first one that changed nothing.

// A call holds what places a command among the other calls of its execution.
type call struct {
	serial uint64
	// stepID is the step that it is about, if any.
	stepID string
	// seen is the newest outcome that the caller's code had been given, if the caller says.
	seen *uint64
}

// serialFor returns the serial to record with a change. A change to another step gets none, since it
// says nothing about the order of that step's own calls.
func (c call) serialFor(change *pb.Change) uint64 {
	if c.serial == 0 || stepNamedBy(change) != c.stepID ||
		c.stepID == "" && change.GetProgress() == nil && change.GetPlanDeclared() == nil {
		return 0
	}
	return c.serial
}

func (tx *Tx) applySerial(change *pb.Change) {
	switch serial, execution := change.GetSerial(), tx.record.GetExecution(); {
	case serial == 0:
	case change.GetProgress() != nil:
		execution.ProgressSerial = serial
	case change.GetPlanDeclared() != nil:
		execution.PlanSerial = max(execution.GetPlanSerial(), serial)
	default:
		step := tx.step(stepNamedBy(change)) // This event has just changed the step.
		step.Serial = serial
		step.SerialExecution = execution.GetOpened().GetExecution()
	}
}

// serialOf returns the serial of this execution's newest call that changed a step, or 0.
func (s *State) serialOf(step *storedv1.Step) uint64 {
	if step.GetSerialExecution() != s.opened().GetExecution() {
		return 0
	}
	return step.GetSerial()
}

// before reports whether the call was made before the one with a serial.
func (c call) before(serial uint64) bool { return c.serial != 0 && c.serial < serial }

// repeats reports whether the call is the one that last changed a step.
func (tx *Tx) repeats(step *storedv1.Step) bool {
	return tx.call.serial != 0 && tx.call.serial == tx.serialOf(step)
}

// overtaken reports whether a later call has changed a step, or a step around it. Ending an outer
// step withdraws the waits of a race and re-arms failures, so that counts too.
func (tx *Tx) overtaken(step *storedv1.Step) bool {
	seen := map[*storedv1.Step]bool{nil: true} // Callers name the parents, so they may form a cycle.
	for tx.call.serial != 0 && !seen[step] {
		if tx.call.before(tx.serialOf(step)) {
			return true
		}
		parent := step.GetClaim().GetParentStepId()
		if parent == "" {
			break
		}
		seen[step], step = true, tx.step(parent)
	}
	return false
}

// requestDigest returns what is stored of a request ID that creates or opens a workflow. The ID
// itself cannot be stored, because a lease's secret is derived from it.
func requestDigest(requestID string) []byte {
	if requestID == "" {
		return nil
	}
	sum := sha256.Sum256([]byte(requestID))
	return sum[:digestSize]
}

const digestSize = 16

// checkSameWorkflow refuses a command that was meant for an earlier workflow with this ID.
func (s *State) checkSameWorkflow(seen *pb.Seen) error {
	if err := s.Exists(); err != nil || seen == nil || nanos(seen.GetCreateTime()) == s.record.GetCreateTime() {
		return err
	}
	if seen.GetCreateTime() == nil {
		return refusal.New(pb.Reason_REASON_INVALID, "seen has no create_time; copy that and sequence from GetWorkflow, or leave seen out")
	}
	return refusal.New(pb.Reason_REASON_CONFLICT, "workflow %q has been deleted and made anew since this command was given; see: %s",
		s.ID, command("status", s.ID))
}

// checkUnchanged refuses a command that was given before the event that changed what it is about.
func (s *State) checkUnchanged(seen *pb.Seen, changed uint64, how string) error {
	if seen == nil || changed <= seen.GetSequence() {
		return nil
	}
	return refusal.New(pb.Reason_REASON_CONFLICT, "since this command was given, %s; before you give it again, see: %s",
		how, command("status", s.ID))
}
