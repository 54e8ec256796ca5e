package rpc

import (
	"cmp"
	"math"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func validateSaveCheckpoint(req *pb.SaveCheckpointRequest) error {
	return cmp.Or(leaseOrID(req), save(req), saveCondition(req), follower(req))
}

func validateLoadCheckpoint(req *pb.LoadCheckpointRequest) error {
	if req.GetCheckpoint() != "" && req.GetLoopId() != "" {
		return invalid("checkpoint and loop_id each choose a checkpoint; set one at most")
	}
	return cmp.Or(
		workflowID(req),
		limit.Text("checkpoint", req.GetCheckpoint(), limit.StepID),
		limit.Text("loop_id", req.GetLoopId(), limit.StepID),
		requestIDs(req.GetIfRequestIds()),
	)
}

func validateListCheckpoints(req *pb.ListCheckpointsRequest) error {
	return cmp.Or(workflowID(req), limit.Text("name_prefix", req.GetNamePrefix(), limit.Name))
}

func validateDeclarePlan(req *pb.DeclarePlanRequest) error {
	return cmp.Or(leaseOrID(req), plan(req.GetPlan()))
}

func validateAuditCheckpoint(req *pb.AuditCheckpointRequest) error {
	return cmp.Or(
		workflowID(req),
		checkpoint(req),
		requestID(req),
		finding(req.GetFinding()),
		limit.Text("audited_by", req.GetAuditedBy(), limit.Name),
	)
}

func validateRewind(req *pb.RewindRequest) error {
	return rewindTerms(req.GetTerms())
}

func validateRewindWorkflow(req *pb.RewindWorkflowRequest) error {
	return cmp.Or(workflowID(req), rewindTerms(req.GetTerms()))
}

func validateForkWorkflow(req *pb.ForkWorkflowRequest) error {
	return cmp.Or(
		workflowID(req),
		checkpoint(req),
		limit.ID("fork_id", req.GetForkId(), limit.WorkflowID),
		limit.Text("version", req.GetVersion(), limit.Name),
		requestID(req),
		choices(req.GetEffects()),
	)
}

func validateRecordRestore(req *pb.RecordRestoreRequest) error {
	return cmp.Or(leaseOrID(req), restoreStage(req))
}

func validateUndoRestore(req *pb.UndoRestoreRequest) error {
	return cmp.Or(workflowID(req), requestID(req))
}

func leaseOrID(req interface {
	GetLease() string
	GetWorkflowId() string
},
) error {
	if (req.GetLease() == "") == (req.GetWorkflowId() == "") {
		return invalid("set exactly one of lease and workflow_id")
	}
	return limit.Text("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
}

func checkpoint(req interface{ GetCheckpoint() string }) error {
	return limit.ID("checkpoint", req.GetCheckpoint(), limit.StepID)
}

func save(req *pb.SaveCheckpointRequest) error {
	var err error
	if req.GetLease() == "" {
		if req.GetStepId() != "" || req.GetParentStepId() != "" || req.GetTurn() != nil {
			err = invalid("step_id, parent_step_id and turn need a lease; name the step that is done in last_completed_step")
		}
	} else {
		err = cmp.Or(stepID(req), parentID(req))
		if req.IfNewest != nil || req.GetComplete() || req.GetVersion() != "" || req.GetRequestId() != "" {
			err = invalid("version, if_newest, complete and request_id are for a call with no lease")
		}
	}
	if req.GetTurn() != nil {
		err = cmp.Or(err, limit.ID("loop_id", req.GetTurn().GetLoopId(), limit.StepID))
	}
	return cmp.Or(err, limit.CheckpointName(cmp.Or(req.GetName(), "checkpoint")), valueOrDelta("state", req.GetState()), requestID(req),
		limit.Text("last_completed_step", req.GetLastCompletedStep(), limit.StepID), limit.Text("version", req.GetVersion(), limit.Name),
		limit.EvidenceSet(req.GetEvidence()), duration("valid_for", req.GetValidFor(), 0, maxDuration), snapshots(req.GetSnapshots()...))
}

// saveCondition demands an if_newest that never holds beside if_request_ids. Without that, a client
// that met a sidecar too old to know if_request_ids would save with no condition at all.
func saveCondition(req *pb.SaveCheckpointRequest) error {
	if len(req.GetIfRequestIds()) > 0 && req.GetIfNewest() != math.MaxUint32 {
		return invalid("if_request_ids is for a call with no lease, and needs an if_newest of %d", uint32(math.MaxUint32))
	}
	return requestIDs(req.GetIfRequestIds())
}

func requestIDs(byName map[string]string) error {
	err := limit.Count("names in if_request_ids", len(byName), limit.Conditions)
	for name, id := range byName {
		err = cmp.Or(err, limit.CheckpointName(name), limit.Text("a request ID in if_request_ids", id, limit.Name))
	}
	return err
}

func follower(req *pb.SaveCheckpointRequest) error {
	f := req.GetFollower()
	switch {
	case f == nil:
		return nil
	case len(req.GetIfRequestIds()) == 0:
		return invalid("follower needs if_request_ids")
	case req.GetComplete():
		return invalid("a save with a follower cannot complete the workflow; complete it with a save of its own")
	}
	return cmp.Or(limit.CheckpointName(cmp.Or(f.GetName(), "checkpoint")), value("follower.state", f.GetState()))
}

func snapshots(all ...*pb.Snapshot) error {
	if err := limit.Count("environments", len(all), limit.Environments); err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, s := range all {
		name := s.GetEnvironment()
		err := cmp.Or(
			limit.ID("environment", name, limit.Name),
			blob("a snapshot's blob", s.GetBlob()),
			limit.Size("directory", len(s.GetDirectory()), limit.Directory),
		)
		switch {
		case err != nil:
			return err
		case seen[name]:
			return invalid("environment %q is given twice", name)
		case s.GetBlob().GetJson():
			return invalid("the snapshot of %q is marked as JSON; upload an encoded SnapshotData as raw bytes", name)
		}
		seen[name] = true
	}
	return nil
}

func restoreStage(req *pb.RecordRestoreRequest) error {
	switch {
	case req.GetRestore() == 0:
		return invalid("restore is missing; pass the number of the restore")
	case req.GetSaved() != nil:
		return snapshots(req.GetSaved())
	case req.GetRestored() == "":
		return invalid("the stage is missing; set one of saved and restored")
	}
	return limit.Text("restored", req.GetRestored(), limit.Name)
}

func plan(p *pb.Plan) error {
	if p == nil {
		return invalid("plan is missing; give it an objective or checkpoints")
	}
	err := limit.Plan(p)
	if err != nil {
		return err
	}
	for _, c := range p.GetCheckpoints() {
		err = cmp.Or(err, enum("type", c.GetType(), pb.CheckpointType_name), duration("valid_for", c.GetValidFor(), 0, maxDuration))
	}
	return err
}

func finding(f *pb.Finding) error {
	if f == nil {
		return invalid("finding is missing; say whether the checkpoint passed")
	}
	return cmp.Or(limit.Size("reason", len(f.GetReason()), limit.ErrorMessage), limit.EvidenceSet(f.GetEvidence()))
}

func audit(a *pb.Audit) error {
	if a == nil {
		return nil
	}
	if a.GetCheckpoint() == 0 {
		return invalid("the audit's checkpoint is missing; pass its number")
	}
	return finding(a.GetFinding())
}

func rewindTerms(t *pb.RewindTerms) error {
	if t == nil {
		return invalid("terms is missing; name the checkpoint in it")
	}
	return cmp.Or(checkpoint(t), requestID(t), limit.Size("note", len(t.GetNote()), limit.ErrorMessage), choices(t.GetEffects()))
}

func choices(c *pb.EffectChoices) error {
	if err := cmp.Or(stepIDs(c.GetKeep()), stepIDs(c.GetRedo()), enum("others", c.GetOthers(), pb.EffectChoice_name)); err != nil {
		return err
	}
	for _, id := range c.GetKeep() {
		if slices.Contains(c.GetRedo(), id) {
			return invalid("step %q is both to keep and to redo; choose one", id)
		}
	}
	return nil
}
