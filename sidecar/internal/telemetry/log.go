package telemetry

import (
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// logEvents logs what may need an operator. A park's message stays out, since it can quote an agent.
func (t *Telemetry) logEvents(tx *workflow.Tx) {
	for i, e := range tx.Events {
		switch kind := e.Change.GetKind().(type) {
		case *pb.Change_ExecutionClosed:
			if kind.ExecutionClosed.GetCrash() {
				t.logLine(tx, "an execution crashed", diedIn(tx.Events[i+1:]), "cause", word(kind.ExecutionClosed.GetCause()))
			}
		case *pb.Change_ExecutionReattached:
			t.logLine(tx, "an execution came back to its lease", "")
		case *pb.Change_StepInterrupted:
			if how := kind.StepInterrupted; how.GetUncertain() {
				t.logLine(tx, "a step is uncertain", how.GetStepId(), "attempt", how.GetAttempt())
			}
		case *pb.Change_StepResolved:
			if how := kind.StepResolved; how.GetResolution() == pb.Resolution_RESOLUTION_UNCERTAIN {
				t.logLine(tx, "a step is uncertain", how.GetStepId())
			}
		case *pb.Change_LateOutcome:
			t.logLine(tx, "a replaced owner reported an outcome", kind.LateOutcome.GetStepId(), "attempt", kind.LateOutcome.GetAttempt())
		case *pb.Change_WorkflowParked:
			t.logLine(tx, "a workflow parked", kind.WorkflowParked.GetStepId(), "reason", word(kind.WorkflowParked.GetReason()))
		}
	}
}

// diedIn returns the first step that the events after a crash blame, if any.
func diedIn(events []txn.Event) string {
	for _, e := range events {
		if how := e.Change.GetStepInterrupted(); how.GetCrash() {
			return how.GetStepId()
		}
	}
	return ""
}

func (t *Telemetry) logLine(tx *workflow.Tx, message, step string, more ...any) {
	fields := []any{"workflow", tx.ID}
	if step != "" {
		fields = append(fields, "step", step)
	}
	fields = append(fields, more...)
	if t.exporter != nil {
		fields = append(fields, "trace_id", traceID(tx.Incarnation()).String())
	}
	t.log.Info(message, fields...)
}
