package simulation

import (
	"maps"
	"math"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// New code calls a guarded step by its name and this.
const renamedSuffix = "-card"

const (
	strayParks      = "a stray step parks its workflow"
	completionParks = "a completion that has left out an effect parks"
	effectListed    = "the pages name an effect to reach"
	answerRenamed   = "an operator says that a step was renamed"
	answerNew       = "an operator says that a step is new"
	answerRemoved   = "an operator says that a step was removed"
	answerKeep      = "an operator keeps an outcome for another input"
	answerRedo      = "an operator has a step redone"
)

func init() {
	register(feature{
		operations: []operation{{"an operator answers a mismatch", 150, func(w *world) bool {
			return answerMismatch(w, w.lives[pick(w, w.ids...)])
		}}},
		moves: []move{
			{"an agent strays", 25, stray},
			{"an agent changes an input", 15, changeInput},
			{"an agent completes past an effect", 4, func(w *world, a *agent) bool {
				req := &pb.CloseWorkflowRequest{Lease: a.lease, UnreachedStepIds: effectsToReach(a.life)}
				req.Outcome = &pb.CloseWorkflowRequest_Result{Result: w.value()}
				return len(req.GetUnreachedStepIds()) > 0 && a.call(w, req, a.leave)
			}},
			{"an agent reads every step", 6, func(w *world, a *agent) bool {
				return a.call(w, &pb.ReadOutcomesRequest{Lease: a.lease, ThroughSequence: math.MaxInt64}, nil)
			}},
		},
		witness: witnessMatched,
		judge:   judgeStray,
		expects: []string{strayParks, completionParks, effectListed, answerRenamed, answerNew, answerRemoved, answerKeep, answerRedo},
	})
}

// effectsToReach returns the guarded steps outside any body that have succeeded, and are still needed.
func effectsToReach(l *life) (steps []string) {
	for _, spec := range program {
		if spec.guarded && spec.parent == "" && table[timeline](l.parts)[spec.id].succeeded && !effectsOf(l, spec.id).removed {
			steps = append(steps, spec.id)
		}
	}
	return steps
}

// recordedName returns the step that answers a call. That is another only after a rename,
// and if the call has no record of its own.
func recordedName(l *life, call string) string {
	step := strings.TrimSuffix(call, renamedSuffix)
	if effectsOf(l, step).newName == call && table[timeline](l.parts)[call].touched == 0 {
		return step
	}
	return call
}

// stray is an agent whose code has another name for an effect that is on record.
func stray(w *world, a *agent) bool {
	unreached := slices.DeleteFunc(effectsToReach(a.life), func(step string) bool {
		return effectsOf(a.life, step).newName != "" || strings.Contains(step, "#")
	})
	if len(unreached) == 0 {
		return false
	}
	old := pick(w, unreached...)
	spec := program[slices.IndexFunc(program, func(s stepSpec) bool { return s.id == old })]
	spec.id, spec.unreached = old+renamedSuffix, []string{old}
	return beginSpec(w, a, spec)
}

// changeInput is an agent whose code gives a step that has succeeded another input. A step
// can be redone only until the next checkpoint, so the agent may first record a fresh one.
func changeInput(w *world, a *agent) bool {
	spec, open := pick(w, program[:3]...), part[attempts](a.parts)
	isFresh := !spec.guarded && table[timeline](a.life.parts)[spec.id].touched == 0
	if isFresh && beginSpec(w, a, spec) && open.has(spec.id) {
		finish := a.ending((*open)[len(*open)-1])
		finish.Outcome = &pb.FinishStepRequest_Result{Result: w.value()}
		*open = (*open)[:len(*open)-1]
		a.call(w, finish, nil)
	}
	if a.lease == "" || !table[timeline](a.life.parts)[spec.id].succeeded {
		return isFresh
	}
	a.begin(w, attempt{stepSpec: spec, input: []byte{2}}, 0)
	if a.lease == "" || w.chance(30) {
		return true
	}
	a.call(w, &pb.CloseWorkflowRequest{Lease: a.lease}, a.leave)
	answerMismatch(w, a.life)
	return true
}

// answerMismatch is an operator who gives one of the answers that the park's message offers.
func answerMismatch(w *world, l *life) bool {
	park := *part[*pb.Park](l.parts)
	step, unreached := park.GetStepId(), park.GetUnreachedStepId()
	answers := map[string]*pb.ResolveStepRequest{
		" --renamed-from ": {StepId: step, Resolution: &pb.ResolveStepRequest_RenamedFrom{RenamedFrom: unreached}},
		" --new":           {StepId: step, Resolution: &pb.ResolveStepRequest_New{New: true}},
		" --removed":       {StepId: unreached, Resolution: &pb.ResolveStepRequest_Removed{Removed: true}},
		" --keep":          {StepId: step, Resolution: &pb.ResolveStepRequest_Keep{Keep: true}},
		" --redo":          {StepId: step, Resolution: &pb.ResolveStepRequest_Redo{Redo: true}},
	}
	maps.DeleteFunc(answers, func(flag string, _ *pb.ResolveStepRequest) bool { return !strings.Contains(park.GetMessage(), flag) })
	if len(answers) == 0 {
		return false
	}
	req := answers[pick(w, slices.Sorted(maps.Keys(answers))...)]
	req.WorkflowId, req.RequestId = l.id, w.unique()
	w.send(message{request: req})
	return true
}

func witnessMatched(w *world, l *life, e txn.Event) {
	c, matched := e.Change, e.Change.GetStepMatched()
	if c.GetWorkflowParked() != nil || c.GetExecutionOpened() != nil || c.GetWorkflowResumed() != nil || matched != nil {
		*part[*pb.Park](l.parts) = c.GetWorkflowParked()
	}
	step := matched.GetStepId()
	switch how := matched.GetHow().(type) {
	case *pb.StepMatched_Answers:
		if how.Answers.GetStepId() == step {
			w.saw(answerKeep)
		} else {
			effectsOf(l, step).newName = how.Answers.GetStepId()
			w.saw(answerRenamed)
		}
	case *pb.StepMatched_Added:
		if table[timeline](l.parts)[step].ended != 0 {
			w.fail(recorded, "step %q has an outcome, and is added as new", step)
		}
		w.saw(answerNew)
	case *pb.StepMatched_Removed:
		effectsOf(l, step).removed = true
		w.saw(answerRemoved)
	case *pb.StepMatched_Redone:
		if effectsOf(l, step).count > 0 {
			w.fail(neverBlind, "step %q has had an effect, and is redone", step)
		}
		effectsOf(l, step).redone, outcomeOf(l, step).resolved = true, w.turn
		w.rearm(l, step+"/")
		w.saw(answerRedo)
	}
}

func judgeStray(w *world, d *delivery) {
	leavesOut := func(unreached []string) bool {
		return slices.ContainsFunc(effectsToReach(d.life), func(step string) bool { return slices.Contains(unreached, step) })
	}
	parked := d.wrote(func(c *pb.Change) bool { return c.GetWorkflowParked().GetUnreachedStepId() != "" })
	switch req := d.request.(type) {
	case *pb.BeginStepRequest:
		step := req.GetStepId()
		began := d.wrote(func(c *pb.Change) bool { return c.GetStepBegan().GetClaim().GetStepId() == step })
		// A step may have been let through before, by an operator or with nothing unreached.
		isKnown := slices.ContainsFunc(d.life.changes[:len(d.life.changes)-len(d.changes)], func(c *pb.Change) bool {
			return c.GetStepMatched().GetAdded().GetStepId() == step || c.GetStepResolved().GetStepId() == step ||
				c.GetStepBegan().GetClaim().GetStepId() == step
		})
		if began && !isKnown && leavesOut(req.GetUnreachedStepIds()) {
			w.fail(onCourse, "step %q begins with %q unreached", step, req.GetUnreachedStepIds())
		}
		if parked && len(req.GetUnreachedStepIds()) > 0 {
			w.saw(strayParks)
		}
	case *pb.CloseWorkflowRequest:
		completed := d.wrote(func(c *pb.Change) bool {
			return c.GetWorkflowEnded().GetState() == pb.WorkflowState_WORKFLOW_STATE_COMPLETED
		})
		if completed && leavesOut(req.GetUnreachedStepIds()) {
			w.fail(onCourse, "workflow %q completes with %q unreached", d.life.id, req.GetUnreachedStepIds())
		}
		if parked {
			w.saw(completionParks)
		}
	case *pb.ReadOutcomesRequest:
		page, _ := d.reply.(*pb.ReadOutcomesResponse)
		if page != nil && req.GetThroughSequence() != 0 && page.GetNextSequence() == 0 {
			judgePage(w, d.life, page)
		}
	}
}

// judgePage checks a page that covers the whole history.
func judgePage(w *world, l *life, page *pb.ReadOutcomesResponse) {
	listed, newest := map[string]int{}, uint64(0)
	for _, s := range page.GetSteps() {
		listed[s.GetStepId()]++
		if s.GetSequence() != 0 && (s.GetSequence() <= newest || s.GetSequence() != table[timeline](l.parts)[s.GetStepId()].ended) {
			w.fail(protocol, "step %q is listed out of its place: %v", s.GetStepId(), page)
		}
		newest = max(newest, s.GetSequence())
	}
	for _, spec := range program {
		if spec.parent == "" && table[timeline](l.parts)[spec.id].touched != 0 && listed[spec.id] != 1 {
			w.fail(protocol, "step %q is listed %d times", spec.id, listed[spec.id])
		}
	}
	for _, step := range effectsToReach(l) {
		if !slices.Contains(page.GetEffectStepIds(), step) {
			w.fail(onCourse, "the pages do not ask a replay to reach step %q", step)
		}
		w.saw(effectListed)
	}
}
