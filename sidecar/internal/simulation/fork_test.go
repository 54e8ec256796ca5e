package simulation

import (
	"maps"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// forkID is the one ID that every fork is given.
const forkID = "fork"

const (
	forkFinished = "a fork that was cut off is finished"
	forkRuns     = "a step runs in a fork"
	stepCopied   = "a fork is given an outcome"
)

func init() {
	register(feature{
		operations: []operation{
			{"an operator forks", 80, fork},
			{"an operator gives up a fork", 5, func(w *world) bool {
				w.send(message{request: &pb.CancelWorkflowRequest{WorkflowId: forkID}})
				return true
			}},
		},
		witness: witnessFork,
		judge:   judgeFork,
		expects: []string{forkFinished, forkRuns, stepCopied},
	})
}

// An origin is a workflow as a fork.
type origin struct {
	*pb.Origin
	// input is the ID that its input was made from.
	input   string
	copying bool
	// begun and completed are turns.
	begun, completed int
}

func (o *origin) original(w *world) *life { return w.lives[o.GetWorkflowId()] }

func (o *origin) checkpoint(w *world) *checkpoint {
	return part[checkpoints](o.original(w).parts).numbered(o.GetCheckpoint())
}

// isReserved reports whether an ID is left for the sidecar to create.
func isReserved(id string) bool { return id == childID || id == forkID }

func fork(w *world) bool {
	l, o := w.lives[pick(w, w.ids...)], part[origin](w.lives[forkID].parts)
	all := *part[checkpoints](l.parts)
	var c *checkpoint
	switch {
	case o.copying:
		l, c = o.original(w), o.checkpoint(w)
	case len(all) > 0 && (w.lives[forkID].head.Sequence == 0 || w.chance(3)):
		c = pick(w, all...)
	default:
		return false
	}
	w.cutOff = !w.calm && w.chance(50)
	w.send(message{request: &pb.ForkWorkflowRequest{
		WorkflowId: l.id,
		Checkpoint: c.ref(),
		ForkId:     forkID,
		Effects:    w.choices(l, c),
		DryRun:     w.chance(5),
	}})
	w.cutOff = false
	return true
}

// witnessCopy takes the place of every witness for an outcome that a fork is given.
func witnessCopy(w *world, l *life, e txn.Event) {
	o, finished := part[origin](l.parts), e.Change.GetStepFinished()
	from, step := o.original(w), finished.GetClaim().GetStepId()
	if !w.precedes(from, step, o.checkpoint(w)) || table[timeline](from.parts)[step].outcome != e.Payload.SHA256 ||
		table[timeline](l.parts)[step].ended != 0 {
		w.fail(faithful, "the fork is given an outcome that step %q did not have at the checkpoint, or is given it twice", step)
	}
	w.saw(stepCopied)
	w.offer(l, step, e.Payload.SHA256)
	w.inherit(l, finished.GetClaim(), *effectsOf(from, step))
	if s, took := table[takings](from.parts)[step]; took { // a rewind of the fork gives it back
		table[takings](l.parts)[step] = signal{e.Sequence, s.name, e.Payload.SHA256}
	}
}

func witnessFork(w *world, l *life, e txn.Event) {
	o := part[origin](l.parts)
	if named := e.Change.GetWorkflowCreated().GetOrigin(); named != nil {
		*o = origin{Origin: named, input: named.GetWorkflowId(), copying: true, begun: w.turn}
		*part[terms](l.parts) = *part[terms](o.original(w).parts)
	} else if e.Change.GetExecutionOpened() != nil && o.copying {
		w.fail(faithful, "a fork is opened before it is complete")
	} else if e.Change.GetForkCopied().GetComplete() {
		o.copying, o.completed = false, w.turn
		if o.begun < o.completed {
			w.saw(forkFinished)
		}
	}
}

func judgeFork(w *world, d *delivery) {
	if reply, _ := d.reply.(*pb.BeginStepResponse); reply.GetExecute() != nil && part[origin](d.life.parts).Origin != nil {
		w.saw(forkRuns)
	}
	req, ok := d.request.(*pb.ForkWorkflowRequest)
	if !ok {
		return
	}
	from, l := d.life, w.lives[forkID]
	o := part[origin](l.parts)
	if d.wrote(func(c *pb.Change) bool { return c.GetStepBegan() == nil }) {
		w.fail(faithful, "a fork has changed its original: %v", d.changes)
	} else if d.err == nil && !req.GetDryRun() && o.completed == 0 || req.GetDryRun() && max(o.begun, o.completed) == w.turn {
		w.fail(faithful, "the reply is %v, and the fork is %+v", d.reply, *o)
	}
	if o.completed != w.turn {
		return
	}

	to := o.checkpoint(w)
	for _, step := range table[timeline](from.parts).steps() {
		if w.precedes(from, step, to) != (table[timeline](l.parts)[step].ended != 0) {
			w.fail(faithful, "the fork and checkpoint %d disagree on whether step %q has ended", to.number, step)
		}
	}
	originals := *part[checkpoints](from.parts)
	if !slices.EqualFunc(originals[:slices.Index(originals, to)+1], *part[checkpoints](l.parts), func(a, b *checkpoint) bool {
		return a.number == b.number && a.state == b.state && a.created.Equal(b.created) && maps.Equal(a.snapshots, b.snapshots) &&
			slices.Equal(a.notes, b.notes) && slices.Equal(a.evidence, b.evidence) && a.audit.GetPassed() == b.audit.GetPassed()
	}) || !maps.Equal(part[restoration](l.parts).pending, to.snapshots) {
		w.fail(faithful, "the fork has other checkpoints or snapshots than its original had")
	}
	var chosen, inherited []*kept
	for _, k := range *part[keptEffects](l.parts) {
		if k.original == nil {
			chosen = append(chosen, k)
		} else {
			inherited = append(inherited, k.original)
		}
	}
	if want := slices.DeleteFunc(slices.Clone(*part[keptEffects](from.parts)), redoneBy(req.GetEffects(), to)); !slices.Equal(inherited,
		want) {
		w.fail(faithful, "the fork is given %d of the effects that its original keeps, and should have %d", len(inherited), len(want))
	}
	judgeChoices(w, req.GetEffects(), w.effectsAfter(from, to), chosen)
}
