package workflow

import (
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// StartWorkflow creates a workflow for a worker to run, or finds the one that an
// earlier call created.
func (tx *Tx) StartWorkflow(req *pb.StartWorkflowRequest, incarnation []byte) (*pb.StartWorkflowResponse, error) {
	created := &pb.WorkflowCreated{
		Name: req.GetName(), Labels: req.GetLabels(), InputHash: req.GetInputHash(), Incarnation: incarnation, Version: req.GetVersion(),
		RequestDigest: requestDigest(req.GetRequestId()),
	}
	if req.GetStartTime().AsTime().After(tx.Now) {
		created.StartTime = req.GetStartTime()
	}
	isNew := tx.record == nil
	if err := tx.create(created, req.GetInput()); err != nil {
		return nil, err
	}
	if isNew {
		tx.addBudgets(req.GetBudgets())
	}
	return &pb.StartWorkflowResponse{Workflow: tx.Summary(), Created: isNew}, nil
}

// setStartTime sets or, with 0, clears the time at which the workflow starts.
func (tx *Tx) setStartTime(t int64) {
	timer := func(t int64) txn.Membership {
		if t == 0 {
			return txn.Membership{}
		}
		return txn.Membership{Queue: timers, Item: txn.Number(t)}
	}
	tx.Move(timer(tx.record.GetStartTime()), timer(t))
	tx.record.StartTime = t
}

// Version returns the version of the code that last ran the workflow, or that it
// was started for.
func (s *State) Version() string {
	if s.opened() != nil {
		return s.opened().GetVersion()
	}
	return s.record.GetCreated().GetVersion()
}

// pinned reports whether Version is binding. Any code may be the first to run a
// workflow that was started for no version.
func (s *State) pinned() bool { return s.opened() != nil || s.Version() != "" }

func (s *State) checkVersion(req *pb.OpenWorkflowRequest) error {
	if !s.pinned() || s.Version() == req.GetVersion() || slices.Contains(req.GetUpgradeFrom(), s.Version()) {
		return nil
	}
	return refusal.New(pb.Reason_REASON_MISMATCH,
		"workflow %q is at version %q and this code is version %q; run that version, or have this one upgrade from it",
		s.ID, s.Version(), req.GetVersion())
}

// isReady reports whether a worker should be offered the workflow: it is new,
// abandoned or woken.
func (s *State) isReady() bool {
	r := s.record
	asleep := r.GetExecution().GetClosed().GetCause() == pb.CloseCause_CLOSE_CAUSE_SUSPENDED && !r.GetWoken()
	return r.GetCreated().GetName() != "" && !s.Owned() && !s.Ended() && r.GetPark() == nil && r.GetStartTime() == 0 && !asleep &&
		!s.copying() && !r.GetUndoing()
}

// lastChance reports whether one more crash would park a workflow that has crashed.
func (s *State) lastChance() bool {
	return s.record.GetStrikes() > 0 && s.record.GetStrikes()+1 >= s.opened().GetMaxCrashes()
}

func (s *State) notReady() error {
	return refusal.New(pb.Reason_REASON_BUSY, "workflow %q is no longer ready for a worker; wait for other work", s.ID)
}

// suspensionCause returns how to close an execution that asks to be unloaded. It is only suspended
// if each of its steps is still waiting. Otherwise it is released, so that a worker takes it up
// again at once.
func (tx *Tx) suspensionCause(s *pb.Suspension) pb.CloseCause {
	over := func(id string) bool { // No event would mark the end of such a step's wait.
		timer, _ := memberships(id, tx.step(id))
		return tx.step(id).GetState() != waiting && timer == txn.Membership{}
	}
	if len(s.GetStepIds()) == 0 || slices.ContainsFunc(s.GetStepIds(), over) {
		return pb.CloseCause_CLOSE_CAUSE_RELEASED
	}
	return pb.CloseCause_CLOSE_CAUSE_SUSPENDED
}

// Serves reports whether a worker's registration covers a workflow.
func Serves(r *pb.Registration, w *pb.Workflow) bool {
	unpinned := w.GetExecutions() == 0 && w.GetVersion() == ""
	return r.GetName() == w.GetName() &&
		(unpinned || r.GetVersion() == w.GetVersion() || slices.Contains(r.GetUpgradeFrom(), w.GetVersion()))
}

// AwaitEnd returns the outcome, or nil if the workflow is still on its way to one.
func (tx *Tx) AwaitEnd() (*pb.AwaitWorkflowResponse, error) {
	switch {
	case tx.Status() == stateParked:
		return nil, tx.parkRefusal()
	case !tx.Ended():
		return nil, tx.Exists()
	}
	outcome := tx.Outcome(tx.record.GetEndSequence())
	return &pb.AwaitWorkflowResponse{State: tx.Status(), Result: outcome.GetResult(), Error: outcome.GetError()}, nil
}
