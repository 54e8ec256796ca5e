package sidecar_test

import (
	"fmt"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// A replay reads the pages of recorded steps as an SDK does.
type replay struct {
	*rig
	lease         string
	next, through uint64
	pages         int
	steps         []*pb.RecordedStep
	effects       []string
}

func (r *rig) reopen(id string) *replay {
	r.Helper()
	opened := must(r, r.agent.OpenWorkflow, opening(id))
	return &replay{rig: r, lease: opened.GetLease(), through: opened.GetReplaySequence()}
}

func (p *replay) readPage() {
	p.Helper()
	page := must(p.rig, p.agent.ReadOutcomes, &pb.ReadOutcomesRequest{Lease: p.lease, FromSequence: p.next, ThroughSequence: p.through})
	p.steps = append(p.steps, page.GetSteps()...)
	p.effects = append(p.effects, page.GetEffectStepIds()...)
	p.next = page.GetNextSequence()
	p.pages++
}

// readAll reads the pages that are left, and returns the IDs on all of them.
func (p *replay) readAll() []string {
	p.Helper()
	for p.pages == 0 || p.next != 0 {
		p.readPage()
	}
	return each(p.steps, (*pb.RecordedStep).GetStepId)
}

func (r *rig) pay(lease, step string) {
	r.Helper()
	r.begin(guarded(lease, step))
	must(r, r.agent.FinishStep, success(lease, step, jsonValue("1")))
}

func (r *rig) endTurn(lease, loop string, turn uint64) {
	r.Helper()
	r.save(&pb.SaveCheckpointRequest{
		Lease:  lease,
		StepId: fmt.Sprint(loop, "/", turn),
		Name:   loop,
		Turn:   &pb.Turn{LoopId: loop, Number: turn},
	})
}

func TestThePagesListEachStepOnceWhileTheExecutionGoesOn(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(guarded(lease, "slow"))
	want := []string{}
	for i := range 3 * (256 << 10) / limit.PagedValue {
		want = append(want, fmt.Sprint("step-", i))
		r.record(lease, want[i], dataValue(noise(uint64(i), limit.PagedValue)))
	}
	must(r, r.agent.BeginStep, receiving(lease, "get", "go"))
	must(r, r.agent.FinishStep, success(lease, "slow", dataValue(noise(0, limit.PagedValue+1))))
	r.release(lease)

	p := r.reopen("w")
	p.readPage()
	must(r, r.agent.SignalWorkflow, signaling("go", "1"))
	r.pay(p.lease, "new")
	r.equal(p.readAll(), append(want, "get", "slow"))
	r.equal(p.effects, []string{"slow"})
	if p.pages < 3 {
		t.Errorf("they came in %d pages", p.pages)
	}
	first, get, slow := p.steps[0], p.steps[len(want)], p.steps[len(want)+1]
	r.equal(first.GetOutcome(), &pb.Outcome{
		Kind:     &pb.Outcome_Result{Result: dataValue(noise(0, limit.PagedValue))},
		Sequence: first.GetSequence(),
	})
	if get.GetSequence() != 0 || get.GetOutcome() != nil {
		t.Errorf("a step that had not ended at the open is listed as %v", get)
	}
	if slow.GetOutcome() != nil || slow.GetSequence() <= first.GetSequence() || slow.GetBeginSequence() >= first.GetSequence() {
		t.Errorf("a large result of a step that ran beside the others is listed as %v", slow)
	}

	// A caller that names no through_sequence gets outcomes alone, the newest included.
	released := &replay{rig: r, lease: p.lease}
	r.equal(released.readAll(), append(want, "get", "new"))
}

func TestThePagesSkipTheTurnsOfLoopsAndNotTheStepsBesideThem(t *testing.T) {
	const turns = 60
	r := newRig(t)
	lease := r.open("w")
	r.endTurn(lease, "days", 0)
	r.endTurn(lease, "weeks", 0)
	must(r, r.agent.BeginStep, receiving(lease, "stop", "stop"))
	for turn := uint64(1); turn <= turns; turn++ {
		r.pay(lease, fmt.Sprintf("days/%d/pay", turn))
		r.endTurn(lease, "days", turn)
		if turn%7 == 0 {
			r.pay(lease, fmt.Sprintf("weeks/%d/report", turn/7))
		}
		if turn%7 == 0 && turn < 50 {
			r.endTurn(lease, "weeks", turn/7)
		}
		if turn == turns/2 {
			r.pay(lease, "beside")
		}
	}
	r.pay(lease, "days/61/pay")
	r.release(lease)

	p := r.reopen("w")
	before := r.store.reads.Load()
	r.equal(p.readAll(), []string{"days", "weeks", "stop", "beside", "weeks/8/report", "days/61/pay"})
	r.equal(p.effects, []string{"days", "weeks", "beside", "weeks/8/report", "days/61/pay"})
	if reads := r.store.reads.Load() - before; reads > turns {
		t.Errorf("it took %d reads", reads)
	}
}

func hinted(v *pb.Value, hints string) *pb.Value {
	v.Hints = []byte(hints)
	return v
}

func TestHintsComeBackWithEveryValue(t *testing.T) {
	r := newRig(t)
	open := opening("w")
	open.Input = hinted(jsonValue("0"), "input")
	lease := must(r, r.agent.OpenWorkflow, open).GetLease()
	r.record(lease, "small", hinted(jsonValue("1"), "small"))
	r.record(lease, "blob", hinted(blobValue(r.upload("w", noise(1, limit.Inline+1))), long(limit.Hints)))

	sent := signaling("go", "2")
	sent.Value.Hints = []byte("signal")
	must(r, r.agent.SignalWorkflow, sent)
	r.equal(r.replay(receiving(lease, "get", "go")), sent.GetValue())

	start := startingChild(lease, "start", "kid")
	start.GetStartChild().Input = hinted(jsonValue("3"), "child's input")
	poll.Until(r, "the child has started", func() bool { return r.replay(start) != nil })
	r.equal(must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: "kid"}).GetInput(), start.GetStartChild().GetInput())
	child := &pb.OpenWorkflowRequest{WorkflowId: "kid", Name: start.GetStartChild().GetName(), Input: jsonValue("3")}
	result := hinted(jsonValue("4"), "child's result")
	must(r, r.agent.CloseWorkflow, completion(must(r, r.agent.OpenWorkflow, child).GetLease(), result))
	r.equal(must(r, r.agent.OpenWorkflow, child).GetResult(), result)
	await := &pb.BeginStepRequest{
		Lease:  lease,
		StepId: "await",
		Wait:   &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: "kid"}},
	}
	poll.Until(r, "the child has reported", func() bool { return r.replay(await) != nil })

	state := hinted(jsonValue("5"), "state")
	r.save(&pb.SaveCheckpointRequest{Lease: lease, StepId: "c", Name: "c", State: state})
	r.release(lease)

	wantHints := func(r *rig, id string) {
		r.Helper()
		r.equal(must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id}).GetInput(), open.GetInput())
		r.equal(must(r, r.agent.LoadCheckpoint, loading(id)).GetState(), state)
		for step, want := range map[string]string{"small": "small", "blob": long(limit.Hints), "get": "signal", "await": "child's result"} {
			r.equal(string(r.step(id, step).GetResult().GetHints()), want)
		}
		r.wantWhole()
	}
	r.restart()
	wantHints(r, "w")
	must(r, r.operator.ForkWorkflow, &pb.ForkWorkflowRequest{WorkflowId: "w", Checkpoint: "c", ForkId: "copy"})
	wantHints(r, "copy")
	elsewhere := newRig(t)
	elsewhere.ok(elsewhere.tryImport(r.export("w")))
	wantHints(elsewhere, "w")

	p := &replay{rig: r, lease: must(r, r.agent.OpenWorkflow, open).GetLease()}
	p.readPage()
	r.equal(p.steps[0].GetOutcome().GetResult(), hinted(jsonValue("1"), "small"))
	r.equal(string(r.replay(plain(p.lease, "blob")).GetHints()), long(limit.Hints))
	for _, e := range r.history("w", 0) {
		if len(e.GetChange().GetValueHints()) > 0 {
			t.Errorf("event %d is listed with its hints", e.GetSequence())
		}
	}
}

func TestAResultKeepsItsHintsThroughAReviewAndARewind(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.save(marking(lease, "start"))
	pay := guarded(lease, "pay")
	pay.InputHash = []byte("order")
	r.begin(pay)
	result := hinted(jsonValue("1"), "receipt")
	finish := success(lease, "pay", result)
	finish.Review = &pb.ApprovalTerms{}
	must(r, r.agent.FinishStep, finish)
	must(r, r.operator.DecideApproval, deciding(r.approvalOf("w", "pay"), pb.Decision_DECISION_APPROVE))
	r.equal(r.replay(pay), result)

	must(r, r.agent.Rewind, &pb.RewindRequest{
		Lease: lease,
		Terms: &pb.RewindTerms{Checkpoint: "start", Effects: &pb.EffectChoices{Keep: []string{"pay"}}},
	})
	pay.Lease = r.open("w")
	r.equal(r.replay(pay), result)
}
