package simulation

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

const (
	cutOffByCode   = "the code's cut-off is recorded"
	cutOffByTimer  = "a timer cuts off a wait"
	timerLifted    = "a timer round a wait is lifted"
	outcomeWins    = "a recorded result beats a cut-off"
	unseenReturned = "an unseen signal goes back"
	cutOffRearmed  = "a step that was cut off is re-armed"
)

func init() {
	register(feature{
		moves: []move{
			{"an agent cuts off a step", 12, cutOffStep},
			{"an agent gives up a signal unseen", 8, func(w *world, a *agent) bool {
				return a.callAgain(w, slices.Sorted(maps.Keys(table[takings](a.life.parts))), func(req *pb.BeginStepRequest) {
					req.CutOff, req.Unseen = &pb.Error{Code: "canceled", Message: w.unique()}, true
				})
			}},
			{"an agent sets or lifts a timer round a wait", 15, func(w *world, a *agent) bool {
				return a.callAgain(w, waitingSteps(a.life), func(req *pb.BeginStepRequest) {
					req.CutOffIn = pick(w, nil, durationpb.New(50*time.Millisecond), durationpb.New(30*time.Second))
				})
			}},
		},
		witness: func(w *world, l *life, e txn.Event) {
			set, step := e.Change.GetCutOffSet(), e.Change.GetStepResolved().GetStepId()
			if set != nil && set.GetTime() == nil {
				w.saw(timerLifted)
			} else if set != nil && table[timers](l.parts)[set.GetStepId()] != nil {
				w.fail(onTime, "the timer round step %q began again", set.GetStepId())
			}
			if table[cutOffs](l.parts)[step] && e.Change.GetStepResolved().GetResolution() == pb.Resolution_RESOLUTION_RETRY {
				w.saw(cutOffRearmed)
				outcomeOf(l, step).rearmed = w.turn
				w.rearm(l, step+"/")
				delete(table[cutOffs](l.parts), step)
			}
		},
		judge: judgeCutOff,
		caughtUp: func(w *world, l *life) {
			for step := range table[waits](l.parts) {
				if due := table[timers](l.parts)[step]; due != nil && !due.AsTime().After(w.now) {
					w.fail(onTime, "step %q of workflow %q was to be cut off at %v", step, l.id, due.AsTime())
				}
			}
		},
		expects: []string{cutOffByCode, cutOffByTimer, timerLifted, outcomeWins, unseenReturned, cutOffRearmed},
	})
}

type (
	// calls holds the newest request for each step that was not refused.
	calls map[string]*pb.BeginStepRequest
	// timers holds when the workflow's own timer cuts each step off.
	timers map[string]*timestamppb.Timestamp
	// cutOffs holds the steps that have been cut off.
	cutOffs map[string]bool
)

// callAgain asks for one of some steps as the code last did, but for a change.
func (a *agent) callAgain(w *world, steps []string, change func(*pb.BeginStepRequest)) bool {
	known := table[calls](a.life.parts)
	steps = slices.DeleteFunc(steps, func(step string) bool { return known[step] == nil || part[attempts](a.parts).has(step) })
	if len(steps) == 0 {
		return false
	}
	req := proto.CloneOf(known[pick(w, steps...)])
	req.Lease, req.RequestId, req.NotDoneAttempt = a.lease, w.unique(), 0
	req.CutOff, req.Unseen, req.CutOffIn = nil, false, nil
	change(req)
	return a.call(w, req, nil)
}

func cutOffStep(w *world, a *agent) bool {
	steps := slices.Sorted(maps.Keys(table[calls](a.life.parts)))
	return a.callAgain(w, steps, func(req *pb.BeginStepRequest) {
		req.CutOff = &pb.Error{Code: pick(w, "timeout", "canceled"), Message: w.unique()}
	})
}

// trackTimers keeps a timer until its step has an outcome, or no longer waits to have one.
func trackTimers(l *life, e txn.Event) {
	c, all := e.Change, table[timers](l.parts)
	if set := c.GetCutOffSet(); set != nil {
		all[set.GetStepId()] = set.GetTime()
	}
	if c.GetStepFinished().GetRetryTime() == nil {
		delete(all, c.GetStepFinished().GetClaim().GetStepId())
	}
	if c.GetStepResolved().GetResolution() != pb.Resolution_RESOLUTION_BOUND {
		delete(all, cmp.Or(c.GetWaitWithdrawn().GetStepId(), c.GetStepResolved().GetStepId()))
	}
	if c.GetStepMatched().GetRedone() {
		delete(all, c.GetStepMatched().GetStepId())
	}
	for _, step := range c.GetStepsSetAside().GetStepIds() {
		delete(all, step)
	}
}

// witnessCutOff takes the place of every witness for a cut-off, which is no outcome of
// the kind that a step's own feature expects.
func witnessCutOff(w *world, l *life, e txn.Event) {
	finished := e.Change.GetStepFinished()
	step := finished.GetClaim().GetStepId()
	if effects := effectsOf(l, step); finished.GetNotDone() && effects.count > effects.repeats {
		w.fail(givenUp, "step %q has had its effect, and is cut off as if it had not", step)
	}
	if a := table[newest](l.parts)[step]; a != nil && a.state == pending {
		w.fail(consent, "step %q is cut off, and still asks for approval", step)
	}
	if _, took := table[takings](l.parts)[step]; took {
		w.fail(inOrder, "step %q is cut off, and keeps a signal", step)
	}
	if e.Actor == txn.SidecarActor {
		w.fires(e, timerOf(l, step))
		w.saw(cutOffByTimer)
	}
	delete(table[held](l.parts), step)
	table[cutOffs](l.parts)[step] = true
	w.offer(l, step, e.Payload.SHA256)
	w.rearm(l, step+"/")
}

// timerOf returns what the newest event about a step's timer says.
func timerOf(l *life, step string) *timestamppb.Timestamp {
	for _, c := range slices.Backward(l.changes) {
		if c.GetCutOffSet().GetStepId() == step {
			return c.GetCutOffSet().GetTime()
		}
	}
	return nil
}

func judgeCutOff(w *world, d *delivery) {
	req, ok := d.request.(*pb.BeginStepRequest)
	if !ok || d.err != nil {
		return
	}
	l, step, reply := d.life, req.GetStepId(), d.reply.(*pb.BeginStepResponse)
	if !req.GetInspect() { // An audit is asked for only while its checkpoint stands.
		table[calls](l.parts)[step] = req
	}
	for _, c := range d.changes {
		if due := c.GetCutOffSet().GetTime(); due != nil && !due.AsTime().Equal(w.now.Add(req.GetCutOffIn().AsDuration())) {
			w.fail(onTime, "step %q asked for a timer of %v, and got %v", step, req.GetCutOffIn(), due)
		}
	}
	if req.GetCutOff() == nil {
		return
	}

	withdrew := d.wrote(func(c *pb.Change) bool { return c.GetWaitWithdrawn().GetStepId() == step })
	_, keepsSignal := table[takings](l.parts)[step]
	switch outcome := reply.GetRecorded(); {
	case reply.GetExecute() != nil:
		w.fail(givenUp, "the body of step %q runs although it was cut off", step)
	case req.GetUnseen() && keepsSignal:
		w.fail(inOrder, "step %q keeps a signal that no code saw", step)
	case outcome.GetResult() != nil:
		w.saw(outcomeWins)
	case outcome.GetError().GetMessage() != req.GetCutOff().GetMessage():
	case req.GetUnseen() && withdrew:
		w.saw(unseenReturned)
	default:
		w.saw(cutOffByCode)
	}
}
