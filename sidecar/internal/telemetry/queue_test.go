package telemetry

import (
	"log/slog"
	"testing"

	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"
)

func TestAFullQueueDropsSpansInsteadOfWaiting(t *testing.T) {
	x, err := NewExporter("http://127.0.0.1:0", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for range maxQueued + 3 {
		x.add(&tracepb.Span{})
	}
	if n := x.dropped.Load(); n != 3 {
		t.Errorf("dropped %d spans, want 3", n)
	}
}
