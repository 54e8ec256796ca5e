package telemetry

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

const (
	maxPending = 16384
	maxBatch   = 512
	// batchDelay is how long a span may wait for others to share its request.
	batchDelay = 500 * time.Millisecond

	firstRetryDelay = 500 * time.Millisecond
	maxRetryDelay   = 30 * time.Second
	requestTimeout  = 10 * time.Second
	// batchTimeout bounds all the tries of one batch, and so the longest Retry-After that is heeded in full.
	batchTimeout = time.Hour
	flushTimeout = 2 * time.Second
)

// An Exporter sends spans to a collector as OTLP over HTTP.
//
// OpenTelemetry's batch processor queues the spans, and its exporter encodes them, retries and
// heeds Retry-After. Both work on the processor's goroutine, so no commit waits for a collector.
// The processor does not say how many spans it drops. The Exporter therefore counts the spans
// that are pending, and drops and counts a span itself before the processor's queue can fill.
type Exporter struct {
	log       *slog.Logger
	resource  *resource.Resource
	transport *collectorTransport
	otlp      sdktrace.SpanExporter
	processor sdktrace.SpanProcessor
	// abort ends the batch that is being sent, and fails every later one.
	abort context.CancelFunc

	pending atomic.Int64
	dropped atomic.Uint64
}

// NewExporter checks the endpoint and reads OpenTelemetry's variables. It starts nothing.
func NewExporter(endpoint string, log *slog.Logger) (*Exporter, error) {
	target, err := tracesURL(endpoint)
	if err != nil {
		return nil, err
	}
	headers, err := headersFromEnv()
	if err != nil {
		return nil, err
	}
	x := &Exporter{log: log}
	x.resource, err = resourceFromEnv()
	if err != nil {
		return nil, err
	}
	x.transport = newCollectorTransport(target, log, &x.dropped)

	// Each option is spelled out, so that an OTEL_* variable that is meant for the agent has no effect here.
	x.otlp, err = otlptracehttp.New(context.Background(),
		otlptracehttp.WithEndpointURL(target.String()),
		otlptracehttp.WithHeaders(headers),
		otlptracehttp.WithCompression(otlptracehttp.NoCompression),
		otlptracehttp.WithTLSClientConfig(nil),
		otlptracehttp.WithRetry(otlptracehttp.RetryConfig{Enabled: true, InitialInterval: firstRetryDelay, MaxInterval: maxRetryDelay}),
		otlptracehttp.WithHTTPClient(&http.Client{
			Transport: x.transport,
			Timeout:   requestTimeout,
			// A redirect would take the headers to a host that nobody named.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}),
	)
	if err != nil {
		return nil, err
	}
	return x, nil
}

func (x *Exporter) start() {
	ctx, abort := context.WithCancel(context.Background())
	x.abort = abort
	x.processor = sdktrace.NewBatchSpanProcessor(batchSender{x, ctx},
		sdktrace.WithMaxQueueSize(maxPending),
		sdktrace.WithMaxExportBatchSize(maxBatch),
		sdktrace.WithBatchTimeout(batchDelay),
		sdktrace.WithExportTimeout(0), // The batchSender sets its own.
	)
}

// add queues a span, or drops it if too many are pending. It never blocks.
func (x *Exporter) add(s *span) {
	pending := x.pending.Add(1)
	if pending > maxPending {
		x.pending.Add(-1)
		x.dropped.Add(1)
		return
	}
	s.Resource = x.resource
	s.InstrumentationScope = instrumentation.Scope{Name: "stepkeep"}
	x.processor.OnEnd(s.Snapshot())
}

// close sends the pending spans, for flushTimeout at most.
func (x *Exporter) close() {
	deadline := time.AfterFunc(flushTimeout, x.abort)
	_ = x.processor.Shutdown(context.Background()) // It fails only if its context ends.
	deadline.Stop()
	x.abort()
	x.transport.base.CloseIdleConnections()
	if n := x.dropped.Load(); n > 0 {
		x.log.Warn("some spans never reached the collector", "spans", n)
	}
}

// A batchSender passes batches from the processor to the OTLP exporter, and keeps the Exporter's counts.
type batchSender struct {
	*Exporter
	// ctx ends when the Exporter aborts. The processor's own context never ends.
	ctx context.Context
}

// ExportSpans implements [sdktrace.SpanExporter]. It returns no error, because the processor would
// print it through OpenTelemetry's global handler. The transport has logged the failure already.
func (b batchSender) ExportSpans(_ context.Context, batch []sdktrace.ReadOnlySpan) error {
	ctx, cancel := context.WithTimeout(b.ctx, batchTimeout)
	defer cancel()
	err := b.otlp.ExportSpans(ctx, batch)
	if err != nil {
		b.dropped.Add(uint64(len(batch)))
	}
	b.pending.Add(-int64(len(batch)))
	return nil
}

// Shutdown implements [sdktrace.SpanExporter].
func (b batchSender) Shutdown(ctx context.Context) error { return b.otlp.Shutdown(ctx) }
