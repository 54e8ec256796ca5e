package workflow

import (
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// EndStates are the states in which a workflow has ended.
var EndStates = []pb.WorkflowState{stateCompleted, stateFailed, stateCanceled}

// CreatedBy returns the first place of the workflows that were created by a time.
func CreatedBy(t time.Time) string { return txn.Number(^max(0, t.UnixNano())) }

// Expired reports whether the workflow has ended, has had no event since the cutoff,
// and holds nothing that someone has yet to hear of or to settle.
func (s *State) Expired(cutoff time.Time, notifying bool) bool {
	r := s.record
	return s.Ended() && !s.Owned() && r.GetUpdateTime() <= cutoff.UnixNano() && r.GetErrands() == 0 && r.GetUncertainSteps() == 0 &&
		r.GetExtraEffects() == 0 && (!notifying || r.GetNextNotification() == 0)
}

// Parent returns the step that started the workflow, or nil.
func (s *State) Parent() *pb.Parent { return s.record.GetCreated().GetParent() }

// Needs reports whether this is a parent that may yet go on.
func (s *State) Needs(parent *pb.Parent) bool {
	return s.is(parent) && (!s.Ended() || s.Status() == stateFailed)
}

// Original returns the workflow that an incomplete fork still needs, or "".
func (s *State) Original() string {
	if !s.copying() {
		return ""
	}
	return s.record.GetCreated().GetOrigin().GetWorkflowId()
}
