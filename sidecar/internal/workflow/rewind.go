package workflow

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	defaultMaxRewinds = 3
	// maxSetAside bounds the IDs in one event, so that a page of history has room for it.
	maxSetAside = 100
)

// Rewind takes a workflow back for its own agent. The agent has stopped its work before it calls, so
// a refusal parks the workflow, except in a dry run.
func (tx *Tx) Rewind(lease Lease, req *pb.RewindRequest) (*pb.RewindResponse, error) {
	terms := req.GetTerms()
	if tx.Served(rewinding, terms.GetRequestId()) {
		return &pb.RewindResponse{}, nil
	}
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	if tx.Ended() {
		return nil, tx.canceled()
	}
	tx.JournalClaims()
	c, err := tx.rewindCut(terms)
	if most := cmp.Or(req.GetMaxRewinds(), defaultMaxRewinds); err == nil && c.checkpoint.GetRewinds() >= most {
		c.obstruct(pb.Obstacle_OBSTACLE_LIMIT, "workflow %q has been rewound to checkpoint %d as often as it may, which is %d",
			tx.ID, numberOf(c.checkpoint), most)
	}
	if terms.GetDryRun() {
		return &pb.RewindResponse{Cut: c.reported()}, err
	}
	if err == nil {
		err = c.refusal()
	}
	if err != nil {
		tx.park(pb.ParkReason_PARK_REASON_REWIND, c.checkpointStep(),
			"workflow %q could not be rewound: %v; see what a rewind would do with: %s",
			tx.ID, err, command("rewind", tx.ID, terms.GetCheckpoint(), "--dry-run"))
		return nil, tx.parkRefusal()
	}
	tx.rewind(c, terms)
	return &pb.RewindResponse{Cut: c.report}, nil
}

// RewindWorkflow takes a workflow back on an operator's word.
func (tx *Tx) RewindWorkflow(req *pb.RewindWorkflowRequest) (*pb.RewindWorkflowResponse, error) {
	if err := cmp.Or(tx.checkSameWorkflow(req.GetSeen()), tx.prepareForOperator(), tx.checkForkComplete()); err != nil {
		return nil, err
	}
	resp, terms := &pb.RewindWorkflowResponse{}, req.GetTerms()
	if !tx.Served(rewinding, terms.GetRequestId()) {
		c, err := tx.rewindCut(terms)
		if err := cmp.Or(tx.checkUnchanged(req.GetSeen(), tx.record.GetRewindSequence(), "the workflow has been rewound"),
			err); err != nil {
			return nil, err
		}
		if tx.Ended() && tx.Status() != stateFailed {
			c.obstruct(pb.Obstacle_OBSTACLE_STATE,
				"workflow %q is %s, which is final; go on from the checkpoint under a new ID with: %s NEW_ID",
				tx.ID, tx.stateName(), command("fork", tx.ID, terms.GetCheckpoint()))
		} else if tx.record.GetRunningSteps() > 0 {
			c.obstruct(pb.Obstacle_OBSTACLE_STATE, "a step of workflow %q is running; wait until it ends, or first: %s",
				tx.ID, command("pause", tx.ID))
		}
		resp.Cut = c.report
		if !terms.GetDryRun() {
			if err := c.refusal(); err != nil {
				return nil, err
			}
			tx.rewind(c, terms)
		}
	}
	resp.Workflow, resp.Restore = tx.Summary(), tx.pendingRestore()
	return resp, nil
}

func (c *cut) reported() *pb.Cut {
	if c == nil {
		return nil
	}
	return c.report
}

// checkpointStep returns the ID of the step that the cut goes back to, if one was found.
func (c *cut) checkpointStep() string {
	if c == nil {
		return ""
	}
	return c.checkpoint.GetSaved().GetClaim().GetStepId()
}

func (tx *Tx) rewindCut(terms *pb.RewindTerms) (*cut, error) {
	checkpoint, err := tx.liveCheckpoint(terms.GetCheckpoint())
	if err != nil {
		return nil, err
	}
	if err := tx.checkUndamaged(checkpoint); err != nil {
		return nil, err
	}
	c, err := tx.cutAt(checkpoint, terms.GetEffects())
	// A half-restored environment can only be mended by another restore of that environment.
	begun := tx.pendingRestore()
	for _, s := range begun.GetPending() {
		if slices.ContainsFunc(begun.GetSaved(), sameEnvironment(s)) &&
			!slices.ContainsFunc(checkpoint.GetSnapshots(), sameEnvironment(s)) {
			c.obstruct(pb.Obstacle_OBSTACLE_STATE,
				"environment %q of workflow %q is half restored, and checkpoint %d has no snapshot of it; first: %s, or: %s",
				s.GetEnvironment(), tx.ID, numberOf(checkpoint), command("workspace", "restore", tx.ID),
				command("workspace", "undo", tx.ID))
		}
	}
	return c, err
}

