package telemetry_test

import (
	"encoding/hex"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestWithTelemetryOffTheLogHasWhatNeedsAnOperatorAndNothingIsSent(t *testing.T) {
	r := newRig(t, func(r *rig) {
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.config.OTLPEndpoint)
		r.config.Metrics, r.config.OTLPEndpoint = "", ""
	})
	lease := r.open("fine")
	r.run(lease, "plan")
	must(r.agent.ReportProgress(t.Context(), &pb.ReportProgressRequest{Lease: lease, Progress: &pb.Progress{Note: marker}}))
	r.complete(lease)
	r.parkUncertain("a\" level=ERROR \u202e")
	lease = r.open("odd")
	r.close(lease, &pb.CloseWorkflowRequest{Outcome: &pb.CloseWorkflowRequest_Mismatch{Mismatch: &pb.Mismatch{Message: marker}}})
	r.stop()

	var got []string
	for _, m := range regexp.MustCompile(`(?m)^\S+ level=(?:INFO|WARN|ERROR) (.*)`).FindAllStringSubmatch(r.log.String(), -1) {
		got = append(got, regexp.MustCompile(`:\d+| store_id=[0-9a-f]{32}`).ReplaceAllString(m[1], ""))
	}
	const id = `workflow="a\" level=ERROR \u202e"`
	want := []string{
		`msg="the sidecar has started" address=127.0.0.1 store="the program's own" metrics="" traces=false`,
		`msg="an execution crashed" ` + id + ` step=charge cause=crashed`,
		`msg="a step is uncertain" ` + id + ` step=charge attempt=1`,
		`msg="a workflow parked" ` + id + ` step=charge reason=uncertain`,
		`msg="a workflow parked" workflow=odd reason=mismatch`,
		`msg="the sidecar has stopped"`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the log (-want +got):\n%s", diff)
	}
	if spans := r.collector.spans(); len(spans) > 0 {
		t.Errorf("sent %v", spans)
	}
}

func TestALateOutcomeIsCountedAndLoggedWithItsTrace(t *testing.T) {
	r := newRig(t)
	lease := r.open("order")
	r.begin(lease, "charge", guarded())
	r.pass(2 * ttl)
	r.open("order")
	if _, err := r.agent.FinishStep(t.Context(), &pb.FinishStepRequest{Lease: lease, StepId: "charge", Outcome: &pb.FinishStepRequest_Result{Result: secret}}); err == nil {
		t.Fatal("a replaced owner recorded a step")
	}
	r.hasMetrics(map[string]float64{"late_outcomes_total": 1, `crashes_total{cause="expired"}`: 1, `refusals_total{reason="lease_lost"}`: 1})
	r.stop()
	want := `reported an outcome" workflow=order step=charge attempt=1 trace_id=` + hex.EncodeToString(r.collector.spans()[0].GetTraceId())
	if !strings.Contains(r.log.String(), want) {
		t.Errorf("the log lacks %s:\n%s", want, r.log.String())
	}
}
