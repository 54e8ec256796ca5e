package simulation

import (
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

const (
	permitChecked  = "a permit is compared with a BeginStep"
	permitQuick    = "a step takes one call"
	permitSlow     = "a step that runs under a permit is announced"
	permitLost     = "fault: an agent is killed in a step that it has not announced"
	lostAttemptMet = "an attempt that was never announced is counted"
)

func init() {
	register(feature{
		moves:   []move{{"an agent returns to a step that was never announced", 60, returnToUnannounced}},
		expects: []string{permitChecked, permitQuick, permitSlow, permitLost, lostAttemptMet},
	})
}

// An unannounced step is one whose owner died in it, before the sidecar had heard of it.
type unannounced struct {
	attempt
	key string
	// events is how long the history was then.
	events int
}

// usePermit starts a new step under a permit, if there is one.
func (a *agent) usePermit(w *world, permit *pb.Permit) {
	if permit == nil || len(*part[attempts](a.parts)) > 0 {
		return
	}
	at := attempt{stepSpec: stepSpec{id: "quick-" + w.unique()}, number: 1, permit: permit.GetSequence()}
	key := stepid.IdempotencyKey(permit.GetKeySeed(), at.id)
	begin := &pb.BeginStepRequest{Lease: a.lease, StepId: at.id}
	switch n := w.random.IntN(100); {
	case n < 30:
		w.saw(permitChecked)
		a.beginPermitted(w, at, key, begin)
	case n < 45:
		w.saw(permitSlow)
		w.letOperatorStop(a.life)
		begin.PermitSequence = at.permit
		a.beginPermitted(w, at, key, begin)
	case n < 70:
		w.saw(permitQuick)
		w.letOperatorStop(a.life)
		a.finishPermitted(w, at)
	case n < 85:
		w.saw(permitLost)
		*part[unannounced](a.life.parts) = unannounced{at, key, len(a.life.changes)}
		a.disconnect(w)
		*a = agent{}
	}
}

// letOperatorStop now and then pauses a workflow, which must not keep a running step from being recorded.
func (w *world) letOperatorStop(l *life) {
	if w.chance(15) {
		w.deliver(message{request: &pb.PauseWorkflowRequest{WorkflowId: l.id}})
	}
}

// beginPermitted demands of a BeginStep the verdict that the permit stands for.
func (a *agent) beginPermitted(w *world, at attempt, key string, req *pb.BeginStepRequest) {
	d := w.deliver(message{req, a.stream})
	reply, _ := d.reply.(*pb.BeginStepResponse)
	got := reply.GetExecute()
	if !d.faulted && !d.crashed && (got.GetAttempt() != 1 || got.GetIdempotencyKey() != key) {
		w.fail(permitted, "step %q had a permit for the key %s, and got: %v %v", at.id, key, reply, d.err)
	}
	if got != nil || req.GetPermitSequence() != 0 {
		open := part[attempts](a.parts)
		*open = append(*open, at)
	}
}

func (a *agent) finishPermitted(w *world, at attempt) {
	req := a.ending(at)
	req.Outcome = &pb.FinishStepRequest_Result{Result: w.value()}
	a.call(w, req, func(d *delivery) {
		if reason(d.err) == pb.Reason_REASON_WRONG_STATE {
			w.fail(permitted, "step %q ran under a permit, and cannot be recorded: %v", at.id, d.err)
		}
		reply, _ := d.reply.(*pb.FinishStepResponse)
		a.usePermit(w, reply.GetPermit())
	})
}

func returnToUnannounced(w *world, a *agent) bool {
	lost := *part[unannounced](a.life.parts)
	if lost.id == "" {
		return false
	}
	l := a.life
	req := &pb.BeginStepRequest{Lease: a.lease, StepId: lost.id, SeenSequence: &lost.permit}
	return a.call(w, req, func(d *delivery) {
		reply, _ := d.reply.(*pb.BeginStepResponse)
		got := reply.GetExecute()
		if got == nil {
			return
		}
		*part[unannounced](l.parts) = unannounced{}
		open := part[attempts](a.parts)
		*open = append(*open, attempt{stepSpec: lost.stepSpec, number: got.GetAttempt()})
		if slices.ContainsFunc(l.changes[lost.events:], func(c *pb.Change) bool { return c.GetRewound() != nil }) {
			return // The step is a new one.
		}
		w.saw(lostAttemptMet)
		if got.GetAttempt() < 2 || got.GetIdempotencyKey() != lost.key {
			w.fail(permitted, "step %q has run under a permit with the key %s, and then got: %v", lost.id, lost.key, got)
		}
	})
}
