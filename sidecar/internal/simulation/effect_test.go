package simulation

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	keep = pb.EffectChoice_EFFECT_CHOICE_KEEP
	redo = pb.EffectChoice_EFFECT_CHOICE_REDO

	effectRedone = "an effect is left to be redone"
	keptAnswers  = "a kept effect answers a step"
	keptBlocks   = "a kept effect with no input blocks its step"
)

func init() {
	register(feature{
		moves: []move{{"an agent reaches a kept effect", 50, func(w *world, a *agent) bool {
			for _, k := range *part[keptEffects](a.life.parts) {
				i := slices.IndexFunc(program, func(s stepSpec) bool { return s.id == k.claim.GetStepId() })
				if i >= 0 && beginSpec(w, a, program[i]) {
					return true
				}
			}
			return false
		}}},
		witness: witnessKept,
		judge:   judgeKept,
		summary: func(w *world, l *life, s *pb.Workflow) {
			if n := len(*part[keptEffects](l.parts)); int(s.GetKeptEffects()) != n {
				w.fail(undone, "workflow %q keeps %d effects, and shows %d", l.id, n, s.GetKeptEffects())
			}
		},
		expects: []string{effectRedone, keptAnswers, keptBlocks},
	})
}

// A kept is an effect that has yet to answer a step.
type kept struct {
	claim    *pb.Claim
	sequence uint64
	outcome  journal.Hash
	effects  effects
	// step is the one that had it, which claim may give a new name.
	step string
	// replaced is whether an operator gave its step to a call with another input.
	replaced bool
	// original is the one that it is a copy of, if a fork's original had kept it already.
	original *kept
}

type (
	keptEffects []*kept
	// droppedEffects are those that the call under way has dropped.
	droppedEffects []*kept
)

// redoneBy matches the effects that were kept before, and that going back to a checkpoint drops.
func redoneBy(choices *pb.EffectChoices, to *checkpoint) func(*kept) bool {
	return func(k *kept) bool {
		step := k.claim.GetStepId()
		return slices.Contains(choices.GetRedo(), step) ||
			choices.GetOthers() == redo && k.sequence > to.sequence && !slices.Contains(choices.GetKeep(), step)
	}
}

// meets reports whether a step is the one that the effect is kept for.
func (k *kept) meets(claim *pb.Claim) bool {
	if len(k.claim.GetInputHash()) == 0 {
		return claim.GetStepId() == k.claim.GetStepId()
	}
	name := func(c *pb.Claim) string { return strings.TrimSuffix(path.Base(c.GetStepId()), "#2") }
	return name(claim) == name(k.claim) && claim.GetKind() == k.claim.GetKind() && bytes.Equal(claim.GetInputHash(), k.claim.GetInputHash())
}

// effectsAfter returns the steps after a checkpoint whose effect the destination
// has, less those that an operator has asked to have repeated.
func (w *world) effectsAfter(l *life, c *checkpoint) []string {
	return slices.DeleteFunc(table[timeline](l.parts).steps(), func(step string) bool {
		e := effectsOf(l, step)
		return e.count <= e.repeats || w.precedes(l, step, c)
	})
}

func (w *world) choices(l *life, c *checkpoint) *pb.EffectChoices {
	choices := &pb.EffectChoices{Others: pick(w, 0, keep, keep, keep, redo)}
	for _, step := range w.effectsAfter(l, c) {
		if list := pick(w, &choices.Keep, &choices.Redo); w.chance(30) {
			*list = append(*list, step)
		}
	}
	if unmet := *part[keptEffects](l.parts); len(unmet) > 0 && len(choices.GetKeep()) == 0 && w.chance(40) {
		choices.Redo = append(choices.Redo, unmet[0].claim.GetStepId())
	}
	return choices
}

// judgeChoices checks that a rewind or a fork did with each effect what it was told.
func judgeChoices(w *world, choices *pb.EffectChoices, had []string, made []*kept) {
	for _, step := range had {
		isKept := slices.ContainsFunc(made, func(k *kept) bool { return k.step == step })
		if !slices.Contains(choices.GetKeep(), step) && (slices.Contains(choices.GetRedo(), step) || choices.GetOthers() == redo) {
			w.saw(effectRedone)
			if isKept {
				w.fail(undone, "the effect of step %q is kept, and was to be redone", step)
			}
		} else if !isKept || choices.GetOthers() != keep && !slices.Contains(choices.GetKeep(), step) {
			w.fail(neverBlind, "the effect of step %q is kept: %t, with the choices {%v}", step, isKept, choices)
		}
	}
}

