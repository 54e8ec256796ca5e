package telemetry

import (
	"cmp"
	"strings"
	"time"

	tracepb "go.opentelemetry.io/proto/slim/otlp/trace/v1"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A tracer makes the spans that one decision ends. Each comes from an event, and a
// replay has no events, so none is made twice.
type tracer struct {
	engine.Decision
	send func(*tracepb.Span)
	root []byte
	// stretch is the newest execution, as of the event at hand.
	stretch stretch
	// event is the one at hand.
	event txn.Event
}

// A stretch is an execution for as long as it holds its lease without a break. Its
// span has gone out by the time that a holder comes back, so that begins another.
type stretch struct {
	opened *pb.ExecutionOpened
	// after is the event that closed the stretch before, if the same execution had one.
	after uint64
	start time.Time
	// closed is the event that closed this one, if any has.
	closed    uint64
	closeTime time.Time
}

func trace(d engine.Decision, send func(*tracepb.Span)) {
	t := &tracer{Decision: d, send: send, root: rootID(d.Tx.Incarnation())}
	execution := d.Record.GetExecution()
	t.stretch = stretch{opened: execution.GetOpened(), start: time.Unix(0, execution.GetOpenTime())}
	if sequence := execution.GetCloseSequence(); sequence != 0 {
		closing, _ := d.History.Event(sequence) // without its time the span is only too long
		t.stretch.closed, t.stretch.closeTime = sequence, closing.Time
		if execution.GetClosed() == nil {
			t.stretch.goOn()
		}
	}
	if isCopy(d.Tx.Events) {
		return
	}
	for i, e := range d.Tx.Events {
		t.event = e
		t.follow(followsApproval(d.Tx, i))
	}
}

func (s *stretch) goOn() {
	*s = stretch{opened: s.opened, after: s.closed, start: cmp.Or(s.closeTime, s.start)}
}

func (t *tracer) follow(settled bool) {
	e := t.event
	switch kind := e.Change.GetKind().(type) {
	case *pb.Change_ExecutionOpened:
		t.stretch = stretch{opened: kind.ExecutionOpened, start: e.Time}
	case *pb.Change_ExecutionReattached:
		t.stretch.goOn()
	case *pb.Change_ExecutionClosed:
		t.executionClosed(kind.ExecutionClosed)
	case *pb.Change_WorkflowEnded:
		t.workflowEnded(kind.WorkflowEnded)
	case *pb.Change_StepFinished:
		if !settled { // or else the approval's span stands for it
			t.stepFinished(kind.StepFinished)
		}
	case *pb.Change_StepInterrupted:
		t.stepInterrupted(kind.StepInterrupted)
	case *pb.Change_StepWaiting:
		claim := kind.StepWaiting.GetClaim()
		if kind.StepWaiting.GetApproval().GetKind() == pb.ApprovalKind_APPROVAL_KIND_REVIEW && !t.isAskedAgain(claim) {
			t.send(conclude(t.attempt(claim), "held", ""))
		}
	case *pb.Change_ApprovalSettled:
		t.approvalSettled(kind.ApprovalSettled)
	case *pb.Change_WaitWithdrawn:
		if step := t.step(kind.WaitWithdrawn.GetStepId()); step != nil && !settled {
			t.send(conclude(t.wait(claimOf(step)), "withdrawn", ""))
		}
	case *pb.Change_CheckpointSaved:
		t.mark("checkpoint", number("stepkeep.checkpoint", kind.CheckpointSaved.GetCheckpoint()))
	case *pb.Change_Rewound:
		t.mark("rewound", number("stepkeep.checkpoint", kind.Rewound.GetCheckpoint()), number("stepkeep.generation", kind.Rewound.GetGeneration()))
	case *pb.Change_WorkflowParked:
		t.mark("parked", text("stepkeep.park.reason", word(kind.WorkflowParked.GetReason())), text("stepkeep.step.id", kind.WorkflowParked.GetStepId()))
	case *pb.Change_WorkflowResumed:
		t.mark("resumed")
	case *pb.Change_StepResolved:
		t.mark("resolved", text("stepkeep.resolution", word(kind.StepResolved.GetResolution())), text("stepkeep.step.id", kind.StepResolved.GetStepId()))
	}
}

func (t *tracer) executionID() []byte {
	return digest(8, "execution", t.root, t.stretch.opened.GetExecution(), t.stretch.after)
}

func (t *tracer) attemptID(step string, attempt uint32) []byte {
	return digest(8, "attempt", t.executionID(), attempt, step)
}

// eventID names a span that is nobody's parent.
func (t *tracer) eventID() []byte { return digest(8, "event", t.root, t.event.Sequence) }

// mark sends a span event. The workflow's span goes out only at its end, which a
// parked one may never reach, so the event gets a span of no length to carry it.
func (t *tracer) mark(name string, attributes ...attribute) {
	span := newSpan(t.Tx, name, t.eventID(), t.root, t.event.Time, t.event.Time)
	span.Events = []*tracepb.Span_Event{{Name: name, TimeUnixNano: span.GetEndTimeUnixNano(), Attributes: attributes}}
	t.send(span)
}

func (t *tracer) executionClosed(closed *pb.ExecutionClosed) {
	s, code := &t.stretch, ""
	if closed.GetCrash() {
		code = "crash"
	}
	span := newSpan(t.Tx, "execution", t.executionID(), t.root, s.start, t.event.Time,
		number("stepkeep.execution", s.opened.GetExecution()), text("stepkeep.version", s.opened.GetVersion()))
	s.closed, s.closeTime = t.event.Sequence, t.event.Time
	t.send(conclude(span, word(closed.GetCause()), code))
}

func (t *tracer) workflowEnded(ended *pb.WorkflowEnded) {
	w := t.Tx.Summary()
	span := newSpan(t.Tx, strings.TrimSpace("workflow "+w.GetName()), t.root, nil, w.GetCreateTime().AsTime(), t.event.Time,
		text("stepkeep.workflow.name", w.GetName()))
	if reopened := t.lastReopened(); !reopened.IsZero() { // the root went out when it failed
		span.SpanId, span.ParentSpanId = t.eventID(), t.root
		span.StartTimeUnixNano = min(uint64(reopened.UnixNano()), span.GetEndTimeUnixNano())
	}
	created := t.Record.GetCreated()
	for _, other := range [][]byte{created.GetParent().GetIncarnation(), created.GetOrigin().GetIncarnation()} {
		if len(other) > 0 {
			span.Links = append(span.Links, &tracepb.Span_Link{TraceId: traceID(string(other)), SpanId: rootID(string(other))})
		}
	}
	code := ""
	if ended.GetState() == pb.WorkflowState_WORKFLOW_STATE_FAILED {
		code = errorCode(t.event.Payload)
	}
	t.send(conclude(span, word(ended.GetState()), code))
}

// lastReopened returns when the workflow was last resumed after an end, or zero.
// It reads the history only of one that has been resumed, and only when that ends.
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
			ended, reopened = false, e.Time
		}
	}
	return reopened
}
