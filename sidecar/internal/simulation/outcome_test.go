package simulation

import (
	"maps"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

const (
	replayed = "a step replays"
	rerun    = "a failed step is re-armed and runs"
)

func init() {
	register(feature{judge: judgeOutcome, audit: auditOutcomes, expects: []string{replayed, rerun}})
}

// An outcome is the model of what one step has recorded. Times are turns.
type outcome struct {
	// offered holds when each result or error was first written for the step.
	offered map[journal.Hash]int
	// shown is the final outcome that a caller was last shown, or zero.
	shown  journal.Hash
	failed bool
	// resolved is when an operator last settled the step, and rearmed when
	// something last happened that lets it run again if it had failed.
	resolved, rearmed int
}

type outcomes map[string]*outcome

func outcomeOf(l *life, step string) *outcome {
	all := table[outcomes](l.parts)
	if all[step] == nil {
		all[step] = &outcome{offered: map[journal.Hash]int{}}
	}
	return all[step]
}

// stands reports whether the step has an outcome that nothing may change.
func (o *outcome) stands() bool {
	since := o.offered[o.shown]
	return o.shown != journal.Hash{} && o.resolved <= since && (!o.failed || o.rearmed <= since)
}

func (w *world) offer(l *life, step string, h journal.Hash) {
	if o := outcomeOf(l, step); o.offered[h] == 0 {
		o.offered[h] = w.turn
	}
}

// rearm frees the failures of the steps whose ID starts with prefix.
func (w *world) rearm(l *life, prefix string) {
	for step, o := range *part[outcomes](l.parts) {
		if strings.HasPrefix(step, prefix) {
			o.rearmed = w.turn
		}
	}
}

// show notes that a caller was shown a final outcome.
func (w *world) show(l *life, step string, result *pb.Value, failure *pb.Error) {
	o, h := outcomeOf(l, step), digest(result, failure)
	switch {
	case !l.payloads[h]:
		w.fail(durable, "step %q of workflow %q shows an outcome that is not in its history", step, l.id)
	case o.offered[h] == 0:
		w.fail(oneOwner, "step %q of workflow %q shows an outcome that neither an owner nor an operator gave it", step, l.id)
	case o.stands() && o.shown != h:
		w.fail(recorded, "step %q of workflow %q has changed its outcome", step, l.id)
	}
	o.shown, o.failed = h, failure != nil
}

// showNone notes that a caller was told that a step has no final outcome.
func (w *world) showNone(l *life, step string) {
	if outcomeOf(l, step).stands() {
		w.fail(recorded, "step %q of workflow %q has lost its outcome", step, l.id)
	}
}

func isFinal(state pb.StepState) bool {
	return state == pb.StepState_STEP_STATE_SUCCEEDED || state == pb.StepState_STEP_STATE_FAILED
}

func judgeOutcome(w *world, d *delivery) {
	noteWrites(w, d)
	l := d.life
	switch reply := d.reply.(type) {
	case *pb.BeginStepResponse:
		step := d.request.(*pb.BeginStepRequest).GetStepId()
		if r := reply.GetRecorded(); r != nil {
			w.saw(replayed)
			w.show(l, step, r.GetResult(), r.GetError())
		} else if w.showNone(l, step); reply.GetExecute() != nil && outcomeOf(l, step).failed {
			w.saw(rerun)
		}
	case *pb.FinishStepResponse:
		if req := d.request.(*pb.FinishStepRequest); isFinal(reply.GetState()) && req.GetReview() == nil &&
			(req.GetResult() != nil || req.GetError() != nil) {
			w.show(l, req.GetStepId(), req.GetResult(), req.GetError())
		}
	case *pb.ReadOutcomesResponse:
		for _, s := range reply.GetSteps() {
			if o := s.GetOutcome(); o != nil {
				w.show(l, s.GetStepId(), o.GetResult(), o.GetError())
			}
		}
	case *pb.GetStepResponse:
		if s := reply.GetStep(); isFinal(s.GetState()) {
			w.show(l, s.GetStepId(), reply.GetResult(), reply.GetError())
		} else {
			w.showNone(l, s.GetStepId())
		}
	case *pb.ListStepsResponse:
		for step := range *part[outcomes](l.parts) {
			if !slices.ContainsFunc(reply.GetSteps(), func(s *pb.Step) bool { return s.GetStepId() == step && isFinal(s.GetState()) }) {
				w.showNone(l, step)
			}
		}
	}
	if req, ok := d.request.(*pb.GetStepRequest); ok && reason(d.err) == pb.Reason_REASON_NOT_FOUND {
		w.showNone(l, req.GetStepId())
	}
}

// noteWrites goes by the request. The events say only whether it took effect,
// which its caller may never hear.
func noteWrites(w *world, d *delivery) {
	l := d.life
	resumed := d.wrote(func(c *pb.Change) bool { return c.GetWorkflowResumed() != nil })
	switch req := d.request.(type) {
	case *pb.FinishStepRequest:
		if d.wrote(func(c *pb.Change) bool { return c.GetStepFinished() != nil }) {
			w.offer(l, req.GetStepId(), digest(req.GetResult(), req.GetError()))
			if req.GetError() != nil {
				w.rearm(l, req.GetStepId()+"/")
			}
		}
	case *pb.ResolveStepRequest:
		if d.wrote(func(c *pb.Change) bool { return c.GetStepResolved() != nil }) {
			w.offer(l, req.GetStepId(), digest(req.GetDone(), req.GetFail()))
			outcomeOf(l, req.GetStepId()).resolved = w.turn
			w.rearm(l, req.GetStepId()+"/")
		}
	case *pb.ResumeWorkflowRequest:
		if resumed && !req.GetKeepFailures() {
			w.rearm(l, append(req.GetStepIds(), "")[0])
		}
	case *pb.OpenWorkflowRequest:
		if resumed && req.GetResumeFailed() {
			w.rearm(l, "")
		}
	}
}

func auditOutcomes(w *world, l *life) {
	for _, step := range slices.Sorted(maps.Keys(table[outcomes](l.parts))) {
		if outcomeOf(l, step).stands() {
			w.deliver(message{request: &pb.GetStepRequest{WorkflowId: l.id, StepId: step}})
		}
	}
}
