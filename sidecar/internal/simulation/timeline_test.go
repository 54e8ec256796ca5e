package simulation

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A span is where a step lies in the history, which decides its side of a checkpoint.
type span struct {
	// touched is its newest event, and ended the one that gave it its outcome, or 0.
	touched, ended     uint64
	running, succeeded bool
	// outcome is its result or error, or else the result that is held for review.
	outcome journal.Hash
}

type timeline map[string]span

func (t timeline) steps() []string { return slices.Sorted(maps.Keys(t)) }

func trackSpans(l *life, e txn.Event) {
	c, all := e.Change, table[timeline](l.parts)
	claim := cmp.Or(
		c.GetStepBegan().GetClaim(),
		c.GetStepFinished().GetClaim(),
		c.GetStepWaiting().GetClaim(),
		c.GetCheckpointSaved().GetClaim(),
		c.GetEffectMet().GetClaim(),
	)
	step := cmp.Or(
		claim.GetStepId(),
		c.GetStepInterrupted().GetStepId(),
		c.GetStepResolved().GetStepId(),
		c.GetStepDue().GetStepId(),
		c.GetWaitWithdrawn().GetStepId(),
	)
	if matched := c.GetStepMatched(); matched.GetAdded() != nil || matched.GetRedone() {
		step = matched.GetStepId()
	}
	if step == "" || c.GetStepResolved().GetResolution() == pb.Resolution_RESOLUTION_BOUND {
		return
	}
	was := all[step]
	now := span{touched: e.Sequence, running: c.GetStepBegan() != nil, outcome: was.outcome}
	switch {
	case c.GetStepWaiting().GetApproval().GetKind() == review:
		now.outcome = e.Payload.SHA256
	case e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_UNSPECIFIED, c.GetStepWaiting() != nil, c.GetStepInterrupted() != nil,
		c.GetStepFinished().GetRetryTime() != nil:
	default:
		now.ended, now.outcome, now.succeeded = e.Sequence, e.Payload.SHA256, e.Payload.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR
		if was.succeeded { // an operator's correction takes the place of the result
			now.ended = was.ended
		}
	}
	all[step] = now
}

// precedes reports whether going back to a checkpoint leaves a step its outcome.
func (w *world) precedes(l *life, step string, c *checkpoint) bool {
	s := table[timeline](l.parts)[step]
	if strings.HasPrefix(step, c.step+auditSuffix) {
		return s.succeeded && w.trust(l, c) == verified
	}
	return s.ended != 0 && s.ended <= c.sequence
}
