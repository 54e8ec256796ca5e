package workflow

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Checkpoints are kept in linked lists, newest first, which are called chains. One chain has them
// all. There is another for each name, one for each loop, and one of the checkpoints that have
// snapshots. A rewind takes checkpoints off the chains, so no lookup passes over what was abandoned.

// checkpointKey sorts the newest first.
func checkpointKey(n uint32) string { return checkpointPrefix + txn.Number(^uint64(n)) }

// checkpoint returns a checkpoint's entry, or nil.
func (tx *Tx) checkpoint(n uint32) *storedv1.Checkpoint {
	c := &storedv1.Checkpoint{}
	if n == 0 || !tx.GetMessage(checkpointKey(n), c) {
		return nil
	}
	return c
}

func numberOf(c *storedv1.Checkpoint) uint32 { return c.GetSaved().GetCheckpoint() }

func (tx *Tx) changeCheckpoint(n uint32, change func(*storedv1.Checkpoint)) {
	c := tx.checkpoint(n)
	if c == nil {
		tx.FailDamaged(fmt.Sprintf("the entry of checkpoint %d", n))
		return
	}
	change(c)
	tx.PutMessage(checkpointKey(n), c)
}

// head returns the number that an entry holds, or 0 if there is no such entry.
func (tx *Tx) head(key string) uint32 {
	n, _ := txn.SplitNumber(string(tx.Get(key)))
	return uint32(n)
}

func (tx *Tx) setHead(key string, n uint32) {
	if n == 0 {
		tx.Put(key, nil)
	} else {
		tx.Put(key, []byte(txn.Number(uint64(n))))
	}
}

// findCheckpoint returns the checkpoint that ref names. ref is a number, a name, a step's ID or
// limit.Trusted.
func (tx *Tx) findCheckpoint(ref string) (*storedv1.Checkpoint, error) {
	n, err := strconv.ParseUint(ref, 10, 32)
	if ref == limit.Trusted {
		c, _ := tx.newest("", tx.trustworthy)
		n = uint64(numberOf(c))
	} else if err != nil {
		n = uint64(cmp.Or(tx.head(namePrefix+ref), tx.step(ref).GetCheckpoint()))
	}
	c, absent := tx.tryCheckpoint(uint32(n))
	// A fork's numbers have gaps, so there a missing entry is no damage.
	saved := n != 0 && n <= uint64(tx.record.GetLastCheckpoint()) && tx.record.GetCreated().GetOrigin() == nil
	if c != nil {
		return c, nil
	}
	if !absent || saved {
		return nil, Kind.Subject(tx.ID).Damaged(fmt.Sprintf("the entry of checkpoint %d", n))
	}
	return nil, cmp.Or[error](tx.Exists(), refusal.New(pb.Reason_REASON_NOT_FOUND,
		"workflow %q has no checkpoint %q; see those it has with: %s", tx.ID, ref, command("checkpoint", "list", tx.ID)))
}

// liveCheckpoint is findCheckpoint for one that is not set aside.
func (tx *Tx) liveCheckpoint(ref string) (*storedv1.Checkpoint, error) {
	c, err := tx.findCheckpoint(ref)
	if c.GetSetAside() {
		return nil, refusal.New(pb.Reason_REASON_WRONG_STATE,
			"checkpoint %s of workflow %q was set aside by a rewind; see the others with: %s",
			ref, tx.ID, command("checkpoint", "list", tx.ID))
	}
	return c, err
}

// SaveCheckpoint saves a checkpoint as a step, or returns the one on record.
func (tx *Tx) SaveCheckpoint(lease Lease, req *pb.SaveCheckpointRequest) (*pb.SaveCheckpointResponse, error) {
	if err := tx.checkAndRenew(lease); err != nil {
		return nil, err
	}
	if tx.Ended() {
		return nil, tx.canceled()
	}
	id := req.GetStepId()
	asked := &pb.Claim{StepId: id, Kind: pb.StepKind_STEP_KIND_CHECKPOINT, ParentStepId: req.GetParentStepId()}
	if tx.inBody(req.GetParentStepId()) {
		return nil, refusal.New(pb.Reason_REASON_INVALID, "checkpoint %q of workflow %q is inside a step's body; save it between steps",
			id, tx.ID)
	}
	step := tx.step(id)
	if recorded := cmp.Or(tx.claim(id), step.GetClaim()); recorded != nil && (step.GetState() != ready || !step.GetUnbound()) {
		if err := tx.checkMatch(recorded, asked, nil); err != nil {
			return nil, err
		}
		return tx.saveResponse(step.GetCheckpoint()), nil
	}

	if err := tx.admitNew(&pb.BeginStepRequest{ParentStepId: req.GetParentStepId()}, step); err != nil {
		return nil, err
	}
	if req.GetPeek() {
		return tx.peekResponse(), nil
	}
	if len(req.GetSnapshots()) > 0 {
		if err := tx.checkNoBodyRuns(id, req.GetSinceSequence()); err != nil {
			return nil, err
		}
	}
	return tx.saveResponse(tx.save(req, asked, tx.Version())), nil
}

