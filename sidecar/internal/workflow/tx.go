// Package workflow holds the rules: given a workflow's state, a command and the
// time, it decides which events happen and what the reply is.
//
// It has no IO, clock, randomness or locks of its own, and imports neither the
// journal nor the engine. These invariants hold throughout:
//
//  1. Stored state changes only in apply, by folding in an event. So replaying
//     the events gives the same entries and index keys.
//  2. A rule may emit events and still refuse the command. The events are
//     committed first, and nobody hears the reply until they are durable.
//  3. A failed read never looks like an absent record: it spoils the Tx, and
//     the whole decision is thrown away.
package workflow

import (
	"iter"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
)

// SidecarActor is the actor of the events that no caller asked for.
const SidecarActor = "sidecar"

// A Source is the stored form of one workflow.
type Source interface {
	// Entry returns an entry, or nil if there is none.
	Entry(key string) ([]byte, error)
	// Keys yields the keys of the entries that start with prefix, none before from.
	Keys(prefix, from string) iter.Seq2[string, error]
	// Event returns an event. Its payload has no Bytes if it is large.
	Event(sequence uint64) (Event, error)
	// Changes yields the events first to last, with no Bytes in their payloads.
	Changes(first, last uint64) iter.Seq2[Event, error]
	// Read returns all the bytes of an event's payload.
	Read(sequence uint64) ([]byte, error)
	// Check is Read for a caller that wants only the error.
	Check(sequence uint64) error
	// IsDamage reports whether an error of the Source's means that a record is damaged.
	IsDamage(error) bool
	// Reserve takes room in the reply away from the values that follow.
	Reserve(bytes int)
	// Outcome returns a payload as a reply carries it.
	Outcome(p Payload) (*pb.Outcome, error)
	// Room returns an error if the store can take no new work.
	Room() error
	// Namespace begins a decision on a namespace of memory, which is committed
	// together with this one. A decision has at most one.
	Namespace(name string) (*Tx, error)
}

// NoSource has no entries. A rebuild starts from it, since folding in events reads
// nothing else. A rule that follows the rebuild reads events from the Source within.
type NoSource struct{ Source }

// Entry implements [Source].
func (NoSource) Entry(string) ([]byte, error) { return nil, nil }

// Keys implements [Source].
func (NoSource) Keys(_, _ string) iter.Seq2[string, error] {
	return func(func(string, error) bool) {}
}

// An Event is something that happened to a workflow.
type Event struct {
	Sequence uint64
	Time     time.Time
	Actor    string
	Version  string
	Change   *pb.Change
	Payload  Payload
}

// State is what is kept in memory of one workflow. Its steps are not: they are
// read from the Source as commands touch them.
type State struct {
	ID string
	// Expiry is when the lease runs out, or zero if nobody holds it.
	Expiry time.Time

	record *storedv1.Workflow // nil until the workflow is created
	claims map[string]*pb.Claim
	known  *knownSteps
	// absent is the last step that was looked for in vain, so that finishing a step
	// does not repeat the read of its beginning.
	absent string
}

// A Tx is one decision. It changes its State as it goes, so if its events are
// not committed the State must be loaded again.
type Tx struct {
	*State
	// Events are what it has decided so far.
	Events []Event
	// Incomplete says that the store may have forgotten whole workflows, as after a restore.
	Incomplete bool
	// Tombstone is what is left of a workflow with this ID that was deleted recently.
	// [Tx.DeleteWorkflow] sets it.
	Tombstone Tombstone

	source       Source
	stored       uint64 // the newest event that the source has
	thePlan      *pb.Plan
	now          time.Time
	actor        string
	call         call
	err          error
	indexed      indexing
	steps        map[string]*stepEntry
	others       map[string]*otherEntry
	queues       map[queue]*queueChanges
	indexChanges map[string][]byte    // nil deletes
	claimsWere   map[string]*pb.Claim // of the steps whose claim this Tx has changed
	dropped      bool
}

// Begin starts a decision.
func (s *State) Begin(source Source, now time.Time, actor string) *Tx {
	return &Tx{State: s, source: source, stored: s.Sequence(), now: now, actor: actor, indexed: s.indexing()}
}

