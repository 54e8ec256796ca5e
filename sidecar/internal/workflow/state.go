package workflow

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// The states of a workflow.
const (
	stateRunning   = pb.WorkflowState_WORKFLOW_STATE_RUNNING
	statePending   = pb.WorkflowState_WORKFLOW_STATE_PENDING
	stateWaiting   = pb.WorkflowState_WORKFLOW_STATE_WAITING
	stateParked    = pb.WorkflowState_WORKFLOW_STATE_PARKED
	stateCompleted = pb.WorkflowState_WORKFLOW_STATE_COMPLETED
	stateFailed    = pb.WorkflowState_WORKFLOW_STATE_FAILED
	stateCanceled  = pb.WorkflowState_WORKFLOW_STATE_CANCELED
)

// The states of a step.
const (
	running   = pb.StepState_STEP_STATE_RUNNING
	succeeded = pb.StepState_STEP_STATE_SUCCEEDED
	failed    = pb.StepState_STEP_STATE_FAILED
	uncertain = pb.StepState_STEP_STATE_UNCERTAIN
	ready     = pb.StepState_STEP_STATE_READY
	retrying  = pb.StepState_STEP_STATE_RETRYING
	waiting   = pb.StepState_STEP_STATE_WAITING
)

var noTime time.Time

// Status returns where the workflow stands, which is nowhere if it does not exist.
func (s *State) Status() pb.WorkflowState {
	switch {
	case s.record == nil:
		return pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED
	case s.Ended():
		return s.record.GetEnded().GetState()
	case s.record.GetPark() != nil:
		return stateParked
	case s.record.GetStartTime() != 0, s.waits() > 0 && s.record.GetRunningSteps() == 0 && (s.Owned() || !s.record.GetWoken()):
		return stateWaiting
	case s.Owned():
		return stateRunning
	}
	return statePending
}

// Ended reports whether the workflow has completed, failed or been canceled.
func (s *State) Ended() bool { return s.record.GetEnded() != nil }

// Sequence returns the number of the workflow's newest event.
func (s *State) Sequence() uint64 { return s.record.GetSequence() }

// Incarnation tells the workflow from others that had or will have its ID.
func (s *State) Incarnation() string { return string(s.record.GetCreated().GetIncarnation()) }

// Exists refuses a workflow that was never created, or was deleted.
func (s *State) Exists() error {
	if s.record == nil {
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "there is no workflow %q; see those there are with: stepkeep list", s.ID)
	}
	return nil
}

func (tx *Tx) stepExists(id string) error {
	if err := tx.Exists(); err != nil {
		return err
	}
	if tx.step(id) == nil {
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "workflow %q has no step %q; see those it has with: %s",
			tx.ID, id, command("steps", tx.ID))
	}
	return nil
}

// waits counts the steps that wait for something other than their body.
func (s *State) waits() uint32 { return s.record.GetRetryingSteps() + s.record.GetWaitingSteps() }

func isWaiting(step *storedv1.Step) bool {
	return step.GetState() == retrying || step.GetState() == waiting
}

func isRecorded(step *storedv1.Step) bool {
	return step.GetState() == succeeded || step.GetState() == failed
}

func isGuarded(step *storedv1.Step) bool {
	return step.GetClaim().GetKind() == pb.StepKind_STEP_KIND_GUARDED
}

// mayRerun reports whether running a failed step again would not be blind.
func mayRerun(step *storedv1.Step) bool { return !isGuarded(step) || step.GetNotDone() }

func kindName(kind pb.StepKind) string {
	return strings.ReplaceAll(word(kind.String(), "STEP_KIND_"), "_", " ")
}

func stepStateName(state pb.StepState) string { return word(state.String(), "STEP_STATE_") }

func (s *State) stateName() string { return word(s.Status().String(), "WORKFLOW_STATE_") }

func word(name, prefix string) string { return strings.ToLower(strings.TrimPrefix(name, prefix)) }

// timestamp and nanos convert a stored time, where 0 is none.
func timestamp(nanos int64) *timestamppb.Timestamp {
	if nanos == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, nanos))
}

func nanos(t *timestamppb.Timestamp) int64 { return t.AsTime().UnixNano() }

func hasBody(claim *pb.Claim) bool {
	kind := claim.GetKind()
	return kind == pb.StepKind_STEP_KIND_PLAIN || kind == pb.StepKind_STEP_KIND_GUARDED || kind == pb.StepKind_STEP_KIND_INSPECT
}