// checkNoBodyRuns refuses snapshots if a step's body may have run while they were taken, since the
// files and the journal would then disagree.
func (tx *Tx) checkNoBodyRuns(id string, since uint64) error {
	tx.JournalClaims()
	if tx.record.GetRunningSteps() > 0 || since != 0 && tx.record.GetBodySequence() > since {
		return refusal.New(pb.Reason_REASON_INVALID,
			"checkpoint %q of workflow %q takes a snapshot while a step's body runs; wait for the other steps first", id, tx.ID)
	}
	return nil
}

// prepareUnowned readies the workflow for a call that has no lease. It creates the
// workflow if it is given an incarnation.
func (tx *Tx) prepareUnowned(incarnation []byte) error {
	if tx.record == nil && incarnation != nil {
		return tx.create(&pb.WorkflowCreated{Incarnation: incarnation}, nil)
	}
	if err := cmp.Or(tx.prepareForOperator(), tx.checkForkComplete()); err != nil {
		return err
	}
	if tx.Owned() {
		return tx.ownedRefusal()
	}
	return nil
}

func (s *State) checkNotEnded(what string) error {
	if s.Ended() {
		return refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is %s, so it takes no %s; use another ID, or see: %s",
			s.ID, s.stateName(), what, command("status", s.ID))
	}
	return nil
}

// SaveState saves a checkpoint for an agent that holds no lease and replays nothing.
func (tx *Tx) SaveState(req *pb.SaveCheckpointRequest, incarnation []byte) (*pb.SaveCheckpointResponse, error) {
	n := tx.head(txn.ServedKey(saving, req.GetRequestId()))
	if n == 0 { // The request has not been served before.
		if err := tx.checkCondition(req); err != nil {
			return nil, err
		}
		if req.GetPeek() {
			return tx.peekResponse(), nil
		}
		claim, err := tx.admitUnownedSave(incarnation)
		if err != nil {
			return nil, err
		}
		n = tx.save(req, claim, req.GetVersion())
		if req.GetFollower() != nil {
			if n, err = tx.saveFollower(req); err != nil {
				tx.Fail(err) // A refusal alone would leave the first checkpoint saved.
				return nil, err
			}
		}
	}
	if req.GetComplete() && tx.Status() != stateCompleted {
		if err := cmp.Or(tx.prepareUnowned(nil), tx.checkNotEnded("result"), tx.mayComplete(n)); err != nil {
			return nil, err
		}
		tx.end(&pb.WorkflowEnded{State: stateCompleted}, tx.Event(tx.checkpoint(n).GetSequence()).Payload)
	}
	return tx.saveResponse(n), nil
}

// saveFollower saves a request's second checkpoint. It has the same request ID as the first, so a
// resend finds the second.
func (tx *Tx) saveFollower(req *pb.SaveCheckpointRequest) (uint32, error) {
	claim, err := tx.admitUnownedSave(nil)
	if err != nil {
		return 0, err
	}
	second := &pb.SaveCheckpointRequest{
		Name:              req.GetFollower().GetName(),
		State:             req.GetFollower().GetState(),
		LastCompletedStep: req.GetLastCompletedStep(),
		RequestId:         req.GetRequestId(),
	}
	return tx.save(second, claim, req.GetVersion()), nil
}

