package telemetry

import (
	"crypto/sha256"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A span is a finished span, as plain data.
//
// Its IDs are hashes of what the journal holds. A sidecar that has just started therefore names the
// same trace and the same parents as the one before it, and no open span is kept in memory.
// OpenTelemetry's Tracer picks IDs itself, and a SpanStub is the SDK's only span whose IDs can be given.
type span = tracetest.SpanStub

func traceID(incarnation string) trace.TraceID { return trace.TraceID(digest("trace", incarnation)) }

// rootID returns the ID of a workflow's own span.
func rootID(incarnation string) trace.SpanID { return spanID("workflow", incarnation) }

func spanID(parts ...any) trace.SpanID { return trace.SpanID(digest(parts...)) }

// digest hashes the printed form of its parts. Pass a span's ID as a slice: a [trace.SpanID] prints
// differently, and a trace that spans an upgrade of the sidecar would then lose its parents.
func digest(parts ...any) []byte {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return sum[:]
}

func spanContext(incarnation string, id trace.SpanID) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID(incarnation), SpanID: id, TraceFlags: trace.FlagsSampled})
}

func text(key, value string) attribute.KeyValue { return attribute.String(key, value) }

func number(key string, value uint32) attribute.KeyValue { return attribute.Int64(key, int64(value)) }

// newSpan returns a span of tx's workflow. A root span has the zero parent.
func newSpan(tx *workflow.Tx, name string, id, parent trace.SpanID, start, end time.Time, attributes ...attribute.KeyValue) *span {
	if start.After(end) { // The clock has gone back.
		start = end
	}
	own := spanContext(tx.Incarnation(), id)
	return &span{
		Name:        name,
		SpanContext: own,
		Parent:      own.WithSpanID(parent),
		SpanKind:    trace.SpanKindInternal,
		StartTime:   start,
		EndTime:     end,
		Attributes:  append(attributes, text("stepkeep.workflow.id", tx.ID)),
	}
}

// withOutcome gives a span its outcome. An error code also gives it the status of an error.
func withOutcome(s *span, outcome, errorCode string) *span {
	s.Attributes = append(s.Attributes, text("stepkeep.outcome", outcome))
	if errorCode != "" {
		s.Attributes = append(s.Attributes, text("error.type", errorCode))
		s.Status = sdktrace.Status{Code: codes.Error}
	}
	return s
}

// errorCode returns the code of a payload that is an error, and "" for any other.
func errorCode(p txn.Payload) string {
	if p.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR {
		return ""
	}
	var failure pb.Error
	err := proto.Unmarshal(p.Bytes, &failure)
	if err != nil || failure.GetCode() == "" {
		return "_OTHER" // This is OpenTelemetry's word for an error of no known type.
	}
	return failure.GetCode()
}
