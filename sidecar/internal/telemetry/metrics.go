package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	maxScrapes    = 4
	scrapeTimeout = 10 * time.Second
)

// metrics has a registry of its own, so that a program that embeds sidecars keeps its default one.
type metrics struct {
	log      *slog.Logger
	listener net.Listener
	server   *http.Server
	gauges   *gauges

	commits                         prometheus.Histogram
	steps                           map[stepSeries]prometheus.Observer
	ended, crashes, parks, refusals *prometheus.CounterVec
	created, reattached, late       prometheus.Counter
}

type stepSeries struct {
	kind   pb.StepKind
	failed bool
}

func newMetrics(ctx context.Context, cfg Config) (*metrics, error) {
	census, err := newCensus(ctx, cfg)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	counter := func(name, help string) prometheus.Counter {
		return add.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	// Each series exists from the start, or PromQL's rate would miss its first increase.
	counters := func(name, help, label string, values []string) *prometheus.CounterVec {
		vec := add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
		for _, value := range values {
			vec.WithLabelValues(value)
		}
		return vec
	}
	m := &metrics{
		log:      cfg.Logger,
		listener: cfg.Metrics,
		gauges:   &gauges{census: census, log: cfg.Logger, store: cfg.Store},
		steps:    map[stepSeries]prometheus.Observer{},
		commits: add.NewHistogram(prometheus.HistogramOpts{
			Name: "stepkeep_commit_duration_seconds", Help: "How long the store took to make a decision durable.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, 1, 5},
		}),
		created: counter("stepkeep_workflows_created_total", "Workflows created."),
		ended: counters("stepkeep_workflows_ended_total", "Workflows that ended.", "state",
			[]string{"completed", "failed", "canceled"}),
		crashes: counters("stepkeep_crashes_total", "Executions that died or lost their lease while at work.", "cause",
			[]string{"crashed", "disconnected", "expired"}),
		reattached: counter("stepkeep_reattachments_total", "Executions that came back to a lease that had lapsed."),
		late:       counter("stepkeep_late_outcomes_total", "Outcomes of guarded steps that a replaced owner reported."),
		parks:      counters("stepkeep_parks_total", "Times that a workflow parked.", "reason", words(enumValues[pb.ParkReason]())),
		refusals: counters("stepkeep_refusals_total", "Commands that the rules or the store refused.",
			"reason", words(enumValues[pb.Reason]())),
	}
	steps := add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "stepkeep_step_duration_seconds", Help: "How long an attempt's body took to reach an outcome.",
		Buckets: []float64{.001, .005, .025, .1, .25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600},
	}, []string{"kind", "outcome"})
	for _, kind := range []pb.StepKind{pb.StepKind_STEP_KIND_PLAIN, pb.StepKind_STEP_KIND_GUARDED} {
		m.steps[stepSeries{kind, false}] = steps.WithLabelValues(word(kind), "succeeded")
		m.steps[stepSeries{kind, true}] = steps.WithLabelValues(word(kind), "failed")
	}
	registry.MustRegister(m.gauges, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if x := cfg.Exporter; x != nil {
		opts := prometheus.CounterOpts{
			Name: "stepkeep_spans_dropped_total",
			Help: "Spans that the collector did not take in time, or refused.",
		}
		add.NewCounterFunc(opts, func() float64 { return float64(x.dropped.Load()) })
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	m.server = &http.Server{
		Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelDebug),
	}
	return m, nil
}

func words[E protoreflect.Enum](values []E) (all []string) {
	for _, value := range values {
		all = append(all, word(value))
	}
	return all
}

func (m *metrics) serve() {
	if err := m.server.Serve(m.listener); !errors.Is(err, http.ErrServerClosed) {
		m.log.Error("the sidecar has stopped serving metrics", "error", err)
	}
}

func (m *metrics) close() {
	_ = m.server.Close()
	_ = m.listener.Close() // The server closes the listener only if it has begun to serve.
}

func (m *metrics) refused(err error) {
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		m.refusals.WithLabelValues(word(r.Reason)).Inc()
	}
}

func (m *metrics) committed(d engine.Decision) {
	if d.Commit > 0 {
		m.commits.Observe(d.Commit.Seconds())
	}
}

func (m *metrics) count(d engine.Decision) {
	m.committed(d)
	m.gauges.move(d.Before, d.Tx.Summary())
	copied := copiesIntoFork(d.Tx.Events)
	for i, e := range d.Tx.Events {
		switch kind := e.Change.GetKind().(type) {
		case *pb.Change_StepFinished:
			finished := kind.StepFinished
			endsBody := !finished.GetReconciled() && !finished.GetRace() && !followsApproval(d.Tx, i)
			if endsBody && !copied {
				m.observeStep(e, finished.GetClaim())
			}
		case *pb.Change_WorkflowCreated:
			m.created.Inc()
		case *pb.Change_WorkflowEnded:
			m.ended.WithLabelValues(word(kind.WorkflowEnded.GetState())).Inc()
		case *pb.Change_ExecutionClosed:
			if kind.ExecutionClosed.GetCrash() {
				m.crashes.WithLabelValues(word(kind.ExecutionClosed.GetCause())).Inc()
			}
		case *pb.Change_ExecutionReattached:
			m.reattached.Inc()
		case *pb.Change_LateOutcome:
			m.late.Inc()
		case *pb.Change_WorkflowParked:
			m.parks.WithLabelValues(word(kind.WorkflowParked.GetReason())).Inc()
		}
	}
}

func (m *metrics) observeStep(e txn.Event, claim *pb.Claim) {
	failed := e.Payload.Kind == pb.PayloadKind_PAYLOAD_KIND_ERROR
	series := m.steps[stepSeries{claim.GetKind(), failed}]
	if series == nil { // Only plain and guarded steps are timed.
		return
	}
	took := e.Time.Sub(time.Unix(0, claim.GetBeginUnixNanos()))
	series.Observe(max(0, took.Seconds()))
}

// followsApproval reports whether event i only carries out a decision on an approval, which is the event before it.
func followsApproval(tx *workflow.Tx, i int) bool {
	return i > 0 && tx.Events[i-1].Change.GetApprovalSettled() != nil
}