// admitUnownedSave returns the claim of the step that records a checkpoint with no lease. It
// creates the workflow if there is none.
func (tx *Tx) admitUnownedSave(incarnation []byte) (*pb.Claim, error) {
	unready := tx.prepareUnowned(incarnation)
	err := cmp.Or(unready, tx.checkNotEnded("checkpoint"), tx.checkRunnable(), tx.checkRestored(), tx.roomForStep(nil), tx.Source.Room())
	if err != nil {
		return nil, err
	}
	id := fmt.Sprintf("#%d", tx.record.GetLastCheckpoint()+1)
	if tx.step(id) != nil {
		return nil, refusal.New(pb.Reason_REASON_CONFLICT,
			"workflow %q has a step %q, which is the ID that this checkpoint needs; use another workflow", tx.ID, id)
	}
	return &pb.Claim{StepId: id, Kind: pb.StepKind_STEP_KIND_CHECKPOINT}, nil
}

// mayComplete refuses to complete a workflow where endOrPark would park it. An agent with no lease
// hears the refusal directly, and has no later execution that could lift a park.
func (tx *Tx) mayComplete(n uint32) error {
	if n != tx.record.GetCheckpoint() || isRejected(tx.checkpoint(n)) { // Only a resent request can get here.
		return refusal.New(pb.Reason_REASON_CONFLICT,
			"checkpoint %d of workflow %q has since been superseded or rejected, so it cannot be its result; see: %s",
			n, tx.ID, command("checkpoint", "list", tx.ID))
	}
	why := tx.record.GetPark().GetMessage()
	if id, ok := tx.firstUncertain(); ok {
		why = tx.uncertainMessage(id)
	} else if c := tx.firstUnverified(); c != nil {
		why = tx.untrustedMessage(c, "cannot complete")
		if c.GetNumber() == n {
			why += "; then complete it with a checkpoint of a name that the plan does not have"
		}
	}
	if why == "" {
		return nil
	}
	return refusal.New(pb.Reason_REASON_WRONG_STATE, "checkpoint %d is saved, but %s", n, why)
}

// save emits a checkpoint. Its snapshots are the events that follow it at once.
func (tx *Tx) save(req *pb.SaveCheckpointRequest, claim *pb.Claim, version string) uint32 {
	n, name := tx.record.GetLastCheckpoint()+1, cmp.Or(req.GetName(), "checkpoint")
	tx.assignAttempt(claim, tx.step(claim.GetStepId()))
	saved := &pb.CheckpointSaved{
		Claim:             claim,
		Checkpoint:        n,
		Name:              name,
		LastCompletedStep: cmp.Or(req.GetLastCompletedStep(), tx.lastCompletedStep()),
		Version:           version,
		ValidFor:          req.GetValidFor(),
		Fingerprint:       tx.planned(name).GetFingerprint(),
		RequestId:         req.GetRequestId(),
		Audited:           req.GetAudited(),
	}
	if t := req.GetTurn(); t != nil {
		saved.Turn = &pb.Turn{LoopId: t.GetLoopId(), Number: t.GetNumber(), Last: t.GetLast()}
	}
	tx.emit(&pb.Change{Kind: &pb.Change_CheckpointSaved{CheckpointSaved: saved}}, txn.ValuePayload(req.GetState()))
	for _, s := range req.GetSnapshots() {
		tx.emitSnapshot(s, &pb.SnapshotTaken{Purpose: &pb.SnapshotTaken_Checkpoint{Checkpoint: n}})
	}
	tx.giveEvidence(n, req.GetEvidence())
	return n
}

func (tx *Tx) lastCompletedStep() string {
	if n := tx.record.GetResultSequence(); n != 0 {
		for e, err := range tx.ChangesFrom(n) {
			tx.Fail(err)
			return stepNamedBy(e.Change)
		}
	}
	c, _ := tx.tryCheckpoint(tx.record.GetCheckpoint())
	return c.GetSaved().GetLastCompletedStep()
}

func (tx *Tx) applyCheckpoint(e txn.Event, saved *pb.CheckpointSaved) {
	r, n, id := tx.record, saved.GetCheckpoint(), saved.GetClaim().GetStepId()
	c := &storedv1.Checkpoint{
		Saved:                 saved,
		Sequence:              e.Sequence,
		CreateTime:            cmp.Or(nanos(saved.GetCreateTime()), e.Time.UnixNano()),
		Size:                  e.Payload.Size,
		Previous:              r.GetCheckpoint(),
		PreviousOfName:        tx.head(namePrefix + saved.GetName()),
		PreviousWithSnapshots: r.GetSnapshotCheckpoint(),
	}
	tx.setHead(namePrefix+saved.GetName(), n)
	if turn := saved.GetTurn(); turn != nil {
		c.PreviousOfLoop = tx.head(loopPrefix + turn.GetLoopId())
		tx.setHead(loopPrefix+turn.GetLoopId(), n)
	}
	if saved.GetRequestId() != "" {
		tx.setHead(txn.ServedKey(saving, saved.GetRequestId()), n)
	}
	tx.PutMessage(checkpointKey(n), c)
	tx.changeStep(id, func(step *storedv1.Step) {
		tx.applyClaim(step, saved.GetClaim())
		tx.applyOutcome(e, id, step)
		step.Checkpoint = n
	})
	r.LastCheckpoint = n
	r.Checkpoint = n
	r.ResultSequence = 0
	tx.updateDoubt()
	tx.applyProgressMade()
}

