package workflow

import (
	"slices"
	"strconv"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/gen/storedv1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A loop L runs turn n in the scope L/n, and then saves the checkpoint L/n. A replay
// resumes at the newest one, so its pages leave out the turns that are over. Steps of
// parallel branches lie among the events of those turns, and must still be listed. A page
// therefore finds them by their entries, where that is less work than reading the turns.

// maxEntriesForSkip bounds the entries that one page reads in order to skip turns.
const maxEntriesForSkip = 10_000

// A stepIndex has the events at which a replay's steps are listed, in order.
type stepIndex struct {
	places []uint64
	// budget is how many more entries may be read. It is negative if there were too many.
	budget int
}

// newestTurn returns the checkpoint at which a loop resumes, or nil if there is no such loop.
func (tx *Tx) newestTurn(loopID string) *storedv1.Checkpoint {
	return tx.checkpoint(tx.head(loopPrefix + loopID))
}

// loopPast returns the outermost loop that has gone past a step or scope, or "". The audit
// of a loop's newest checkpoint is still to be reached, although it is in that turn's scope.
func (tx *Tx) loopPast(id string) (loopID string) {
	if tx.record.GetCheckpoint() == 0 {
		return ""
	}
	anyScope(id, func(scope string) bool {
		segment, rest, _ := strings.Cut(id[len(scope)+1:], "/")
		turn, err := strconv.ParseUint(segment, 10, 64)
		if err != nil {
			return false
		}
		newest := tx.newestTurn(scope).GetSaved().GetTurn()
		isAudit := strings.HasPrefix("/"+rest+"/", auditSuffix+"/")
		if newest != nil && (turn < newest.GetNumber() || turn == newest.GetNumber() && !isAudit) {
			loopID = scope
		}
		return loopID != ""
	})
	return loopID
}

// listLoop lists a loop at its first checkpoint. The loop stands for any effects that
// its earlier turns had.
func (p *ReplayPage) listLoop(e txn.Event) {
	tx, saved := p.tx, e.Change.GetCheckpointSaved()
	id := saved.GetTurn().GetLoopId()
	if saved.GetTurn().GetNumber() != 0 || tx.loopPast(id) != "" || tx.checkpoint(saved.GetCheckpoint()).GetSetAside() {
		return
	}
	p.append(e.Sequence, &pb.RecordedStep{
		StepId:       id,
		Kind:         pb.StepKind_STEP_KIND_PLAIN,
		ParentStepId: saved.GetClaim().GetParentStepId(),
	}, nil)
	if !tx.isRemoved(id, nil) {
		anchor, _ := tx.anchorOf(id, &storedv1.Step{Claim: saved.GetClaim()})
		p.effects = append(p.effects, anchor)
	}
}

// Next returns the next event that the page needs after e. That is the one after e,
// unless turns of a loop follow that it can skip.
func (p *ReplayPage) Next(e txn.Event) uint64 {
	turn := e.Change.GetCheckpointSaved().GetTurn()
	if turn == nil {
		return e.Sequence + 1
	}
	resumesAt := p.tx.newestTurn(turn.GetLoopId()).GetSequence()
	if resumesAt <= e.Sequence {
		return e.Sequence + 1
	}
	if p.index == nil {
		p.index = &stepIndex{budget: int(min(resumesAt-e.Sequence, maxEntriesForSkip))}
		p.indexSteps("")
		slices.Sort(p.index.places)
	}
	if p.index.budget < 0 {
		return e.Sequence + 1
	}
	i, _ := slices.BinarySearch(p.index.places, e.Sequence+1)
	if i == len(p.index.places) {
		return p.through + 1
	}
	return p.index.places[i]
}

// indexSteps adds the steps whose IDs start with a prefix, short of turns that are over.
func (p *ReplayPage) indexSteps(prefix string) {
	for from := prefix; ; {
		loopID := p.indexUpToLoop(prefix, from)
		if loopID == "" {
			return
		}
		newest := p.tx.newestTurn(loopID).GetSaved().GetTurn().GetNumber()
		p.index.places = append(p.index.places, p.tx.step(loopID+"/0").GetFirstSequence())
		p.indexSteps(loopID + "/" + strconv.FormatUint(newest, 10) + auditSuffix)
		p.indexSteps(loopID + "/" + strconv.FormatUint(newest+1, 10) + "/")
		from = loopID + "/:" // The colon sorts just after the digits.
	}
}

// indexUpToLoop adds steps in the order of their IDs. It stops at the first that a loop
// has gone past, and returns that loop, or "".
func (p *ReplayPage) indexUpToLoop(prefix, from string) (loopID string) {
	tx := p.tx
	for key, err := range tx.Source.Keys(stepPrefix+prefix, stepPrefix+from) {
		tx.Fail(err)
		p.index.budget--
		if tx.Err() != nil || p.index.budget < 0 {
			return ""
		}
		id := key[len(stepPrefix):]
		loopID = tx.loopPast(id)
		if loopID != "" {
			return loopID
		}
		p.index.places = append(p.index.places, p.placeOf(tx.step(id)))
	}
	return ""
}
