package telemetry_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestGaugesDescribeTheStoreBeforeAndAfterARestart(t *testing.T) {
	r := newRig(t)
	r.complete(r.open("done"))
	r.complete(r.open("deleted"))
	must(r.operator.DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: "deleted"}))
	r.parkUncertain("unsure")
	r.parkUncertain("given up")
	must(r.operator.CancelWorkflow(t.Context(), &pb.CancelWorkflowRequest{WorkflowId: "given up"}))
	for _, id := range []string{"old", "new"} {
		lease := r.open(id)
		r.begin(lease, "ask", approval())
		r.close(lease, &pb.CloseWorkflowRequest{})
		r.pass(time.Minute)
	}
	r.open("busy")
	want := map[string]float64{
		`workflows{state="completed"}`: 1, `workflows{state="canceled"}`: 1, `workflows{state="failed"}`: 0, `workflows{state="parked"}`: 1,
		`workflows{state="waiting"}`: 2, `workflows{state="running"}`: 1, `workflows{state="pending"}`: 0,
		`parked_workflows{reason="uncertain"}`: 1, `uncertain_steps`: 1, `pending_approvals`: 2,
	}
	hasAge := func(seconds int) {
		t.Helper()
		if age := r.scrape()["oldest_approval_age_seconds"]; int(age) != seconds {
			t.Errorf("the oldest approval is %v seconds old, want %d", age, seconds)
		}
	}
	r.hasMetrics(want)
	r.losePower()
	r.hasMetrics(want)
	hasAge(120)

	r.resolve("unsure")
	r.decide("old", pb.Decision_DECISION_APPROVE)
	r.hasMetrics(map[string]float64{
		`workflows{state="parked"}`: 0, `workflows{state="waiting"}`: 1, `workflows{state="pending"}`: 2,
		`parked_workflows{reason="uncertain"}`: 0, `uncertain_steps`: 0, `pending_approvals`: 1,
	})
	hasAge(60)
}

func TestGaugesCountWhatChangesDuringTheCensusOnce(t *testing.T) {
	const n = 40
	r := newRig(t)
	var leases []string
	for i := range n {
		leases = append(leases, r.open(fmt.Sprint("order-", i)))
	}
	r.restart()
	var agents sync.WaitGroup
	for _, lease := range leases {
		agents.Go(func() { r.complete(lease) })
	}
	agents.Wait()
	r.hasMetrics(map[string]float64{`workflows{state="running"}`: 0, `workflows{state="completed"}`: n})
}

func TestGaugesCountAnImportedWorkflow(t *testing.T) {
	from, to := newRig(t), newRig(t)
	from.parkUncertain("unsure")
	export := must(from.operator.ExportWorkflow(t.Context(), &pb.ExportWorkflowRequest{WorkflowId: "unsure"}))
	upload := must(to.operator.ImportWorkflow(t.Context()))
	for part, err := export.Recv(); err == nil; part, err = export.Recv() {
		if err := upload.Send(&pb.ImportWorkflowRequest{Records: part.GetRecords()}); err != nil {
			t.Fatal(err)
		}
	}
	must(upload.CloseAndRecv())
	to.hasMetrics(map[string]float64{`workflows{state="parked"}`: 1, "uncertain_steps": 1, `parks_total{reason="uncertain"}`: 0})
	to.hasTraces("")
}

func TestDiskGaugesShowTheVolumeAndTheFloor(t *testing.T) {
	r := newRig(t)
	r.complete(r.open("order"))
	if got := r.scrape(); got["disk_used_bytes"] == 0 || got["disk_free_bytes"] <= floor || got["disk_floor_bytes"] != floor {
		t.Errorf("used %v, free %v, floor %v", got["disk_used_bytes"], got["disk_free_bytes"], got["disk_floor_bytes"])
	}
}

