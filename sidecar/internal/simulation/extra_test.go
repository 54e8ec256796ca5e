package simulation

import (
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

func init() {
	register(feature{
		operations: []operation{
			{"fault: a frozen owner succeeds after its step was given up", 8, succeedLate},
			{"an operator acknowledges an extra effect", 30, acknowledgeEffect},
		},
		witness: witnessExtraEffect,
	})
}

// extraEffects are the late outcomes that a workflow has yet to acknowledge.
type extraEffects []*pb.LateOutcome

// succeedLate freezes an agent inside a guarded step, while an operator gives that step up.
func succeedLate(w *world) bool {
	a := w.someAgent()
	if a.lease == "" || a.unanswered != nil {
		return false
	}
	open := part[attempts](a.parts)
	i := slices.IndexFunc(*open, func(at attempt) bool { return at.guarded && !at.noEffect })
	if i < 0 {
		return false
	}
	late := a.ending((*open)[i])
	late.Outcome = &pb.FinishStepRequest_Result{Result: w.value()}
	*open = slices.Delete(*open, i, i+1)
	w.now = w.now.Add(part[ownership](a.life.parts).ttl)
	w.deliver(message{request: &pb.ResolveStepRequest{
		WorkflowId: a.life.id, StepId: late.GetStepId(), RequestId: w.unique(), Resolution: &pb.ResolveStepRequest_Fail{Fail: w.failure()},
	}})
	return a.call(w, late, nil)
}

func acknowledgeEffect(w *world) bool {
	for _, id := range w.ids {
		l := w.lives[id]
		if l == nil || len(*part[extraEffects](l.parts)) == 0 {
			continue
		}
		effect := (*part[extraEffects](l.parts))[0]
		w.send(message{request: &pb.ResolveStepRequest{
			WorkflowId: id,
			StepId:     effect.GetStepId(),
			RequestId:  w.unique(),
			Resolution: &pb.ResolveStepRequest_Acknowledge{Acknowledge: true},
		}})
		return true
	}
	return false
}

func witnessExtraEffect(w *world, l *life, e txn.Event) {
	effects := part[extraEffects](l.parts)
	if late := e.Change.GetLateOutcome(); late.GetExtraEffect() {
		*effects = append(*effects, late)
	}
	acknowledged := e.Change.GetEffectAcknowledged()
	if acknowledged != nil && !effects.remove(acknowledged.GetStepId(), acknowledged.GetAttempt()) {
		w.fail(protocol, "workflow %q had no such extra effect: %v", l.id, acknowledged)
	}
}

func (effects *extraEffects) remove(stepID string, attempt uint32) bool {
	for i, late := range *effects {
		if late.GetStepId() == stepID && late.GetAttempt() == attempt {
			*effects = slices.Delete(*effects, i, i+1)
			return true
		}
	}
	return false
}
