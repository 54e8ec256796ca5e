package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	retried      = "a step is retried"
	nestedRuns   = "a nested step runs"
	mustWait     = "a step has to wait"
	foundDone    = "the destination says that it happened"
	foundNotDone = "the destination says that it did not happen"
)

func init() {
	register(feature{
		moves: []move{
			{"an agent begins a step", 80, beginStep},
			{"an agent returns to a step", 60, returnToStep},
			{"an agent finishes a step", 80, finishStep},
			{"an agent reads outcomes", 3, func(w *world, a *agent) bool {
				return a.call(w, &pb.ReadOutcomesRequest{Lease: a.lease}, nil)
			}},
		},
		expects: []string{retried, nestedRuns, mustWait, foundDone, foundNotDone},
	})
}

// A stepSpec is one call of Run in the code that every agent runs.
type stepSpec struct {
	id, parent          string
	guarded, reconciles bool
	gated, reviewed     bool
	timeout             *durationpb.Duration
	// bare is whether it has no input.
	bare bool
	// unreached are the recorded effects that the code has not come to, even after a wait if caughtUp.
	unreached []string
	caughtUp  bool
}

var program = []stepSpec{
	{id: "fetch"},
	{id: "pay", guarded: true},
	{id: "pay#2", guarded: true},
	{id: "text", guarded: true, reconciles: true, bare: true},
	{id: "mail", guarded: true, reconciles: true, timeout: durationpb.New(time.Second)},
	{id: "wire", guarded: true, reconciles: true, gated: true},
	{id: "post", gated: true, reviewed: true},
	{id: "ship", guarded: true, reviewed: true},
	{id: "plan"},
	{id: "plan/draft", parent: "plan", reviewed: true},
	{id: "plan/read", parent: "plan"},
	{id: "plan/read/parse", parent: "plan/read"},
	{id: "plan/book", parent: "plan", guarded: true, reconciles: true},
	{id: "plan/tip", parent: "plan", guarded: true},
}

// An attempt is a body that has run, and whose end is yet to be reported.
type attempt struct {
	stepSpec
	number   uint32
	input    []byte
	noEffect bool
	// permit is the sequence of the permit that it started under, if any.
	permit uint64
}

type attempts []attempt

func (open attempts) has(id string) bool {
	return slices.ContainsFunc(open, func(at attempt) bool { return at.id == id })
}

func beginStep(w *world, a *agent) bool { return beginSpec(w, a, pick(w, program...)) }

// returnToStep begins one that has been re-armed, or whose review was called off.
func returnToStep(w *world, a *agent) bool {
	for _, spec := range program {
		_, isHeld := table[held](a.life.parts)[spec.id]
		_, waiting := table[waits](a.life.parts)[spec.id]
		rearmed := outcomeOf(a.life, spec.id).failed && !spec.guarded && table[timeline](a.life.parts)[spec.id].ended == 0
		if (isHeld || rearmed) && !waiting && beginSpec(w, a, spec) {
			return true
		}
	}
	return false
}

func beginSpec(w *world, a *agent, spec stepSpec) bool {
	open := part[attempts](a.parts)
	if open.has(spec.id) || spec.parent != "" && !open.has(spec.parent) {
		return false
	}
	if outcomeOf(a.life, spec.id).stands() && w.chance(85) {
		return false // a replay is less likely to find something new
	}
	input := []byte{1}
	if w.fault(15) {
		input = []byte{2}
	} else if spec.bare {
		input = nil
	}
	return a.begin(w, attempt{stepSpec: spec, input: input}, 0)
}