func TestCountersAndHistogramsFollowEventsAndNotReplays(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.OTLPEndpoint = "" })
	lease := r.open("order")
	r.begin(lease, "slow", guarded())
	r.pass(3 * time.Second)
	r.succeed(lease, "slow")
	r.begin(lease, "slow", guarded())
	r.begin(lease, "flaky", nil)
	r.fail(lease, "flaky")
	if _, err := r.agent.OpenWorkflow(t.Context(), &pb.OpenWorkflowRequest{WorkflowId: "order"}); err == nil {
		t.Fatal("opened a workflow with another input")
	}
	r.complete(lease)
	r.parkUncertain("unsure")
	r.hasMetrics(map[string]float64{
		`step_duration_seconds_bucket{kind="guarded",outcome="succeeded",le="2.5"}`: 0,
		`step_duration_seconds_bucket{kind="guarded",outcome="succeeded",le="5"}`:   1,
		`step_duration_seconds_count{kind="guarded",outcome="succeeded"}`:           1,
		`step_duration_seconds_count{kind="plain",outcome="failed"}`:                1,
		`workflows_created_total`: 2, `workflows_ended_total{state="completed"}`: 1, `crashes_total{cause="crashed"}`: 1,
		`parks_total{reason="uncertain"}`: 1, `parks_total{reason="budget"}`: 0, `refusals_total{reason="conflict"}`: 1,
		`commit_duration_seconds_count`: 11,
	})
	if page := r.page(); strings.Contains(page, "unsure") || strings.Contains(page, "checkout") || strings.Contains(page, "declined") {
		t.Errorf("a metric holds an agent's text:\n%s", page)
	}
}

func TestTheManualHasEveryMetricAndNoOther(t *testing.T) {
	names := func(pattern, text string) (all []string) {
		for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			all = append(all, strings.Join(m[1:], " "))
		}
		slices.Sort(all)
		return all
	}
	page, manual := newRig(t).page(), string(must(os.ReadFile("../../../docs/operate/telemetry.md")))
	if diff := cmp.Diff(names(`# TYPE (stepkeep_\w+) (\w+)`, page), names("\\| `(stepkeep_\\w+)` \\| (\\w+)", manual)); diff != "" {
		t.Errorf("docs/operate/telemetry.md is out of step (-served +manual):\n%s", diff)
	}
	for _, name := range names(`(stepkeep_\w+)`, manual) {
		if !strings.Contains(page, name) {
			t.Errorf("docs/operate/telemetry.md names %s, which is not served", name)
		}
	}
}

func TestBadSettingsAreRefusedWithTheirCause(t *testing.T) {
	for _, c := range []struct {
		config        sidecar.Config
		headers, want string
	}{
		{config: sidecar.Config{Metrics: "0.0.0.0:0"}, want: "--metrics-public"},
		{config: sidecar.Config{Listen: "0.0.0.0:0", Metrics: "127.0.0.1:0", MetricsPublic: true}, want: "TLS and tokens"},
		{config: sidecar.Config{Metrics: "9464"}, want: `metrics: "9464" is not an address`},
		{config: sidecar.Config{OTLPEndpoint: "localhost:4318"}, want: "not an http or https URL"},
		{config: sidecar.Config{OTLPEndpoint: "http://127.0.0.1:0"}, headers: "a=b,Authorization: " + marker, want: "item 2 of $OTEL_EXPORTER_OTLP_HEADERS"},
		{config: sidecar.Config{OTLPEndpoint: "http://127.0.0.1:0"}, headers: "a=" + marker + "%0D%0Ab: c", want: "item 1 of"},
	} {
		t.Setenv("OTEL_EXPORTER_OTLP_HEADERS", c.headers)
		c.config.DataDir, c.config.Logger = t.TempDir(), slog.New(slog.DiscardHandler)
		if c.config.Listen == "" {
			c.config.Listen = "127.0.0.1:0"
		}
		s, err := sidecar.Start(c.config)
		if err == nil {
			_ = s.Close()
		}
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(got, marker) {
			t.Errorf("got %q, want %q and no secret", got, c.want)
		}
	}
}

func TestPublicMetricsNeedNoPublicSidecar(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Metrics, r.config.MetricsPublic = "0.0.0.0:0", true })
	r.hasMetrics(map[string]float64{"pending_approvals": 0})
}

func TestAGaugeSaysThatTheWebhookIsGone(t *testing.T) {
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) }))
	defer endpoint.Close()
	r := newRig(t, func(r *rig) {
		r.config.WebhookURL = endpoint.URL
		r.config.WebhookSecret = strings.Repeat("A", 32)
	})
	r.hasMetrics(map[string]float64{"webhook_gone": 0})
	r.complete(r.open("order"))
	poll.Until(r, "the gauge is set", func() bool { return r.scrape()["webhook_gone"] == 1 })
}
