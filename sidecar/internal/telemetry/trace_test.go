package telemetry_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func attribute(span *tracepb.Span, key string) string {
	for _, a := range span.GetAttributes() {
		if a.GetKey() == key {
			return a.GetValue().GetStringValue()
		}
	}
	return ""
}

// hasTraces stops the sidecar, and compares all its spans with an outline of them.
func (r *rig) hasTraces(want string) {
	r.Helper()
	r.stop()
	spans := r.collector.spans()
	slices.SortStableFunc(spans, func(a, b *tracepb.Span) int { return cmp.Compare(a.GetStartTimeUnixNano(), b.GetStartTimeUnixNano()) })
	var outline strings.Builder
	seen := map[string]bool{}
	var draw func(parent *tracepb.Span, indent string)
	draw = func(parent *tracepb.Span, indent string) {
		for _, span := range spans {
			if !bytes.Equal(span.GetParentSpanId(), parent.GetSpanId()) || parent != nil && !bytes.Equal(span.GetTraceId(), parent.GetTraceId()) {
				continue
			}
			if len(span.GetTraceId()) != 16 || len(span.GetSpanId()) != 8 || seen[string(span.GetSpanId())] {
				r.Fatalf("the IDs of %v are malformed or used twice", span)
			}
			if span.GetStartTimeUnixNano() < max(parent.GetStartTimeUnixNano(), uint64(epoch.UnixNano())) {
				r.Errorf("%v starts before its parent", span)
			}
			if failed := span.GetStatus().GetCode() == tracepb.Status_STATUS_CODE_ERROR; failed != (attribute(span, "error.type") != "") {
				r.Errorf("the status of %v is at odds with its error", span)
			}
			seen[string(span.GetSpanId())] = true
			line := []string{span.GetName(), attribute(span, "stepkeep.outcome"), attribute(span, "error.type")}
			for _, e := range span.GetEvents() {
				line = append(line, "event:"+e.GetName())
			}
			fmt.Fprintln(&outline, indent+strings.Join(strings.Fields(strings.Join(line, " ")), " "))
			draw(span, indent+"  ")
		}
	}
	draw(nil, "")
	if got := outline.String(); got != strings.TrimPrefix(want, "\n") || len(seen) != len(spans) {
		r.Errorf("%d spans have no parent, and the rest are:\n%s\nwant:%s", len(spans)-len(seen), got, want)
	}
}

func TestOneTraceFollowsAWorkflowAcrossCrashesAndRepeatsNoReplayedStep(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "plan", nil)
	r.run(lease, "plan/search")
	r.succeed(lease, "plan")
	r.begin(lease, "charge", guarded())
	r.losePower()
	r.pass(2 * ttl)

	lease = r.open("order")
	r.run(lease, "plan")
	r.begin(lease, "charge", guarded())
	r.close(lease, &pb.CloseWorkflowRequest{})
	r.resolve("order")
	r.restart()

	lease = r.open("order")
	r.run(lease, "plan")
	r.begin(lease, "charge", guarded())
	r.run(lease, "ship")
	r.complete(lease)
	r.open("order")
	r.hasTraces(`
workflow checkout completed
  execution expired crash
    plan succeeded
      plan/search succeeded
    charge uncertain uncertain
  execution released
  parked event:parked
  resolved event:resolved
  execution released
    ship succeeded
`)
}

func TestACutOffHasASpanApartFromTheAttemptThatItEnded(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "quote", nil)
	must(r.agent.FinishStep(r.Context(), &pb.FinishStepRequest{Lease: lease, StepId: "quote", Outcome: &pb.FinishStepRequest_Interrupted{Interrupted: true}}))
	r.begin(lease, "quote", &pb.BeginStepRequest{CutOff: &pb.Error{Code: "timeout"}})
	r.complete(lease)
	r.hasTraces(`
workflow checkout completed
  execution released
    quote interrupted
    quote failed timeout
`)
}

func TestNestedStepsAreUnderTheAttemptThatRanThem(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "outer", nil)
	r.run(lease, "outer/first")
	r.fail(lease, "outer")
	r.begin(lease, "outer", nil)
	r.run(lease, "outer/first")
	r.run(lease, "outer/second")
	r.begin(lease, "outer/third", nil)
	r.crash(lease)

	lease = r.open("order")
	r.begin(lease, "outer", nil)
	r.restart() // which journals the claim
	r.run(lease, "outer/third")
	r.succeed(lease, "outer")
	r.complete(lease)
	r.hasTraces(`
workflow checkout completed
  execution crashed crash
    outer failed declined
      outer/first succeeded
    outer interrupted
      outer/second succeeded
      outer/third interrupted crash
  execution released
    outer succeeded
      outer/third succeeded
`)
}