func witnessKept(w *world, l *life, e txn.Event) {
	all := part[keptEffects](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_EffectKept:
		from, claim := l, kind.EffectKept.GetClaim()
		k := &kept{claim: claim, sequence: e.Sequence, outcome: e.Payload.SHA256, replaced: kind.EffectKept.GetReplaced()}
		if o := part[origin](l.parts); o.copying {
			from = o.original(w)
			for _, unmet := range *part[keptEffects](from.parts) {
				if proto.Equal(unmet.claim, claim) && unmet.outcome == k.outcome {
					k.effects, k.original = unmet.effects, unmet
					*all = append(*all, k)
					return
				}
			}
		}
		k.step = recordedName(from, claim.GetStepId())
		k.effects = *effectsOf(from, k.step)
		if !k.replaced && k.outcome != table[timeline](from.parts)[k.step].outcome {
			w.fail(recorded, "the effect of step %q is kept with another outcome than it had", claim.GetStepId())
		}
		*all = append(*all, k)
	case *pb.Change_EffectDropped:
		i := slices.IndexFunc(*all, func(k *kept) bool { return k.sequence == kind.EffectDropped.GetKeptSequence() })
		if i < 0 {
			w.fail(undone, "no effect is kept for %v", e.Change)
		}
		*part[droppedEffects](l.parts) = append(*part[droppedEffects](l.parts), (*all)[i])
		*all = slices.Delete(*all, i, i+1)
	case *pb.Change_EffectMet:
		met := kind.EffectMet
		i := slices.IndexFunc(*all, func(k *kept) bool { return k.sequence == met.GetKeptSequence() })
		if i < 0 || !(*all)[i].meets(met.GetClaim()) ||
			met.GetBlocked() != (len((*all)[i].claim.GetInputHash()) == 0 || (*all)[i].replaced) {
			w.fail(undone, "no effect is kept for %v, or it has answered before", met)
		}
		k, step := (*all)[i], met.GetClaim().GetStepId()
		*all = slices.Delete(*all, i, i+1)
		w.inherit(l, met.GetClaim(), k.effects)
		if met.GetBlocked() {
			effectsOf(l, step).blocked = true
			w.saw(keptBlocks)
		} else {
			w.saw(keptAnswers)
			w.offer(l, step, k.outcome)
		}
	}
}

// judgeDropped checks that a kept effect goes only for a redo, or as a write that another has replaced.
func judgeDropped(w *world, d *delivery) {
	dropped := part[droppedEffects](d.life.parts)
	justified := func(k *kept) bool {
		return len(k.claim.GetMemoryTarget()) > 0 && d.wrote(func(c *pb.Change) bool {
			return bytes.Equal(c.GetStepFinished().GetClaim().GetMemoryTarget(), k.claim.GetMemoryTarget())
		})
	}
	req, ok := d.request.(interface{ GetTerms() *pb.RewindTerms })
	if ok && d.wrote(func(c *pb.Change) bool { return c.GetRewound() != nil }) {
		justified = redoneBy(req.GetTerms().GetEffects(), part[checkpoints](d.life.parts).newest())
		before := d.life.head.Sequence - uint64(len(d.changes))
		if slices.ContainsFunc(*part[keptEffects](d.life.parts), func(k *kept) bool { return k.sequence <= before && justified(k) }) {
			w.fail(undone, "an effect stays kept after: %v", req)
		}
	}
	*dropped = slices.DeleteFunc(*dropped, justified)
	if len(*dropped) > 0 {
		w.fail(neverBlind, "the kept effect of step %q is dropped", (*dropped)[0].claim.GetStepId())
	}
}

func judgeKept(w *world, d *delivery) {
	if d.life != nil {
		judgeDropped(w, d)
	}
	req, ok := d.request.(*pb.BeginStepRequest)
	if !ok || d.wrote(func(c *pb.Change) bool { return c.GetEffectMet() != nil }) {
		return
	}
	for _, c := range d.changes {
		for _, claim := range []*pb.Claim{c.GetStepBegan().GetClaim(), c.GetStepWaiting().GetClaim(), c.GetStepFinished().GetClaim()} {
			// What is under way already, or held for review, has had its chance to meet one.
			fresh := claim != nil && c.GetStepWaiting().GetApproval().GetKind() != review && !d.life.resent(req)
			if fresh && slices.ContainsFunc(*part[keptEffects](d.life.parts), func(k *kept) bool { return k.meets(claim) }) {
				w.fail(neverBlind, "step %q begins, although its effect is kept", req.GetStepId())
			}
		}
	}
}

// resent reports whether a request has begun its step more than once.
func (l *life) resent(req *pb.BeginStepRequest) bool {
	n := 0
	for _, c := range l.changes {
		if req.GetRequestId() != "" && c.GetStepBegan().GetRequestId() == req.GetRequestId() {
			n++
		}
	}
	return n > 1
}
