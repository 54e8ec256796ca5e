package display

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"

	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// eventLine has columns of fixed widths, so that lines written at different times align.
const eventLine = "%5d  %s  %-8s  %s"

// Event writes one line for e.
func Event(w io.Writer, e *stepkeepv1.Event) {
	Line(w, eventLine, e.GetSequence(), Time(e.GetTime()), e.GetActor(), Describe(e))
}

// Describe gives an event as a line of text. Each new kind of event needs words of its own, here or in
// one of the describe functions. A test refuses one that is left to describeAny.
func Describe(e *stepkeepv1.Event) string {
	switch kind := e.GetChange().GetKind().(type) {
	case *stepkeepv1.Change_WorkflowCreated:
		c := kind.WorkflowCreated
		return "workflow created" + inParens(
			labeled("name", c.GetName()),
			labeled("version", c.GetVersion()),
			Labels(c.GetLabels()),
			payload("input", e),
			labeled("child of", quoted(c.GetParent().GetWorkflowId())),
			labeled("starts at", Time(c.GetStartTime())),
			labeled("fork of", join(" at checkpoint ", quoted(c.GetOrigin().GetWorkflowId()), nonzero(c.GetOrigin().GetCheckpoint()))),
			when(c.GetHoldsWrite(), "holds a write to memory"))
	case *stepkeepv1.Change_ExecutionOpened:
		c := kind.ExecutionOpened
		opened := fmt.Sprintf("execution %d opened", c.GetExecution())
		return join(" by ", opened, c.GetOwner()) + inParens(labeled("version", c.GetVersion()))
	case *stepkeepv1.Change_ExecutionClosed:
		c := kind.ExecutionClosed
		causeIsCrash := c.GetCause() == stepkeepv1.CloseCause_CLOSE_CAUSE_CRASHED
		return "execution closed" + inParens(Enum(c.GetCause()), when(c.GetCrash() && !causeIsCrash, "counts as a crash"))
	case *stepkeepv1.Change_StepBegan:
		claim := kind.StepBegan.GetClaim()
		return step(claim.GetStepId(), "began") + inParens(Enum(claim.GetKind()), attempt(claim.GetAttempt()),
			labeled("times out at", Time(kind.StepBegan.GetDueTime())))
	case *stepkeepv1.Change_StepFinished:
		c := kind.StepFinished
		verb := "succeeded"
		if e.GetPayloadKind() == stepkeepv1.PayloadKind_PAYLOAD_KIND_ERROR {
			verb = "failed"
		}
		if c.GetCutOff() {
			return step(c.GetClaim().GetStepId(), "was cut off by the workflow") + inParens(attempt(c.GetClaim().GetAttempt()))
		}
		return step(c.GetClaim().GetStepId(), verb) + inParens(attempt(c.GetClaim().GetAttempt()), payload("result", e),
			when(c.GetSignalSequence() != 0, fmt.Sprintf("took the signal of event %d", c.GetSignalSequence())),
			when(c.GetReconciled(), "reconciled"), when(c.GetNotDone(), "had no effect"),
			labeled("next attempt at", Time(c.GetRetryTime())))
	case *stepkeepv1.Change_StepInterrupted:
		c := kind.StepInterrupted
		return step(c.GetStepId(), "was interrupted") + inParens(attempt(c.GetAttempt()),
			when(c.GetCrash(), "its execution died"), when(c.GetUncertain(), "now uncertain"))
	case *stepkeepv1.Change_StepResolved:
		c := kind.StepResolved
		return join(": ", step(c.GetStepId(), "resolved")+inParens(Enum(c.GetResolution()), payload("result", e)), c.GetNote())
	case *stepkeepv1.Change_StepMatched:
		c := kind.StepMatched
		return join(": ", step(c.GetStepId(), describeMatch(c)), c.GetNote())
	case *stepkeepv1.Change_CutOffSet:
		c := kind.CutOffSet
		return step(c.GetStepId(), cmp.Or(labeled("will be cut off at", Time(c.GetTime())), "will no longer be cut off"))
	case *stepkeepv1.Change_LateOutcome:
		c := kind.LateOutcome
		return step(c.GetStepId(), "got a late outcome from a replaced owner") +
			inParens(attempt(c.GetAttempt()), when(c.GetExtraEffect(), "an extra effect"))
	case *stepkeepv1.Change_EffectAcknowledged:
		c := kind.EffectAcknowledged
		return join(": ", step(c.GetStepId(), "had its extra effect acknowledged")+inParens(attempt(c.GetAttempt())), c.GetNote())
	case *stepkeepv1.Change_Progress:
		return "progress " + Progress(kind.Progress)
	case *stepkeepv1.Change_WorkflowParked:
		c := kind.WorkflowParked
		return join(": ", "workflow parked"+inParens(Enum(c.GetReason())), c.GetMessage())
	case *stepkeepv1.Change_WorkflowResumed:
		return "workflow resumed" + inParens(when(kind.WorkflowResumed.GetExcused(), "with its environment as it is"),
			when(kind.WorkflowResumed.GetCaughtUp(), "caught up"))
	case *stepkeepv1.Change_WorkflowEnded:
		c := kind.WorkflowEnded
		return "workflow " + Enum(c.GetState()) +
			inParens(payload("result", e), labeled("because of", strings.Join(c.GetFailedStepIds(), ", ")))
	}
	if text := cmp.Or(describeWait(e), describeCheckpoint(e), describeMemory(e)); text != "" {
		return text
	}
	return describeAny(e.GetChange().ProtoReflect())
}

func describeMatch(c *stepkeepv1.StepMatched) string {
	switch call := c.GetAnswers().GetStepId(); {
	case c.GetAdded() != nil:
		return "was declared new"
	case c.GetRemoved():
		return "was declared no longer needed"
	case c.GetRedone():
		return "is to be redone"
	case call != "" && call != c.GetStepId():
		return "was declared renamed to " + quoted(call)
	}
	return "keeps its outcome under another input"
}

// describeAny gives the name of a change's kind, then its fields as JSON.
func describeAny(change protoreflect.Message) string {
	kind := change.WhichOneof(change.Descriptor().Oneofs().ByName("kind"))
	if kind == nil {
		return "an event of a kind that only a newer stepkeep knows"
	}
	message := change.Get(kind).Message().Interface()
	fields := compact(protojson.MarshalOptions{UseProtoNames: true}.Format(message))
	return join(" ", words(string(kind.Name())), when(fields != "{}", Abbreviate(fields, messageLimit)))
}

func step(id, verb string) string {
	return fmt.Sprintf(`step "%s" %s`, id, verb)
}

// attempt gives "attempt 2", or "" for the first attempt, which is the usual one.
func attempt(n uint32) string {
	return when(n > 1, fmt.Sprintf("attempt %d", n))
}

// payload gives the size of the value stored beside e, if there is one.
func payload(name string, e *stepkeepv1.Event) string {
	kind := e.GetPayloadKind()
	isValue := kind == stepkeepv1.PayloadKind_PAYLOAD_KIND_JSON || kind == stepkeepv1.PayloadKind_PAYLOAD_KIND_DATA
	return when(isValue, name+" "+Size(e.GetPayloadSize()))
}

// inParens gives " (a, b)" from the parts that are not empty, or "" if all are.
func inParens(parts ...string) string {
	text := join(", ", parts...)
	return when(text != "", " ("+text+")")
}

// labeled gives "name value", or "" if the value is empty.
func labeled(name, value string) string {
	return when(value != "", name+" "+value)
}

// when gives text if the condition holds, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
