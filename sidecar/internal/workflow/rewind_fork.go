package workflow

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A fork has a history of its own, in which each step before the cut is recorded
// once, in the order of the original. It can take several commits, and until the
// last of them nobody may run or change it.

// A Fork is what a workflow, as of one moment, gives to a copy of itself.
type Fork struct {
	// Cut is what the copy leaves out.
	Cut *pb.Cut
	// Input is the original's.
	Input txn.Payload

	original *Tx
	cut      *cut
	after    map[string]bool
	created  *pb.WorkflowCreated
}

// Fork works out a copy. It changes nothing.
func (tx *Tx) Fork(req *pb.ForkWorkflowRequest, incarnation []byte) (*Fork, error) {
	checkpoint, err := tx.liveCheckpoint(req.GetCheckpoint())
	if err := cmp.Or(tx.checkForkComplete(), err); err != nil {
		return nil, err
	}
	if err := tx.checkUndamaged(checkpoint); err != nil {
		return nil, err
	}
	c, err := tx.cutAt(checkpoint, req.GetEffects())
	if err != nil {
		return nil, err
	}
	source := tx.record.GetCreated()
	f := &Fork{
		Cut:      c.report,
		Input:    tx.Event(1).Payload,
		original: tx,
		cut:      c,
		after:    map[string]bool{},
		created: &pb.WorkflowCreated{
			Name:        source.GetName(),
			Labels:      source.GetLabels(),
			InputHash:   source.GetInputHash(),
			Incarnation: incarnation,
			Version:     cmp.Or(req.GetVersion(), tx.Version()),
			Origin: &pb.Origin{
				WorkflowId:     tx.ID,
				Incarnation:    source.GetIncarnation(),
				Checkpoint:     numberOf(checkpoint),
				StartedVersion: tx.record.GetStartedVersion(),
			},
			RequestDigest: requestDigest(req.GetRequestId()),
		},
	}
	for _, id := range c.steps {
		f.after[id] = true
	}
	// A child reports to the original alone, so the fork could wait for it in vain.
	for _, id := range tx.StoredUnder(childPrefix) {
		child := tx.child(id)
		redone := f.after[child.GetStepId()] && c.chosen[child.GetStepId()] != keep
		if child.GetOutcomeSequence() == 0 && !child.GetDetached() && !redone && !tx.Ended() && c.refusal() == nil {
			c.obstruct(pb.Obstacle_OBSTACLE_STATE,
				"child %q of workflow %q has not ended, and a fork takes over only a child's outcome; wait for it with: %s",
				id, tx.ID, command("watch", id))
		}
	}
	return f, nil
}

// Copy returns what one event of the original becomes in the fork.
func (f *Fork) Copy(e txn.Event) (copies []txn.Event) {
	tx := f.original
	copied := func(n uint32) bool { return n <= numberOf(f.cut.checkpoint) && !tx.checkpoint(n).GetSetAside() }
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_CheckpointSaved:
		if !copied(kind.CheckpointSaved.GetCheckpoint()) {
			return nil
		}
		c, saved := tx.checkpoint(kind.CheckpointSaved.GetCheckpoint()), proto.CloneOf(kind.CheckpointSaved)
		saved.Claim, saved.CreateTime, saved.RequestId = forked(saved.GetClaim(),
			saved.GetClaim().GetStepId()), timestamp(c.GetCreateTime()), ""
		copies = []txn.Event{{
			Change:  &pb.Change{Kind: &pb.Change_CheckpointSaved{CheckpointSaved: saved}},
			Payload: tx.Event(e.Sequence).Payload,
		}}
		for i := range c.GetSnapshots() {
			copies = append(copies, tx.Event(e.Sequence+1+uint64(i)))
		}
		for _, sequence := range append([]uint64{c.GetEvidenceSequence(), c.GetAuditSequence()}, c.GetNoteSequences()...) {
			if sequence != 0 {
				copies = append(copies, tx.Event(sequence))
			}
		}
	case *pb.Change_StepFinished, *pb.Change_StepResolved:
		id := stepNamedBy(e.Change)
		if step := tx.step(id); isRecorded(step) && endSequence(step) == e.Sequence && !f.after[id] {
			finished := &pb.StepFinished{
				Claim:     forked(step.GetClaim(), id),
				NotDone:   step.GetNotDone(),
				Race:      step.GetRace(),
				TookNanos: step.GetCost().GetNanos(),
			}
			finished.Unbound = step.GetUnbound()
			finished.CutOff = step.GetCutOff()
			// It may yet be reconciled, which needs the key that it was sent with.
			if !mayRerun(step) && step.GetState() == failed {
				finished.Claim.IdempotencyKey = tx.idempotencyKey(id)
			}
			if step.GetSignalSequence() != 0 {
				finished.CopiedSignal = step.GetSignal()
			}
			copies = []txn.Event{{
				Change:  &pb.Change{Kind: &pb.Change_StepFinished{StepFinished: finished}},
				Payload: tx.Event(step.GetPayloadSequence()).Payload,
			}}
			copies = append(copies, matchesOf(id, step)...)
		}
	}
	return copies
}

