package telemetry

import (
	"cmp"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A tracer makes the spans that one decision ends. Each span comes from an event.
// A replayed step adds no event, so no span is made twice.
type tracer struct {
	engine.Decision
	send func(*span)
	root trace.SpanID
	// event is the event that is being traced.
	event txn.Event
	// segment is that of the newest execution, as of that event.
	segment segment
}

// A segment is a period in which an execution holds its lease without a break, and has one span.
// That span is sent when the lease lapses, so an execution that reattaches begins another segment.
type segment struct {
	opened *pb.ExecutionOpened
	// after is the event that closed the same execution's previous segment, or 0.
	after uint64
	start time.Time
	// closed is the event that closed this segment, or 0.
	closed    uint64
	closeTime time.Time
}

// next returns the segment that begins when the execution reattaches.
func (s segment) next() segment {
	return segment{opened: s.opened, after: s.closed, start: cmp.Or(s.closeTime, s.start)}
}

// segmentBefore returns the newest segment as it was before a decision.
func segmentBefore(d engine.Decision) segment {
	execution := d.Record.GetExecution()
	s := segment{opened: execution.GetOpened(), start: time.Unix(0, execution.GetOpenTime())}
	s.closed = execution.GetCloseSequence()
	if s.closed == 0 {
		return s
	}
	closing, _ := d.History.Event(s.closed) // If the read fails, the next span is only too long.
	s.closeTime = closing.Time
	if execution.GetClosed() == nil {
		return s.next()
	}
	return s
}

func traceDecision(d engine.Decision, send func(*span)) {
	if copiesIntoFork(d.Tx.Events) {
		return
	}
	t := &tracer{Decision: d, send: send, root: rootID(d.Tx.Incarnation()), segment: segmentBefore(d)}
	for i, e := range d.Tx.Events {
		t.event = e
		t.traceEvent(followsApproval(d.Tx, i))
	}
}

// traceEvent sends the span that t.event ends, if any. A step that an approval ends has only the approval's span.
func (t *tracer) traceEvent(byApproval bool) {
	e := t.event
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_ExecutionOpened:
		t.segment = segment{opened: kind.ExecutionOpened, start: e.Time}
	case *pb.Change_ExecutionReattached:
		t.segment = t.segment.next()
	case *pb.Change_ExecutionClosed:
		t.executionClosed(kind.ExecutionClosed)
	case *pb.Change_WorkflowEnded:
		t.workflowEnded(kind.WorkflowEnded)
	case *pb.Change_StepFinished:
		if !byApproval {
			t.stepFinished(kind.StepFinished)
		}
	case *pb.Change_StepInterrupted:
		t.stepInterrupted(kind.StepInterrupted)
	case *pb.Change_StepWaiting:
		t.stepWaiting(kind.StepWaiting)
	case *pb.Change_ApprovalSettled:
		t.approvalSettled(kind.ApprovalSettled)
	case *pb.Change_WaitWithdrawn:
		if !byApproval {
			t.waitWithdrawn(kind.WaitWithdrawn)
		}
	case *pb.Change_CheckpointSaved:
		t.sendEvent("checkpoint", number("stepkeep.checkpoint", kind.CheckpointSaved.GetCheckpoint()))
	case *pb.Change_Rewound:
		t.sendEvent("rewound",
			number("stepkeep.checkpoint", kind.Rewound.GetCheckpoint()),
			number("stepkeep.generation", kind.Rewound.GetGeneration()))
	case *pb.Change_WorkflowParked:
		t.sendEvent("parked",
			text("stepkeep.park.reason", word(kind.WorkflowParked.GetReason())),
			text("stepkeep.step.id", kind.WorkflowParked.GetStepId()))
	case *pb.Change_WorkflowResumed:
		t.sendEvent("resumed")
	case *pb.Change_StepResolved:
		t.sendEvent("resolved",
			text("stepkeep.resolution", word(kind.StepResolved.GetResolution())),
			text("stepkeep.step.id", kind.StepResolved.GetStepId()))
	}
}

func (t *tracer) executionID() trace.SpanID {
	return spanID("execution", t.root[:], t.segment.opened.GetExecution(), t.segment.after)
}

func (t *tracer) attemptID(step string, attempt uint32) trace.SpanID {
	execution := t.executionID()
	return spanID("attempt", execution[:], attempt, step)
}

// eventID returns the ID of a span that has no children.
func (t *tracer) eventID() trace.SpanID { return spanID("event", t.root[:], t.event.Sequence) }

// sendEvent sends a span event, on a span of no length. The workflow's own span cannot carry
// the event: that span is sent when the workflow ends, and a parked workflow may never end.
func (t *tracer) sendEvent(name string, attributes ...attribute.KeyValue) {
	s := newSpan(t.Tx, name, t.eventID(), t.root, t.event.Time, t.event.Time)
	s.Events = []sdktrace.Event{{Name: name, Time: t.event.Time, Attributes: attributes}}
	t.send(s)
}

func (t *tracer) executionClosed(closed *pb.ExecutionClosed) {
	code := ""
	if closed.GetCrash() {
		code = "crash"
	}
	s := newSpan(t.Tx, "execution", t.executionID(), t.root, t.segment.start, t.event.Time,
		number("stepkeep.execution", t.segment.opened.GetExecution()),
		text("stepkeep.version", t.segment.opened.GetVersion()))
	t.segment.closed = t.event.Sequence
	t.segment.closeTime = t.event.Time
	t.send(withOutcome(s, word(closed.GetCause()), code))
}

func (t *tracer) workflowEnded(ended *pb.WorkflowEnded) {
	w := t.Tx.Summary()
	id := t.root
	var parent trace.SpanID
	start := w.GetCreateTime().AsTime()
	if reopened := t.lastReopened(); !reopened.IsZero() {
		// The root span was sent when the workflow first failed, so this span goes under it.
		id = t.eventID()
		parent = t.root
		start = reopened
	}
	name := strings.TrimSpace("workflow " + w.GetName())
	s := newSpan(t.Tx, name, id, parent, start, t.event.Time, text("stepkeep.workflow.name", w.GetName()))

	created := t.Record.GetCreated()
	for _, other := range []string{string(created.GetParent().GetIncarnation()), string(created.GetOrigin().GetIncarnation())} {
		if other != "" {
			s.Links = append(s.Links, sdktrace.Link{SpanContext: spanContext(other, rootID(other))})
		}
	}
	code := ""
	if ended.GetState() == pb.WorkflowState_WORKFLOW_STATE_FAILED {
		code = errorCode(t.event.Payload)
	}
	t.send(withOutcome(s, word(ended.GetState()), code))
}

// lastReopened returns when the workflow was last resumed after it had ended, or zero.
// It reads the history only if the workflow has ever been resumed.
func (t *tracer) lastReopened() (reopened time.Time) {
	if t.Record.GetResumeSequence() == 0 {
		return reopened
	}
	ended := false
	for e, err := range t.History.Changes(1, t.Record.GetResumeSequence()) {
		if err != nil {
			break
		}
		if e.Change.GetWorkflowEnded() != nil {
			ended = true
		} else if ended && e.Change.GetWorkflowResumed() != nil {
			ended = false
			reopened = e.Time
		}
	}
	return reopened
}