func TestAnOwnerThatComesBackGetsNewSpans(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "charge", guarded())
	r.pass(2 * ttl)
	if _, err := r.agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{WorkflowId: "order", Offered: true}); err == nil {
		t.Fatal("took a workflow of another name") // the call is only to have the expiry noticed
	}
	r.run(lease, "charge/sign")
	r.restart()
	r.succeed(lease, "charge")
	r.complete(lease)
	r.hasTraces(`
workflow checkout completed
  execution expired crash
    charge uncertain uncertain
  execution released
    charge succeeded
      charge/sign succeeded
`)
}

func TestAReconciledStepHasASpanOfItsOwn(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "charge", guarded())
	for _, why := range []string{marker, marker + " again"} {
		must(r.agent.FinishStep(t.Context(), &pb.FinishStepRequest{Lease: lease, StepId: "charge", Outcome: &pb.FinishStepRequest_Uncertain{Uncertain: why}}))
	}
	r.succeed(lease, "charge")
	r.complete(lease)
	r.hasTraces(`
workflow checkout completed
  execution released
    charge uncertain uncertain
    charge reconciled
  parked event:parked
`)
}

func TestWaitsAndApprovalsHaveSpans(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "ask", approval())
	r.decide("order", pb.Decision_DECISION_DENY)

	gated := func() *pb.BeginStepRequest { return &pb.BeginStepRequest{Gate: &pb.ApprovalTerms{Action: secret}} }
	r.begin(lease, "gated", gated())
	r.decide("order", pb.Decision_DECISION_APPROVE)
	r.begin(lease, "gated", gated())
	r.succeed(lease, "gated")

	r.begin(lease, "draft", nil)
	must(r.agent.FinishStep(t.Context(), &pb.FinishStepRequest{
		Lease: lease, StepId: "draft", Outcome: &pb.FinishStepRequest_Result{Result: secret}, Review: &pb.ApprovalTerms{},
	}))
	r.decide("order", pb.Decision_DECISION_APPROVE)

	r.begin(lease, "nap", &pb.BeginStepRequest{Wait: &pb.BeginStepRequest_Sleep{Sleep: durationpb.New(24 * time.Hour)}})
	r.close(lease, &pb.CloseWorkflowRequest{})
	r.pass(25 * time.Hour)
	lease = r.open("order")
	r.begin(lease, "late", approval())
	r.complete(lease)
	r.hasTraces(`
workflow checkout completed
  execution released
    ask denied denied
    gated approved
    gated succeeded
    draft held
    draft approved
  nap succeeded
  execution released
    late withdrawn
`)
}

func TestAResumedWorkflowKeepsItsTraceAndAReusedIDDoesNot(t *testing.T) {
	r := newRig(t)
	r.close(r.open("order"), &pb.CloseWorkflowRequest{Outcome: &pb.CloseWorkflowRequest_Error{Error: &pb.Error{Message: marker}}})
	must(r.operator.ResumeWorkflow(t.Context(), &pb.ResumeWorkflowRequest{WorkflowId: "order"}))
	r.restart()
	r.complete(r.open("order"))
	must(r.operator.DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: "order"}))
	r.complete(r.open("order"))
	r.hasTraces(`
workflow checkout failed _OTHER
  execution released
  resumed event:resumed
  workflow checkout completed
  execution released
workflow checkout completed
  execution released
`)
}

func TestARewindIsAnEventAndAForkRepeatsNoStep(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.run(lease, "plan")
	must(r.agent.SaveCheckpoint(t.Context(), &pb.SaveCheckpointRequest{
		Lease: lease, StepId: "planned", Name: "planned", State: secret, Evidence: map[string]string{marker: secret.GetJson()},
	}))
	r.run(lease, "draft")
	r.close(lease, &pb.CloseWorkflowRequest{})
	must(r.operator.RewindWorkflow(t.Context(), &pb.RewindWorkflowRequest{WorkflowId: "order", Terms: &pb.RewindTerms{Checkpoint: "planned", Note: marker}}))
	lease = r.open("order")
	r.run(lease, "plan")
	r.run(lease, "draft")
	r.complete(lease)

	must(r.operator.ForkWorkflow(t.Context(), &pb.ForkWorkflowRequest{WorkflowId: "order", Checkpoint: "planned", ForkId: "copy"}))
	lease = r.open("copy")
	r.run(lease, "plan")
	r.complete(lease)
	r.hasMetrics(map[string]float64{`step_duration_seconds_count{kind="plain",outcome="succeeded"}`: 3, `workflows{state="completed"}`: 2})
	r.hasTraces(`
workflow checkout completed
  execution released
    plan succeeded
    draft succeeded
  checkpoint event:checkpoint
  rewound event:rewound
  execution released
    draft succeeded
workflow checkout completed
  execution released
`)
	spans := r.collector.spans()
	if links := spans[len(spans)-1].GetLinks(); len(links) != 1 || !bytes.Equal(links[0].GetTraceId(), spans[0].GetTraceId()) {
		t.Errorf("the fork links to %v, not to its original", links)
	}
}