// Err returns the first failed read. If there is one, the decision is void.
func (tx *Tx) Err() error { return tx.err }

// Abort takes back what [Load] would otherwise keep of a void decision.
func (tx *Tx) Abort() {
	for id, claim := range tx.claimsWere {
		tx.setClaim(id, claim)
	}
}

func (tx *Tx) spoil(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// emit adds an event and folds it in.
func (tx *Tx) emit(change *pb.Change, payload Payload) {
	change.Serial, change.ValueHints = tx.call.serialFor(change), payload.Hints
	e := Event{Sequence: tx.record.GetSequence() + 1, Time: tx.now, Actor: tx.actor, Change: change, Payload: payload}
	tx.Apply(e)
	e.Version = tx.Version()
	tx.Events = append(tx.Events, e)
}

// Apply folds in the next event. Outside this package it serves to rebuild a
// workflow from its history.
func (tx *Tx) Apply(e Event) {
	if tx.record == nil {
		tx.record = &storedv1.Workflow{CreateTime: e.Time.UnixNano()}
	}
	tx.record.Sequence, tx.record.UpdateTime = e.Sequence, e.Time.UnixNano()

	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_WorkflowCreated:
		tx.record.Created, tx.record.StartedVersion = kind.WorkflowCreated, kind.WorkflowCreated.GetOrigin().GetStartedVersion()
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
		tx.record.PauseRequested, tx.record.StopSequence = true, e.Sequence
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
	case *pb.Change_MemoryWritten:
		tx.applyWritten(e, kind.MemoryWritten)
	case *pb.Change_GovernanceSet:
		tx.namespaceRecord().Governed = kind.GovernanceSet.GetGoverned()
		tx.noteServed(governing, kind.GovernanceSet.GetRequestId())
	}
	tx.applySerial(e.Change)
	tx.updateSchedule(e.Time)
}

// Tick does what has fallen due. Running it early or twice is harmless.
func (tx *Tx) Tick() {
	actor := tx.actor
	tx.actor = SidecarActor
	if tx.Owned() && !tx.now.Before(tx.Expiry) {
		tx.closeExecution(pb.CloseCause_CLOSE_CAUSE_EXPIRED)
	}
	tx.journalClaims(tx.now.Add(-claimAge))
	tx.fireTimers()
	tx.actor = actor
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

// Body returns the stored form of the event's change.
func (e Event) Body() []byte { return marshal(e.Change) }

// event returns an event, which may be one of this decision. Event 0 is empty.
func (tx *Tx) event(sequence uint64) Event {
	if sequence == 0 {
		return Event{}
	}
	if len(tx.Events) > 0 && sequence >= tx.Events[0].Sequence {
		return tx.Events[sequence-tx.Events[0].Sequence]
	}
	e, err := tx.source.Event(sequence)
	tx.spoil(err)
	return e
}

// changesFrom yields the history from an event on, this decision's included.
func (tx *Tx) changesFrom(first uint64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for e, err := range tx.source.Changes(first, tx.stored) {
			if !yield(e, err) {
				return
			}
		}
		for _, e := range tx.Events {
			if e.Sequence >= first && !yield(e, nil) {
				return
			}
		}
	}
}

// read returns the bytes of a payload that came in a message, and so is small.
func (tx *Tx) read(sequence uint64) []byte {
	if sequence > tx.stored {
		return tx.event(sequence).Payload.Bytes
	}
	b, err := tx.source.Read(sequence)
	tx.spoil(err)
	return b
}

// outcome returns the payload of an event, or nil if it has none.
func (tx *Tx) outcome(sequence uint64) *pb.Outcome {
	p := tx.event(sequence).Payload
	if p.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED {
		return nil
	}
	outcome, err := tx.source.Outcome(p)
	tx.spoil(err)
	if err == nil {
		outcome.Sequence = sequence
		if result := outcome.GetResult(); result != nil {
			result.Hints = p.Hints
		}
	}
	return outcome
}

// recordedAs reports whether an event has the given payload.
func (tx *Tx) recordedAs(sequence uint64, p Payload) bool {
	recorded := tx.event(sequence).Payload
	return sequence != 0 && recorded.Kind == p.Kind && recorded.SHA256 == p.SHA256
}
