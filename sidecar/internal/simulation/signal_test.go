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

const (
	signalTaken    = "a signal is taken"
	signalDropped  = "a duplicate signal is dropped"
	signalReturned = "the loser of a race gives back a signal"
	raceStep       = "race"
)

func init() {
	register(feature{
		operations: []operation{{"a signal is sent", 35, func(w *world) bool {
			w.send(message{request: &pb.SignalWorkflowRequest{
				WorkflowId: pick(w, w.ids...),
				Signal:     pick(w, "go", "go", "gone"),
				Value:      w.value(),
				DedupId:    pick(w, "", "", "once", w.unique()),
			}})
			return true
		}}},
		moves: []move{
			{"an agent receives", 18, func(w *world, a *agent) bool {
				step, name := pick(w, "get", "get#2", "plan/get", "race/mail/get", "race/mail/get", "get-other"), "go"
				if step == "get-other" {
					name = "gone"
				}
				return a.wait(w, step, &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_Receive{Receive: &pb.Receive{Signal: name,
					Timeout: w.patience()}}})
			}},
			{"an agent ends a race", 40, func(w *world, a *agent) bool {
				begun := a.life.has(func(c *pb.Change) bool { return c.GetStepWaiting().GetClaim().GetParentStepId() == raceStep })
				_, took := table[takings](a.life.parts)["race/mail/get"]
				return (took || begun && w.chance(10)) && !outcomeOf(a.life, raceStep).stands() && a.call(w, &pb.FinishStepRequest{
					Lease: a.lease, StepId: raceStep, Attempt: 1, RaceWinner: pick(w, "timer", "mail", "person"),
					Outcome: &pb.FinishStepRequest_Result{Result: w.value()},
				}, nil)
			}},
		},
		witness: witnessSignal,
		judge:   judgeSignal,
		summary: func(w *world, l *life, s *pb.Workflow) {
			if n := len(part[mailbox](l.parts).queued); int(s.GetQueuedSignals()) != n {
				w.fail(inOrder, "workflow %q has %d signals that nobody took, and shows %d", l.id, n, s.GetQueuedSignals())
			}
		},
		expects: []string{signalTaken, signalDropped, signalReturned},
	})
}

type signal struct {
	sequence uint64
	name     string
	value    journal.Hash
}

type (
	// A mailbox holds the signals that no step has, oldest first.
	mailbox struct{ queued []signal }
	// takings holds the signal that each step has.
	takings map[string]signal
	// dedups holds each name and dedup ID that has been sent.
	dedups map[[2]string]bool
)

func (m *mailbox) first(name string) int {
	return slices.IndexFunc(m.queued, func(s signal) bool { return s.name == name })
}

func witnessSignal(w *world, l *life, e txn.Event) {
	box, taken := part[mailbox](l.parts), table[takings](l.parts)
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_SignalSent:
		key := [2]string{kind.SignalSent.GetSignal(), kind.SignalSent.GetDedupId()}
		if key[1] != "" && table[dedups](l.parts)[key] {
			w.fail(inOrder, "the duplicate %q was queued", key)
		}
		table[dedups](l.parts)[key] = true
		box.queued = append(box.queued, signal{e.Sequence, key[0], e.Payload.SHA256})
	case *pb.Change_StepFinished:
		step, sent := kind.StepFinished.GetClaim().GetStepId(), kind.StepFinished.GetSignalSequence()
		if sent == 0 {
			return
		}
		taker := table[waits](l.parts)[step]
		i := box.first(taker.GetSignal())
		if i < 0 || box.queued[i].sequence != sent || box.queued[i].value != e.Payload.SHA256 {
			w.fail(inOrder, "step %q took signal %d, and the queue is %v", step, sent, box.queued)
		}
		for other, wait := range table[waits](l.parts) {
			if wait.GetSignal() == taker.GetSignal() && wait.sequence < taker.sequence {
				w.fail(inOrder, "step %q took a signal for which %q has waited longer", step, other)
			}
		}
		taken[step] = box.queued[i]
		box.queued = slices.Delete(box.queued, i, i+1)
		w.saw(signalTaken)
	case *pb.Change_StepResolved:
		if r := kind.StepResolved.GetResolution(); r != pb.Resolution_RESOLUTION_DONE && r != pb.Resolution_RESOLUTION_BOUND {
			delete(taken, kind.StepResolved.GetStepId())
		}
	case *pb.Change_WaitWithdrawn:
		if step := kind.WaitWithdrawn.GetStepId(); giveBack(l, step) {
			outcomeOf(l, step).resolved = w.turn
			w.saw(signalReturned)
		}
	}
}

// giveBack returns a step's signal to its place in the queue, and reports whether it had one.
func giveBack(l *life, step string) bool {
	box, taken := part[mailbox](l.parts), table[takings](l.parts)
	s, ok := taken[step]
	if ok {
		delete(taken, step)
		box.queued = append(box.queued, s)
		slices.SortFunc(box.queued, func(a, b signal) int { return cmp.Compare(a.sequence, b.sequence) })
	}
	return ok
}

func judgeSignal(w *world, d *delivery) {
	l := d.life
	if l == nil {
		return
	}
	for step, wait := range table[waits](l.parts) {
		if part[mailbox](l.parts).first(wait.GetSignal()) >= 0 {
			w.fail(inOrder, "step %q waits for a signal that is queued", step)
		}
	}
	if reply, ok := d.reply.(*pb.SignalWorkflowResponse); ok {
		req := d.request.(*pb.SignalWorkflowRequest)
		queued := d.wrote(func(c *pb.Change) bool { return c.GetSignalSent() != nil })
		if reply.GetDuplicate() {
			w.saw(signalDropped)
			if queued || req.GetDedupId() == "" || !table[dedups](l.parts)[[2]string{req.GetSignal(), req.GetDedupId()}] {
				w.fail(inOrder, "a new signal was called a duplicate")
			}
		} else if !queued || !l.payloads[digest(req.GetValue(), nil)] {
			w.fail(durable, "a signal was acknowledged, and is not in the history")
		}
	}
	judgeRace(w, d)
}

// judgeRace checks that a signal goes back only from a loser, and that every loser lets go.
func judgeRace(w *world, d *delivery) {
	req, _ := d.request.(*pb.FinishStepRequest)
	if req.GetRaceWinner() == "" || !d.wrote(func(c *pb.Change) bool { return c.GetStepFinished() != nil }) {
		return
	}
	lost := func(step string) bool {
		return strings.HasPrefix(step, raceStep+"/") && !strings.HasPrefix(step, raceStep+"/"+req.GetRaceWinner()+"/")
	}
	if ids := slices.AppendSeq(waitingSteps(d.life), maps.Keys(table[takings](d.life.parts))); slices.ContainsFunc(ids, lost) {
		w.fail(inOrder, "a loser of the race still waits or has a signal, among %q", ids)
	}
	for step, o := range table[outcomes](d.life.parts) {
		if o.resolved == w.turn && !lost(step) {
			w.fail(recorded, "step %q did not lose the race, and gave back its signal", step)
		}
	}
}
