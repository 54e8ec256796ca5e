// Package telemetry turns the engine's decisions into log lines, Prometheus metrics
// and OpenTelemetry spans.
//
// Logs and spans get only IDs, names, versions and error codes from what agents and operators
// write. Metrics get none of it. The package imports the engine, which knows nothing of it.
package telemetry

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Config sets up a Telemetry. With a Logger and a Store alone, it only logs.
type Config struct {
	Logger *slog.Logger
	Store  journal.Store
	// Metrics, if set, is where they are served. The Telemetry closes it, as does a New that fails.
	Metrics net.Listener
	// Exporter, if set, takes the spans.
	Exporter *Exporter
}

// A Telemetry observes one engine.
type Telemetry struct {
	log      *slog.Logger
	metrics  *metrics
	exporter *Exporter
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// New must be called before anything writes to the store, since the gauges may be a
// count of what it holds now plus each decision from now on.
func New(ctx context.Context, cfg Config) (_ *Telemetry, err error) {
	t := &Telemetry{log: cfg.Logger, exporter: cfg.Exporter, stop: func() {}}
	if cfg.Metrics != nil {
		t.metrics, err = newMetrics(ctx, cfg)
		if err != nil {
			_ = cfg.Metrics.Close()
			return nil, err
		}
	}
	if t.exporter != nil {
		t.exporter.start()
	}
	return t, nil
}

// Observer returns what the engine is to be given.
func (t *Telemetry) Observer() engine.Observer {
	o := engine.Observer{Decided: t.decided, Counts: t.metrics != nil, Traces: t.exporter != nil}
	if o.Counts {
		o.Refused = t.metrics.refused
	}
	return o
}

// Start begins to serve metrics.
func (t *Telemetry) Start(e *engine.Engine) {
	var ctx context.Context
	ctx, t.stop = context.WithCancel(context.Background())
	if t.metrics != nil {
		t.metrics.gauges.engine = e
		t.running.Go(func() { t.metrics.gauges.run(ctx, e) })
		t.running.Go(t.metrics.serve)
	}
}

// Close sends the spans that are left, for two seconds at most. Call it after the
// engine is closed, and before the store is.
func (t *Telemetry) Close() {
	t.stop()
	if t.metrics != nil {
		t.metrics.close()
	}
	t.running.Wait()
	if t.metrics != nil {
		t.metrics.gauges.close()
	}
	if t.exporter != nil {
		t.exporter.close()
	}
}

func (t *Telemetry) decided(d engine.Decision) {
	if d.Tx == nil { // The log is no workflow.
		if t.metrics != nil {
			t.metrics.committed(d)
		}
		return
	}
	t.logEvents(d.Tx)
	if t.metrics != nil {
		t.metrics.count(d)
	}
	if t.exporter != nil && len(d.Tx.Events) > 0 {
		traceDecision(d, t.exporter.add)
	}
}

// copiesIntoFork reports whether a decision copies steps into a fork, where they did not run.
func copiesIntoFork(events []txn.Event) bool {
	for _, e := range events {
		if e.Change.GetForkCopied() != nil {
			return true
		}
	}
	return false
}

// word returns "crash_loop" for PARK_REASON_CRASH_LOOP, and so on.
func word(value protoreflect.Enum) string {
	values := value.Descriptor().Values()
	named := values.ByNumber(value.Number())
	if named == nil {
		return "unspecified"
	}
	prefix := strings.TrimSuffix(string(values.Get(0).Name()), "UNSPECIFIED")
	return strings.ToLower(strings.TrimPrefix(string(named.Name()), prefix))
}

// enumValues returns the values of an enum, except the unspecified one.
func enumValues[E interface {
	~int32
	protoreflect.Enum
}]() []E {
	var all []E
	values := E(0).Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		all = append(all, E(values.Get(i).Number()))
	}
	return all
}
