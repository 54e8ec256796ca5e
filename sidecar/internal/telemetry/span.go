package telemetry

import (
	"crypto/sha256"
	"fmt"
	"time"

	commonpb "go.opentelemetry.io/proto/slim/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// IDs are hashes of what the journal holds. So a sidecar that has just started names
// the same trace and the same parents as the one before it, and no open span is kept in memory.

func traceID(incarnation string) []byte { return digest(16, "trace", incarnation) }

func rootID(incarnation string) []byte { return digest(8, "workflow", incarnation) }

func digest(size int, parts ...any) []byte {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return sum[:size]
}

type attribute = *commonpb.KeyValue

func text(key, value string) attribute {
	return &commonpb.KeyValue{Key: key, Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: value}}}
}

func number(key string, value uint32) attribute {
	return &commonpb.KeyValue{Key: key, Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: int64(value)}}}
}

func newSpan(tx *workflow.Tx, name string, id, parent []byte, start, end time.Time, attributes ...attribute) *tracepb.Span {
	if start.After(end) { // the clock has gone back
		start = end
	}
	return &tracepb.Span{
		TraceId: traceID(tx.Incarnation()), SpanId: id, ParentSpanId: parent, Name: name, Kind: tracepb.Span_SPAN_KIND_INTERNAL,
		StartTimeUnixNano: uint64(start.UnixNano()), EndTimeUnixNano: uint64(end.UnixNano()),
		Attributes: append(attributes, text("stepkeep.workflow.id", tx.ID)),
	}
}

// conclude gives a span its outcome and, with a code, the status of an error.
func conclude(span *tracepb.Span, outcome, errorCode string) *tracepb.Span {
	span.Attributes = append(span.Attributes, text("stepkeep.outcome", outcome))
	if errorCode != "" {
		span.Attributes = append(span.Attributes, text("error.type", errorCode))
		span.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR}
	}
	return span
}

// errorCode returns the code of a payload that is an error, and "" for any other.
func errorCode(p txn.Payload) string {
	if p.Kind != pb.PayloadKind_PAYLOAD_KIND_ERROR {
		return ""
	}
	var failure pb.Error
	if proto.Unmarshal(p.Bytes, &failure) != nil || failure.GetCode() == "" {
		return "_OTHER" // OpenTelemetry's word for an error of no known type
	}
	return failure.GetCode()
}