// rewind ends the execution, which fences its lease, and sets the cut aside.
func (tx *Tx) rewind(c *cut, terms *pb.RewindTerms) {
	n, cutOff := numberOf(c.checkpoint), tx.pendingRestore()
	if tx.Owned() {
		tx.endAttempts(pb.CloseCause_CLOSE_CAUSE_REWOUND)
	} else if tx.Ended() {
		tx.resume(nil, &pb.WorkflowResumed{})
	}
	for _, sequence := range c.dropped {
		tx.dropKept(sequence)
	}
	for _, id := range tx.toKeep(c) {
		kept := tx.keptEvent(c, id)
		tx.emit(kept.Change, kept.Payload)
	}
	steps := map[bool][]string{} // The key says whether the signals that they took stay taken.
	for _, id := range c.steps {
		tx.withdraw(id)
		stays := tx.signalStays(c, id)
		steps[stays] = append(steps[stays], id)
	}
	for _, stay := range []bool{true, false} {
		for ids := range slices.Chunk(steps[stay], maxSetAside) {
			tx.emit(&pb.Change{Kind: &pb.Change_StepsSetAside{StepsSetAside: &pb.StepsSetAside{StepIds: ids, SignalsStay: stay}}},
				txn.Payload{})
		}
	}
	for ids := range slices.Chunk(c.approvals, maxSetAside) {
		tx.emit(&pb.Change{Kind: &pb.Change_StepsSetAside{StepsSetAside: &pb.StepsSetAside{ApprovalIds: ids}}}, txn.Payload{})
	}
	rewound := &pb.Rewound{Checkpoint: n, Generation: tx.record.GetGeneration() + 1, RequestId: terms.GetRequestId()}
	tx.emit(&pb.Change{Kind: &pb.Change_Rewound{Rewound: rewound}}, txn.Payload{})
	if note := terms.GetNote(); note != "" {
		tx.emit(&pb.Change{Kind: &pb.Change_NoteLeft{NoteLeft: &pb.NoteLeft{Checkpoint: n}}},
			txn.NewPayload(pb.PayloadKind_PAYLOAD_KIND_DATA, []byte(note)))
	}
	tx.restoreTo(c.checkpoint, cutOff)
	tx.parkIfPaused()
}

func asideKey(generation uint32, id string) string {
	return asidePrefix + txn.Number(uint64(generation)) + id
}

// stepIn returns the step of an ID that first began in a generation, or nil.
func (tx *Tx) stepIn(generation uint32, id string) (step *storedv1.Step, aside bool) {
	step = tx.step(id)
	if step != nil && step.GetClaim().GetGeneration() == generation {
		return step, false
	}
	step = &storedv1.Step{}
	if !tx.GetMessage(asideKey(generation, id), step) {
		return nil, false
	}
	return step, true
}

func (tx *Tx) applySetAside(aside *pb.StepsSetAside) {
	for _, id := range aside.GetStepIds() {
		tx.changeStep(id, func(step *storedv1.Step) {
			tx.PutMessage(asideKey(step.GetClaim().GetGeneration(), id), step)
			if sent := step.GetSignalSequence(); sent != 0 && !aside.GetSignalsStay() {
				tx.enqueueSignal(step.GetSignal(), sent)
			}
			proto.Reset(step) // This takes the step out of every count and queue.
		})
		tx.entry(id).step = nil
		tx.record.Steps--
	}
	for _, id := range aside.GetApprovalIds() {
		if a := tx.approval(id); a.GetSummary() != nil {
			a.Summary.SetAside = true
			tx.PutMessage(approvalPrefix+id, a)
		}
	}
}

func (tx *Tx) applyRewound(e txn.Event, rewound *pb.Rewound) {
	r := tx.record
	for r.GetCheckpoint() > rewound.GetCheckpoint() && tx.Err() == nil {
		tx.changeCheckpoint(r.GetCheckpoint(), tx.unchain)
	}
	tx.changeCheckpoint(rewound.GetCheckpoint(), func(c *storedv1.Checkpoint) { c.Rewinds++ })
	tx.updateDoubt()
	tx.NoteServed(rewinding, rewound.GetRequestId())

	r.Generation = rewound.GetGeneration()
	r.ResolveSequence = e.Sequence
	r.RewindSequence = e.Sequence
	r.Woken = true
	r.Progress = nil
	r.ResultSequence = 0
	r.LastFailedStepId = ""
	r.Restoring = false
	r.Undoing = false
	r.ExcusedCheckpoint = 0
	r.LostPermitSequence = 0
	r.Strikes, r.CrashesWithoutProgress, r.NewKeys = 0, 0, tx.behind()
	if reason := r.GetPark().GetReason(); reason != pb.ParkReason_PARK_REASON_PAUSED && reason != pb.ParkReason_PARK_REASON_BUDGET &&
		reason != pb.ParkReason_PARK_REASON_RESTORED {
		r.Park = nil
	}
	tx.fenceLapsed()
}