// matchesOf returns the events that give a copied step what operators have said of it.
func matchesOf(id string, step *storedv1.Step) (events []txn.Event) {
	add := func(matched *pb.StepMatched) {
		events = append(events, txn.Event{Change: &pb.Change{Kind: &pb.Change_StepMatched{StepMatched: matched}}})
	}
	if step.GetCallId() != "" {
		add(&pb.StepMatched{StepId: id, How: &pb.StepMatched_Answers{Answers: forked(step.GetClaim(), step.GetCallId())}})
	}
	if step.GetRemoved() {
		add(&pb.StepMatched{StepId: id, How: &pb.StepMatched_Removed{Removed: true}})
	}
	return events
}

// Closing returns the last events of the copy: the effects that it keeps, and the outcomes of the
// original's children. They go in one commit, because the original can match a kept effect while a
// copy is half done.
func (f *Fork) Closing() (events []txn.Event) {
	tx := f.original
	for _, sequence := range tx.unmatchedKept() {
		if !slices.Contains(f.cut.dropped, sequence) {
			events = append(events, tx.Event(sequence))
		}
	}
	for _, id := range tx.toKeep(f.cut) {
		events = append(events, tx.keptEvent(f.cut, id))
	}
	for _, id := range tx.StoredUnder(childPrefix) {
		if sequence := tx.child(id).GetOutcomeSequence(); sequence != 0 {
			events = append(events, tx.Event(sequence))
		}
	}
	return events
}

func forked(claim *pb.Claim, id string) *pb.Claim {
	c := copyClaim(claim, id)
	c.BeginSequence = 0
	c.Generation = 0
	c.Rearmed = false
	c.SeenSequence, c.OutOfOrder = nil, false
	return c
}

// BeginFork creates this workflow as the fork, or finds it so. It returns how far the copy is.
func (tx *Tx) BeginFork(f *Fork) (*pb.ForkCopied, error) {
	if tx.record == nil {
		if err := cmp.Or(tx.refuseIfDeleted(f.created.GetRequestDigest()), f.cut.refusal(), tx.Source.Room()); err != nil {
			return nil, err
		}
		tx.emit(&pb.Change{Kind: &pb.Change_WorkflowCreated{WorkflowCreated: f.created}}, f.Input)
		tx.addBudgets(f.original.record.GetBudgets())
		if plan := f.original.plan(); plan != nil {
			tx.emit(&pb.Change{Kind: &pb.Change_PlanDeclared{PlanDeclared: plan}}, txn.Payload{})
		}
		if f.original.behind() {
			tx.forkBehind(f.original.ID)
		}
		tx.parkIfForgotten()
	}
	has, wants := tx.record.GetCreated().GetOrigin(), f.created.GetOrigin()
	switch {
	case !bytes.Equal(has.GetIncarnation(), wants.GetIncarnation()) || has.GetCheckpoint() != wants.GetCheckpoint():
		return nil, refusal.New(pb.Reason_REASON_CONFLICT, "workflow %q exists, and is no fork of checkpoint %d of %q; use another ID",
			tx.ID, wants.GetCheckpoint(), wants.GetWorkflowId())
	case tx.copying():
		return tx.record.GetCopied(), cmp.Or(tx.checkNotEnded("copy"), f.cut.refusal(), tx.Source.Room())
	}
	return tx.record.GetCopied(), nil
}

// ExtendFork adds the copies of the original's events that follow from.
func (tx *Tx) ExtendFork(f *Fork, from uint64, copies []txn.Event, to *pb.ForkCopied) error {
	if err := tx.Exists(); err != nil {
		return err
	}
	if now, err := tx.BeginFork(f); err != nil {
		return err
	} else if now.GetThroughSequence() != from || now.GetComplete() {
		return refusal.New(pb.Reason_REASON_UNAVAILABLE, "another call is making fork %q; send this one again", tx.ID)
	}
	for _, e := range copies {
		tx.emit(e.Change, e.Payload)
	}
	if to.GetComplete() {
		tx.restoreTo(f.cut.checkpoint, nil)
	}
	tx.emit(&pb.Change{Kind: &pb.Change_ForkCopied{ForkCopied: to}}, txn.Payload{})
	return nil
}

func (s *State) copying() bool {
	return s.record.GetCreated().GetOrigin() != nil && !s.record.GetCopied().GetComplete()
}

// checkForkComplete refuses a fork that was cut off.
func (s *State) checkForkComplete() error {
	if s.copying() {
		return refusal.New(pb.Reason_REASON_WRONG_STATE, "workflow %q is a fork that is not complete; finish it with: %s",
			s.ID, command(s.forkWords()...))
	}
	return nil
}

func (s *State) forkWords() []string {
	origin := s.record.GetCreated().GetOrigin()
	return []string{"fork", origin.GetWorkflowId(), decimal(origin.GetCheckpoint()), s.ID}
}
