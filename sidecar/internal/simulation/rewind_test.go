package simulation

import (
	"maps"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	rewoundByAgent    = "an agent's rewind takes effect"
	rewoundByOperator = "an operator's rewind takes effect"
	outcomeSurvives   = "an outcome survives a rewind"
	signalRequeued    = "a rewind gives back a signal"
)

func init() {
	register(feature{
		operations: []operation{{"an operator rewinds", 45, func(w *world) bool {
			l := w.lives[pick(w, w.ids...)]
			terms := w.rewindTerms(l)
			if terms != nil {
				w.send(message{request: &pb.RewindWorkflowRequest{WorkflowId: l.id, Terms: terms}})
			}
			return terms != nil
		}}},
		moves: []move{{"an agent rewinds", 8, func(w *world, a *agent) bool {
			terms := w.rewindTerms(a.life)
			return terms != nil && a.call(w, &pb.RewindRequest{Lease: a.lease, Terms: terms}, nil)
		}}},
		witness: witnessRewind,
		judge:   judgeRewind,
		expects: []string{rewoundByAgent, rewoundByOperator, outcomeSurvives, signalRequeued},
	})
}

// A cut is what the rewind under way has set aside. had holds the steps among
// them whose effect the destination has.
type cut struct {
	steps, had []string
	note       *checkpoint
}

// rewindTerms returns nil if the workflow has nowhere to go back to.
func (w *world) rewindTerms(l *life) *pb.RewindTerms {
	all := *part[checkpoints](l.parts)
	if len(all) == 0 {
		return nil
	}
	c := pick(w, all[0], pick(w, all...))
	if len(w.effectsAfter(l, c))+len(*part[keptEffects](l.parts)) == 0 && w.chance(75) {
		return nil
	}
	return &pb.RewindTerms{
		Checkpoint: c.ref(),
		Note:       pick(w, "", w.unique()),
		Effects:    w.choices(l, c),
		DryRun:     w.chance(10),
		RequestId:  w.unique(),
	}
}

func witnessRewind(w *world, l *life, e txn.Event) {
	c := part[cut](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_StepsSetAside:
		c.steps = append(c.steps, kind.StepsSetAside.GetStepIds()...)
		for _, id := range kind.StepsSetAside.GetApprovalIds() {
			a := table[approvals](w.parts)[id]
			a.setAside = true
			if !slices.Contains(c.steps, a.GetClaim().GetStepId()) {
				w.fail(consent, "approval %s is set aside without its step", id)
			}
		}
	case *pb.Change_NoteLeft:
		at := part[checkpoints](l.parts).numbered(kind.NoteLeft.GetCheckpoint())
		at.notes = append(at.notes, e.Payload.SHA256)
		if !part[origin](l.parts).copying {
			c.note = at
		}
	case *pb.Change_Rewound:
		all := part[checkpoints](l.parts)
		to := all.numbered(kind.Rewound.GetCheckpoint())
		if to.number == 0 {
			w.fail(undone, "workflow %q goes back to a checkpoint that it does not have", l.id)
		}
		checkCut(w, l, to, c.steps)
		c.had = w.effectsAfter(l, to)
		for _, step := range c.steps {
			w.forget(l, step)
		}
		maps.DeleteFunc(table[destination](l.parts), func(step string, _ *effects) bool {
			return table[timeline](l.parts)[step].touched == 0 // its claim died with a sidecar, so it begins afresh too
		})
		*all = (*all)[:slices.Index(*all, to)+1]
		part[restoration](l.parts).await(to.snapshots)
	}
}

// checkCut leaves open only a step that was interrupted before the checkpoint, and not since heard of.
func checkCut(w *world, l *life, to *checkpoint, aside []string) {
	spans := table[timeline](l.parts)
	for _, step := range spans.steps() {
		_, waiting := table[waits](l.parts)[step]
		switch precedes, isAside := w.precedes(l, step, to), slices.Contains(aside, step); {
		case precedes && isAside:
			w.fail(recorded, "step %q ended before checkpoint %d, and is set aside", step, to.number)
		case precedes:
			w.saw(outcomeSurvives)
		case !isAside && (waiting || spans[step].running || spans[step].touched > to.sequence):
			w.fail(undone, "step %q came after checkpoint %d, and is not set aside", step, to.number)
		}
	}
}

// forget makes a step one that has never begun. Whatever a caller is shown of the
// old one from now on, be it its outcome, its key or its approval, is a breach.
func (w *world) forget(l *life, step string) {
	if giveBack(l, step) {
		w.saw(signalRequeued)
	}
	if a := table[newest](l.parts)[step]; a != nil {
		a.setAside = true
		if a.state == pending {
			w.fail(consent, "step %q is set aside, and still asks for approval", step)
		}
	}
	if f := part[family](l.parts); step == spawnStep && f.child != nil {
		f.disowned = true
	}
	delete(table[timeline](l.parts), step)
	delete(table[outcomes](l.parts), step)
	delete(table[destination](l.parts), step)
	delete(table[waits](l.parts), step)
	delete(table[newest](l.parts), step)
	delete(table[held](l.parts), step)
}

func judgeRewind(w *world, d *delivery) {
	req, ok := d.request.(interface{ GetTerms() *pb.RewindTerms })
	if !ok {
		return
	}
	l, terms := d.life, req.GetTerms()
	c := *part[cut](l.parts)
	*part[cut](l.parts) = cut{}
	if !d.wrote(func(c *pb.Change) bool { return c.GetRewound() != nil }) {
		if len(c.steps) > 0 || d.err == nil && !terms.GetDryRun() && !table[applied](l.parts)[terms.GetRequestId()] {
			w.fail(undone, "a rewind was acknowledged or begun, and is not in the history")
		}
		return
	}
	if to := part[checkpoints](l.parts).newest(); terms.GetDryRun() || to.ref() != terms.GetCheckpoint() ||
		(c.note == to) != (terms.GetNote() != "") {
		w.fail(undone, "workflow %q is at checkpoint %d after: %v", l.id, to.number, terms)
	}
	before := l.head.Sequence - uint64(len(d.changes))
	made := slices.DeleteFunc(slices.Clone(*part[keptEffects](l.parts)), func(k *kept) bool { return k.sequence <= before })
	judgeChoices(w, terms.GetEffects(), c.had, made)
	if d.lease != "" {
		w.saw(rewoundByAgent)
	} else {
		w.saw(rewoundByOperator)
	}
}