func (a *agent) begin(w *world, at attempt, notDone uint32) bool {
	req := &pb.BeginStepRequest{
		Lease: a.lease, StepId: at.id, ParentStepId: at.parent, InputHash: at.input,
		Guarded: at.guarded, CanReconcile: at.reconciles, Timeout: at.timeout, NotDoneAttempt: notDone,
		UnreachedStepIds: at.unreached, CaughtUp: at.caughtUp,
	}
	if at.guarded {
		req.RequestId = w.unique()
	}
	if at.gated {
		req.Gate = w.terms(w.action())
	}
	return a.call(w, req, func(d *delivery) {
		reply, _ := d.reply.(*pb.BeginStepResponse)
		switch v := reply.GetVerdict().(type) {
		case *pb.BeginStepResponse_Execute:
			at.number, at.noEffect = v.Execute.GetAttempt(), w.chance(50)
			if at.guarded && !at.noEffect {
				w.affect(a.life, at.id)
			}
			if at.parent != "" {
				w.saw(nestedRuns)
			}
			open := part[attempts](a.parts)
			*open = append(*open, at)
		case *pb.BeginStepResponse_Uncertain:
			at.number = v.Uncertain.GetAttempt()
			if at.reconciles {
				a.reconcile(w, at)
			}
		case *pb.BeginStepResponse_Waiting:
			w.saw(mustWait)
		case *pb.BeginStepResponse_CatchUp:
			at.caughtUp = true
			a.begin(w, at, 0)
		}
	})
}

func (a *agent) reconcile(w *world, at attempt) {
	req := a.ending(at)
	switch {
	case w.chance(15):
		req.Outcome = &pb.FinishStepRequest_Uncertain{Uncertain: "the destination is away"}
	case effectsOf(a.life, at.id).count > 0:
		w.saw(foundDone)
		req.Outcome = &pb.FinishStepRequest_Result{Result: w.value()}
	default:
		w.saw(foundNotDone)
		a.begin(w, at, at.number)
		return
	}
	a.call(w, req, nil)
}

func (a *agent) ending(at attempt) *pb.FinishStepRequest {
	return &pb.FinishStepRequest{
		Lease: a.lease, StepId: at.id, Attempt: at.number, InputHash: at.input, ParentStepId: at.parent,
		PermitSequence: at.permit, WantsPermit: len(*part[attempts](a.parts)) == 0,
	}
}

func finishStep(w *world, a *agent) bool {
	open := part[attempts](a.parts)
	if len(*open) == 0 {
		return false
	}
	i := w.random.IntN(len(*open))
	at := (*open)[i]
	if slices.ContainsFunc(program, func(s stepSpec) bool { return s.parent == at.id }) && w.chance(75) {
		return false // a parent lingers, so that its nested steps are reached
	}
	*open = slices.Delete(*open, i, i+1)

	req := a.ending(at)
	switch n := w.random.IntN(100); {
	case at.reconciles && w.chance(30):
		req.Outcome = &pb.FinishStepRequest_Interrupted{Interrupted: true}
	case n < 25, at.reviewed && n >= 50:
		req.Outcome = &pb.FinishStepRequest_Result{Result: w.value()}
	case n < 30:
		blob := w.upload(a.life.id)
		if blob == nil {
			return true
		}
		req.Outcome = &pb.FinishStepRequest_Result{Result: blob}
	case n < 80:
		req.Outcome, req.NotDone = &pb.FinishStepRequest_Error{Error: w.failure()}, at.noEffect
		if w.chance(60) {
			req.Retry = &pb.RetryPolicy{MaxAttempts: 3, InitialDelay: durationpb.New(pick(w, 0, 200*time.Millisecond))}
		}
	case n < 90 && at.guarded:
		req.Outcome = &pb.FinishStepRequest_Uncertain{Uncertain: "it timed out"}
	default:
		req.Outcome, req.NotDone = &pb.FinishStepRequest_Interrupted{Interrupted: true}, at.noEffect && w.chance(50)
	}
	if at.reviewed && req.GetResult() != nil {
		req.Review = w.terms(nil)
	}
	return a.call(w, req, func(d *delivery) {
		reply, _ := d.reply.(*pb.FinishStepResponse)
		if reply.GetState() == pb.StepState_STEP_STATE_RETRYING {
			w.saw(retried)
		}
		a.usePermit(w, reply.GetPermit())
	})
}
