package workflow

import (
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// State is what is kept in memory of one workflow. Its steps are not: they are
// read from the Source as commands touch them.
type State struct {
	ID string
	// Expiry is when the lease runs out, or zero if nobody holds it.
	Expiry time.Time

	record *storedv1.Workflow // nil until the workflow is created
	claims map[string]*pb.Claim
	known  *knownSteps
	// absent is the last step that a read did not find. It spares FinishStep the read that BeginStep
	// has made.
	absent string
}

// A Tx is one decision. It changes its State as it goes, so if its events are
// not committed the State must be loaded again.
type Tx struct {
	*State
	txn.Overlay
	// Incomplete says that the store may have forgotten whole workflows, as after a restore.
	Incomplete bool
	// Tombstone is what is left of a workflow with this ID that was deleted recently.
	// [Tx.DeleteWorkflow] sets it.
	Tombstone Tombstone

	cachedPlan *pb.Plan
	call       call
	// indexed is what decided the workflow's index keys when the Tx began.
	indexed indexing
	// leaseWas is how the lease stood when the Tx began.
	leaseWas leaseStatus
	steps    map[string]*stepEntry
	// claimsWere has the earlier claim of each step whose claim this Tx has changed.
	claimsWere map[string]*pb.Claim
}

// Begin starts a decision.
func (s *State) Begin(source txn.Source, now time.Time, actor string) *Tx {
	return &Tx{
		State:    s,
		Overlay:  txn.NewOverlay(Kind, s.ID, s.Sequence(), source, now, actor),
		indexed:  s.indexing(),
		leaseWas: s.leaseStatus(),
	}
}

// Abort takes back what [Load] would otherwise keep of a void decision.
func (tx *Tx) Abort() {
	for id, claim := range tx.claimsWere {
		tx.setClaim(id, claim)
	}
}

// emit adds an event and folds it in.
func (tx *Tx) emit(change *pb.Change, payload txn.Payload) {
	change.Serial = tx.call.serialFor(change)
	change.ValueHints = payload.Hints
	e := txn.Event{Sequence: tx.record.GetSequence() + 1, Time: tx.Now, Actor: tx.Actor, Change: change, Payload: payload}
	tx.Apply(e)
	e.Version = tx.Version()
	tx.Events = append(tx.Events, e)
}

// Apply folds in the next event. Outside this package it serves to rebuild a
// workflow from its history.
//
// An event that only informs, such as WriteStaged, has no case. A new kind of event also needs words
// in the CLI's package display, an action in the simulation and a call in test/compat.
func (tx *Tx) Apply(e txn.Event) {
	if tx.record == nil {
		tx.record = &storedv1.Workflow{CreateTime: e.Time.UnixNano()}
	}
	tx.record.Sequence = e.Sequence
	tx.record.UpdateTime = e.Time.UnixNano() // Retention and the counting of crashes go by this.

	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_WorkflowCreated:
		tx.record.Created = kind.WorkflowCreated
		tx.record.StartedVersion = kind.WorkflowCreated.GetOrigin().GetStartedVersion()
		tx.setStartTime(nanos(kind.WorkflowCreated.GetStartTime()))
	case *pb.Change_WorkflowDue:
		tx.setStartTime(0)
	case *pb.Change_ExecutionOpened:
		tx.applyOpened(e, kind.ExecutionOpened)
	case *pb.Change_ExecutionClosed:
		tx.applyClosed(kind.ExecutionClosed)
	case *pb.Change_ExecutionReattached:
		tx.applyReattached()
	case *pb.Change_StepBegan:
		tx.applyBegan(kind.StepBegan)
	case *pb.Change_StepFinished:
		tx.applyFinished(e, kind.StepFinished)
	case *pb.Change_StepInterrupted:
		tx.applyInterrupted(e, kind.StepInterrupted)
	case *pb.Change_StepResolved:
		tx.applyResolved(e, kind.StepResolved)
	case *pb.Change_StepMatched:
		tx.applyMatched(e, kind.StepMatched)
	case *pb.Change_CutOffSet:
		tx.applyCutOffSet(kind.CutOffSet)
	case *pb.Change_LateOutcome:
		tx.applyLate(e, kind.LateOutcome)
	case *pb.Change_EffectAcknowledged:
		tx.applyAcknowledged(kind.EffectAcknowledged)
	case *pb.Change_Progress:
		tx.record.Progress = kind.Progress
	case *pb.Change_PauseRequested:
		tx.record.PauseRequested = true
		tx.record.StopSequence = e.Sequence
	case *pb.Change_WorkflowParked:
		tx.applyParked(kind.WorkflowParked)
	case *pb.Change_WorkflowResumed:
		tx.applyResumed(e, kind.WorkflowResumed)
	case *pb.Change_WorkflowEnded:
		tx.applyEnded(e, kind.WorkflowEnded)
	case *pb.Change_StepWaiting:
		tx.applyWaiting(e, kind.StepWaiting)
	case *pb.Change_StepDue:
		tx.applyStepDue(kind.StepDue)
	case *pb.Change_WaitWithdrawn:
		tx.applyWithdrawn(e, kind.WaitWithdrawn)
	case *pb.Change_SignalSent:
		tx.applySignal(e, kind.SignalSent)
	case *pb.Change_ApprovalSettled:
		tx.applySettled(e, kind.ApprovalSettled)
	case *pb.Change_ChildChanged:
		tx.applyChildChanged(e, kind.ChildChanged)
	case *pb.Change_Spent:
		tx.applySpent(kind.Spent)
	case *pb.Change_BudgetSet:
		tx.applyBudgetSet(kind.BudgetSet)
	case *pb.Change_ErrandQueued:
		tx.applyErrandQueued(e, kind.ErrandQueued)
	case *pb.Change_ErrandTried:
		tx.applyErrandTried(kind.ErrandTried)
	case *pb.Change_CheckpointSaved:
		tx.applyCheckpoint(e, kind.CheckpointSaved)
	case *pb.Change_SnapshotTaken:
		tx.applySnapshot(e, kind.SnapshotTaken)
	case *pb.Change_EvidenceGiven:
		tx.applyEvidence(e, kind.EvidenceGiven)
	case *pb.Change_CheckpointAudited:
		tx.applyAudited(e, kind.CheckpointAudited)
	case *pb.Change_PlanDeclared:
		tx.applyPlan(kind.PlanDeclared)
	case *pb.Change_StepsSetAside:
		tx.applySetAside(kind.StepsSetAside)
	case *pb.Change_EffectKept:
		tx.applyKept(e, kind.EffectKept)
	case *pb.Change_EffectMet:
		tx.applyMet(kind.EffectMet)
	case *pb.Change_BackupRestored:
		tx.applyBackupRestored(e, kind.BackupRestored)
	case *pb.Change_EffectDropped:
		tx.applyUnkept(kind.EffectDropped.GetKeptSequence())
	case *pb.Change_NoteLeft:
		tx.applyNote(e, kind.NoteLeft)
	case *pb.Change_Rewound:
		tx.applyRewound(e, kind.Rewound)
	case *pb.Change_RestoreOpened:
		tx.applyRestoreOpened(kind.RestoreOpened)
	case *pb.Change_EnvironmentRestored:
		tx.applyRestored(kind.EnvironmentRestored)
	case *pb.Change_ForkCopied:
		tx.record.Copied = kind.ForkCopied
	case *pb.Change_MemoryWritten, *pb.Change_GovernanceSet: // These are a namespace's events.
		tx.FailDamaged("its history")
	}
	tx.applySerial(e.Change)
	tx.updateSchedule(e.Time)
}

// Tick does what has fallen due. Running it early or twice is harmless.
func (tx *Tx) Tick() {
	actor := tx.Actor
	tx.Actor = txn.SidecarActor
	if tx.Owned() && !tx.Now.Before(tx.Expiry) {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_EXPIRED)
	}
	tx.journalClaims(tx.Now.Add(-claimAge))
	tx.fireTimers()
	tx.Actor = actor
}

// Due returns when Tick next has something to do for a lease or a claim, or zero.
// Stored timers are in the shared index instead.
func (s *State) Due() time.Time {
	due := s.Expiry
	for _, claim := range s.claims {
		if t := time.Unix(0, claim.GetBeginUnixNanos()).Add(claimAge); t.Before(due) {
			due = t
		}
	}
	return due
}

// recordedAs reports whether an event has the given payload.
func (tx *Tx) recordedAs(sequence uint64, p txn.Payload) bool {
	recorded := tx.Event(sequence).Payload
	return sequence != 0 && recorded.Kind == p.Kind && recorded.SHA256 == p.SHA256
}
