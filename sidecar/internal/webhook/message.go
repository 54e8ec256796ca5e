package webhook

import (
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A message is the body of a notification. It holds no input, result or error.
type message struct {
	Type      string    `json:"type"`
	Timestamp time.Time `json:"timestamp"`
	Data      data      `json:"data"`
}

type data struct {
	WorkflowID   string            `json:"workflow_id"`
	Name         string            `json:"name,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Sequence     uint64            `json:"sequence"`
	StepID       string            `json:"step_id,omitempty"`
	ApprovalID   string            `json:"approval_id,omitempty"`
	ApprovalKind string            `json:"approval_kind,omitempty"`
	ParkReason   string            `json:"park_reason,omitempty"`
	Message      string            `json:"message,omitempty"`
}

func newMessage(n *workflow.Notification) message {
	d := data{
		WorkflowID: n.Workflow.GetWorkflowId(),
		Name:       n.Workflow.GetName(),
		Labels:     n.Workflow.GetLabels(),
		Sequence:   n.Event.Sequence,
	}
	switch kind := n.Event.Change.GetKind().(type) {
	case *pb.Change_StepWaiting:
		approval := kind.StepWaiting.GetApproval()
		d.StepID = kind.StepWaiting.GetClaim().GetStepId()
		d.ApprovalID = approval.GetApprovalId()
		d.ApprovalKind = approval.GetKind().String()
	case *pb.Change_LateOutcome:
		d.StepID = kind.LateOutcome.GetStepId()
		d.Message = n.Advice
	case *pb.Change_WorkflowParked:
		reason := kind.WorkflowParked.GetReason()
		d.StepID = kind.WorkflowParked.GetStepId()
		d.ParkReason = reason.String()
		// The message of these two parks is in the agent's own words, which may quote a value.
		if reason != pb.ParkReason_PARK_REASON_MISMATCH && reason != pb.ParkReason_PARK_REASON_ENVIRONMENT {
			d.Message = kind.WorkflowParked.GetMessage()
		}
	}
	return message{Type: n.Type, Timestamp: n.Event.Time.UTC(), Data: d}
}
