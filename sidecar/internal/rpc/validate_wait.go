package rpc

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/schema"
)

// lastYear keeps a time within what can be stored.
const lastYear = 2200

// wait checks what a step waits for, and its gate.
func wait(req *pb.BeginStepRequest) error {
	if req.GetWait() != nil && (req.GetGuarded() || req.GetGate() != nil) {
		return invalid("a step that waits has no body, so it cannot be guarded or have a gate")
	}
	if req.GetInspect() && (req.GetWait() != nil || req.GetGuarded() || req.GetGate() != nil) {
		return invalid("a step that inspects is plain, so it cannot wait, be guarded or have a gate")
	}
	if terms := cmp.Or(req.GetGate(), req.GetApproval(), req.GetQuestion()); terms != nil {
		if terms.GetAction().GetKind() == nil {
			return invalid("the action is missing; say what a person is to decide on")
		}
		return approvalTerms(terms)
	}
	switch w := req.GetWait().(type) {
	case *pb.BeginStepRequest_Sleep:
		return duration("sleep", w.Sleep, 0, maxDuration)
	case *pb.BeginStepRequest_Receive:
		return cmp.Or(limit.ID("signal", w.Receive.GetSignal(), limit.Name), duration("timeout", w.Receive.GetTimeout(), 0, maxDuration))
	case *pb.BeginStepRequest_StartChild:
		return cmp.Or(limit.Text("workflow ID", w.StartChild.GetWorkflowId(), limit.WorkflowID), newWorkflow(w.StartChild))
	case *pb.BeginStepRequest_AwaitChild:
		return workflowID(w.AwaitChild)
	case *pb.BeginStepRequest_WriteMemory:
		return memoryWrite(w.WriteMemory)
	}
	return nil
}

func review(req *pb.FinishStepRequest) error {
	if req.GetReview() != nil && (req.GetResult() == nil || req.GetReview().GetAction() != nil || req.GetRaceWinner() != "") {
		return invalid("a review needs a result, which is its action, and cannot be of a race")
	}
	return approvalTerms(req.GetReview())
}

func approvalTerms(t *pb.ApprovalTerms) error {
	if t.GetSchemaJson() != "" {
		if err := schema.Check(t.GetSchemaJson()); err != nil {
			return invalid("schema_json cannot be used: %v", err)
		}
	}
	return cmp.Or(
		value("action", t.GetAction()),
		duration("expires_in", t.GetExpiresIn(), 0, maxDuration),
		duration("valid_for", t.GetValidFor(), 0, maxDuration),
	)
}

func decision(req *pb.DecideApprovalRequest) error {
	if d := req.GetDecision(); d != pb.Decision_DECISION_APPROVE && d != pb.Decision_DECISION_DENY {
		return invalid("decision is %v, and must be DECISION_APPROVE or DECISION_DENY; the approval is unchanged", d)
	}
	return cmp.Or(limit.ID("approval_id", req.GetApprovalId(), limit.Name), limit.Text("decided_by", req.GetDecidedBy(), limit.Name),
		note("reason", req.GetReason()), value("answer", req.GetAnswer()))
}

// newWorkflow checks a workflow that is started for a worker.
func newWorkflow(w interface {
	GetName() string
	GetInput() *pb.Value
	GetLabels() map[string]string
	GetVersion() string
	GetBudgets() map[string]float64
},
) error {
	return cmp.Or(limit.ID("name", w.GetName(), limit.Name), value("input", w.GetInput()), limit.LabelSet(w.GetLabels()),
		limit.Text("version", w.GetVersion(), limit.Name), limit.Budgets(w.GetBudgets()))
}

func startTime(t *timestamppb.Timestamp) error {
	if t != nil && (!t.IsValid() || t.AsTime().Year() > lastYear) {
		return invalid("start_time is %s, and must be a time up to the year %d", t.AsTime().Format(time.RFC3339), lastYear)
	}
	return nil
}

func registrations(all []*pb.Registration) error {
	if len(all) == 0 {
		return invalid("registrations is empty; name the workflows that the worker can run")
	}
	err := limit.Count("registrations", len(all), limit.Registrations)
	for _, r := range all {
		err = cmp.Or(err, limit.ID("name", r.GetName(), limit.Name), limit.Versions(r.GetVersion(), r.GetUpgradeFrom()))
	}
	return err
}
