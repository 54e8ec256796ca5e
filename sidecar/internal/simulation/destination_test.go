package simulation

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const effectDone = "a guarded step has its effect"

func init() {
	register(feature{judge: judgeIntent, expects: []string{effectDone}})
}

// effects is what the destination knows of one step. It ignores idempotency
// keys, so every body that reaches it counts.
type effects struct {
	count int
	// repeats is how many of them beyond the first an operator has asked for.
	repeats int
	// key is what the step's attempts are given, and under what its effect went out with.
	key, under string
	// blocked is whether a person has yet to say if it is the effect that was kept.
	blocked bool
	// redone is whether an operator has had it run again, perhaps with another input and key.
	redone bool
	// newName is what an operator has said that the code now calls it, if anything.
	newName string
	// removed is whether an operator has said that no replay need reach it.
	removed bool
}

// inherit makes the effect of another step this one's, and its key too if the claim takes that over.
func (w *world) inherit(l *life, claim *pb.Claim, from effects) {
	e := effectsOf(l, claim.GetStepId())
	if from.count > from.repeats {
		e.count, e.under = e.repeats+1, from.under
	}
	if key := claim.GetIdempotencyKey(); key != "" {
		e.key = key
		if from.key != "" && from.key != key {
			w.fail(protocol, "step %q takes over the key %s from an effect that had %s", claim.GetStepId(), key, from.key)
		}
	}
}

type destination map[string]*effects

func effectsOf(l *life, step string) *effects {
	all := table[destination](l.parts)
	if all[step] == nil {
		all[step] = &effects{}
	}
	return all[step]
}

func (w *world) affect(l *life, step string) {
	w.saw(effectDone)
	w.note("    %s has its effect", step)
	e := effectsOf(l, step)
	e.count++
	if e.count > 1+e.repeats {
		w.fail(neverBlind, "step %q of workflow %q has had its effect %d times", step, l.id, e.count)
	}
}

// keys holds every idempotency key that was handed out.
type keys map[string]bool

func judgeIntent(w *world, d *delivery) {
	switch req := d.request.(type) {
	case *pb.ResolveStepRequest:
		if !d.wrote(func(c *pb.Change) bool { return c.GetStepResolved() != nil }) {
			return
		}
		e := effectsOf(d.life, req.GetStepId())
		if req.GetRetry() {
			e.repeats = e.count
			if e.blocked { // its word stands, even if it is out of date
				e.key = ""
			}
		}
		e.blocked = false
	case *pb.BeginStepRequest:
		reply, _ := d.reply.(*pb.BeginStepResponse)
		if u, e := reply.GetUncertain(), effectsOf(d.life, req.GetStepId()); u != nil && e.count > e.repeats &&
			u.GetIdempotencyKey() != e.under {
			w.fail(neverBlind, "step %q had its effect under the key %s, and is to be looked up under %s",
				req.GetStepId(), e.under, u.GetIdempotencyKey())
		}
		execute := reply.GetExecute()
		if execute == nil {
			return
		}
		judgeKey(w, effectsOf(d.life, req.GetStepId()), execute.GetIdempotencyKey())
		if req.GetGuarded() && !d.life.has(func(c *pb.Change) bool {
			began := c.GetStepBegan()
			return began.GetRequestId() == req.GetRequestId() && began.GetClaim().GetAttempt() == execute.GetAttempt()
		}) {
			w.fail(neverBlind, "step %q may run, and its history has no intent of this request", req.GetStepId())
		}
	}
}

func judgeKey(w *world, e *effects, key string) {
	used := table[keys](w.parts)
	if e.redone && e.key != key {
		e.key = ""
	}
	if e.key == "" && used[key] {
		w.fail(protocol, "the idempotency key %s belongs to another step or workflow", key)
	} else if e.key != "" && e.key != key {
		w.fail(protocol, "an idempotency key changed from %s to %s", e.key, key)
	}
	e.key, e.under, e.redone, used[key] = key, key, false, true
}