// unchain takes the newest checkpoint off its chains.
func (tx *Tx) unchain(c *storedv1.Checkpoint) {
	tx.setHead(namePrefix+c.GetSaved().GetName(), c.GetPreviousOfName())
	if turn := c.GetSaved().GetTurn(); turn != nil {
		tx.setHead(loopPrefix+turn.GetLoopId(), c.GetPreviousOfLoop())
	}
	tx.record.Checkpoint = c.GetPrevious()
	tx.record.SnapshotCheckpoint = c.GetPreviousWithSnapshots()
	c.SetAside = true
}

func (tx *Tx) peekResponse() *pb.SaveCheckpointResponse {
	return &pb.SaveCheckpointResponse{Sequence: tx.Sequence(), Bases: tx.bases()}
}

func (tx *Tx) saveResponse(n uint32) *pb.SaveCheckpointResponse {
	c, _ := tx.tryCheckpoint(n)
	// The entry is damaged. A loop that has fallen back to an earlier checkpoint must still get past
	// this one.
	if c == nil {
		return &pb.SaveCheckpointResponse{Checkpoint: tx.examine(n, nil)}
	}
	r, resp := tx.record, &pb.SaveCheckpointResponse{Checkpoint: tx.checkpointSummary(c)}
	resp.RequestId = c.GetSaved().GetRequestId()
	resp.Checkpoint.Damage = tx.firstDamage(c.GetNoteSequences()...)
	if resp.GetCheckpoint().GetDamage() == "" {
		resp.Notes = tx.notes(c)
	}
	if restore := tx.pendingRestore(); restore.GetCheckpoint() == n {
		resp.Restore = restore
	}
	inherited := c.GetSequence() <= tx.Stored && !r.GetRestoring()
	resp.ResumedFrom = inherited && n == r.GetSnapshotCheckpoint() && n != r.GetExcusedCheckpoint()
	return resp
}

func (tx *Tx) notes(c *storedv1.Checkpoint) (notes []string) {
	for _, sequence := range c.GetNoteSequences() {
		notes = append(notes, string(tx.ReadPayload(sequence)))
	}
	return notes
}

func (tx *Tx) applyNote(e txn.Event, left *pb.NoteLeft) {
	tx.changeCheckpoint(left.GetCheckpoint(), func(c *storedv1.Checkpoint) {
		c.NoteSequences = append(c.NoteSequences[max(0, len(c.GetNoteSequences())+1-limit.Notes):], e.Sequence)
	})
}

// checkpointSummary describes a checkpoint without reading any payload.
func (tx *Tx) checkpointSummary(c *storedv1.Checkpoint) *pb.Checkpoint {
	saved := c.GetSaved()
	planned := tx.planned(saved.GetName())
	return &pb.Checkpoint{
		Number:            saved.GetCheckpoint(),
		Name:              saved.GetName(),
		StepId:            saved.GetClaim().GetStepId(),
		Type:              planned.GetType(),
		State:             tx.trust(c),
		LastCompletedStep: saved.GetLastCompletedStep(),
		Version:           saved.GetVersion(),
		CreateTime:        timestamp(c.GetCreateTime()),
		StaleTime:         timestamp(expiry(c, planned)),
		MissingEvidence:   missingEvidence(planned, c.GetEvidenceKeys(), c.GetAudit().GetKeys()),
		Required:          planned != nil && !planned.GetOptional(),
		AuditedBy:         c.GetAudit().GetAuditedBy(),
		Snapshots:         slices.Clip(c.GetSnapshots()),
		Size:              c.GetSize(),
		Rewinds:           c.GetRewinds(),
		SetAside:          c.GetSetAside(),
		Turn:              saved.GetTurn(),
		Sequence:          c.GetSequence(),
	}
}
