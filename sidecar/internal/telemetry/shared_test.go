package telemetry_test

import (
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func on(url string) func(*rig) { return func(r *rig) { r.url = url } }

func (r *rig) comesToHave(want map[string]float64) {
	r.Helper()
	poll.Until(r, "the gauges are right", func() bool {
		got := r.scrape()
		for series, value := range want {
			if is, ok := got[series]; !ok || is != value {
				return false
			}
		}
		return true
	})
}

func TestEachSidecarsGaugesDescribeTheWholeStoreWhileItIsInReach(t *testing.T) {
	t.Parallel()
	database := pgtest.Shared(t)
	url, link := database.NewURL(), database.Link(t)
	a, b := newRig(t, on(url)), newRig(t, on(link.Through(url)))
	b.complete(a.open("done"))
	a.parkUncertain("unsure")
	a.parkUncertain("settled")
	b.resolve("settled")
	a.begin(a.open("asking"), "ask", approval())
	want := map[string]float64{
		`workflows{state="completed"}`: 1, `workflows{state="parked"}`: 1, `workflows{state="pending"}`: 1, `workflows{state="waiting"}`: 1,
		`workflows{state="running"}`: 0, `parked_workflows{reason="uncertain"}`: 1, "uncertain_steps": 1, "pending_approvals": 1, "store_up": 1,
	}
	a.comesToHave(want)
	b.comesToHave(want)
	if page := a.page(); strings.Contains(page, "stepkeep_disk") {
		t.Errorf("a disk gauge is served:\n%s", page)
	}

	link.Set(pgtest.Cut)
	poll.Until(b, "the store is out of reach", func() bool { return strings.Contains(b.fetch(), "\nstepkeep_store_up 0\n") })
	if page := b.fetch(); strings.Contains(page, "\nstepkeep_uncertain_steps ") || strings.Contains(page, "\nstepkeep_pending_approvals ") {
		t.Errorf("old gauges are served:\n%s", page)
	}
	a.resolve("unsure")
	link.Set(pgtest.None)
	b.comesToHave(map[string]float64{"uncertain_steps": 0, "store_up": 1})
}

func TestOneTraceFollowsAWorkflowAcrossSidecars(t *testing.T) {
	t.Parallel()
	url := pgtest.Shared(t).NewURL()
	a := newRig(t, on(url))
	b := newRig(t, on(url), func(r *rig) { r.clock, r.config.OTLPEndpoint = a.clock, a.collector.URL })
	lease := a.open("order")
	a.run(lease, "plan")
	a.begin(lease, "charge", guarded())
	b.run(lease, "charge/quote")
	b.succeed(lease, "charge")
	b.begin(lease, "ask", approval())
	a.close(lease, &pb.CloseWorkflowRequest{})
	a.decide("order", pb.Decision_DECISION_APPROVE)
	lease = b.open("order")
	b.run(lease, "plan")
	a.run(lease, "ship")
	b.complete(lease)
	b.stop()
	a.hasTraces(`
workflow checkout completed
  execution released
    plan succeeded
    charge succeeded
      charge/quote succeeded
  ask approved
  execution released
    ship succeeded
`)
}
