package telemetry

import (
	"context"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

var (
	upGauge        = gauge("stepkeep_store_up", "1 if the sidecar can use its store, or else 0.")
	goneGauge      = gauge("stepkeep_webhook_gone", "1 if the webhook has answered 410 Gone, so that notifications wait for a restart.")
	workflowsGauge = gauge("stepkeep_workflows", "Workflows in the store.", "state")
	parkedGauge    = gauge("stepkeep_parked_workflows", "Workflows that need a person.", "reason")
	uncertainGauge = gauge("stepkeep_uncertain_steps", "Uncertain steps of workflows that have not ended.")
	approvalsGauge = gauge("stepkeep_pending_approvals", "Approvals that wait for a decision.")
	oldestGauge    = gauge("stepkeep_oldest_approval_age_seconds", "How long the oldest pending approval has waited, or 0.")
	usedGauge      = gauge("stepkeep_disk_used_bytes", "What the store takes on disk.")
	freeGauge      = gauge("stepkeep_disk_free_bytes", "Free space on the store's volume.")
	floorGauge     = gauge("stepkeep_disk_floor_bytes", "The free space below which no new work begins.")

	allGauges = []*prometheus.Desc{
		upGauge, goneGauge, workflowsGauge, parkedGauge, uncertainGauge, approvalsGauge, oldestGauge, usedGauge, freeGauge, floorGauge,
	}
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

// A volume is a store that is on a local disk.
type volume interface {
	Space() (used, free, floor uint64)
}

// gauges describe the store as a whole.
type gauges struct {
	census
	log    *slog.Logger
	store  journal.Store
	engine *engine.Engine
}

// Describe implements [prometheus.Collector].
func (*gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range allGauges {
		out <- d
	}
}

// Collect implements [prometheus.Collector]. It leaves out a gauge that it does not know.
func (g *gauges) Collect(out chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
	}
	if g.engine.WebhookGone() {
		set(goneGauge, 1)
	} else {
		set(goneGauge, 0)
	}
	if g.engine.Ready() != nil {
		set(upGauge, 0)
		return
	}
	set(upGauge, 1)
	if counts := g.counts(); counts != nil {
		states := map[pb.WorkflowState]int{}
		reasons := map[pb.ParkReason]int{}
		uncertain := 0
		for s, n := range counts {
			states[s.state] += n
			reasons[s.reason] += n
			uncertain += n * int(s.uncertain)
		}
		for _, state := range enumValues[pb.WorkflowState]() {
			set(workflowsGauge, float64(states[state]), word(state))
		}
		for _, reason := range enumValues[pb.ParkReason]() {
			set(parkedGauge, float64(reasons[reason]), word(reason))
		}
		set(uncertainGauge, float64(uncertain))
	}

	// A stalled disk holds this read up, and that is when the other metrics matter most.
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout/5)
	defer cancel()
	n, oldest, err := g.engine.PendingApprovals(ctx)
	if err == nil {
		set(approvalsGauge, float64(n))
		set(oldestGauge, oldest.Seconds())
	} else {
		g.log.Warn("cannot count the pending approvals", "error", err)
	}
	if v, ok := g.store.(volume); ok {
		used, free, floor := v.Space()
		set(usedGauge, float64(used))
		set(freeGauge, float64(free))
		set(floorGauge, float64(floor))
	}
}
