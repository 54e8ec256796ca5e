package sidecartest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
)

// awaitTimeout is how long a workflow gets to reach what a test waits for.
const awaitTimeout = 30 * time.Second

// decider is who the approvals of a test are decided by.
const decider = "sidecartest"

// AwaitWaiting returns once the workflow waits for a time still to come, a signal,
// an approval or a child. If it has several waits at once, as in a race, name the
// steps that must all be waiting.
func (s *Sidecar) AwaitWaiting(workflowID string, stepIDs ...string) {
	s.t.Helper()
	s.must(s.await(workflowID, "waits", func(ctx context.Context, w *pb.Workflow) (bool, error) {
		waits, err := s.waits(ctx, workflowID)
		for _, id := range stepIDs {
			if !slices.ContainsFunc(waits, func(step *pb.Step) bool { return step.GetStepId() == id }) {
				return false, err
			}
		}
		startsLater := w.GetStartTime() != nil && s.ahead(w.GetStartTime())
		return len(waits) > 0 || startsLater, err
	}))
}

// Signal sends v to a workflow, as soon as that exists.
func (s *Sidecar) Signal(workflowID, signal string, v any) {
	s.t.Helper()
	s.must(s.await(workflowID, "exists", func(context.Context, *pb.Workflow) (bool, error) { return true, nil }))
	s.must(s.client.Signal(s.t.Context(), workflowID, signal, v))
}

// Approve waits until the workflow has a pending approval, and says yes to the
// oldest. It returns what a person would be shown: the action, or the result under
// review, which is raw bytes if the step returns []byte. The decision is recorded
// as by "sidecartest".
func (s *Sidecar) Approve(workflowID string) json.RawMessage {
	s.t.Helper()
	return s.decide(workflowID, &pb.DecideApprovalRequest{Decision: pb.Decision_DECISION_APPROVE})
}

// Deny is [Sidecar.Approve] with a no.
func (s *Sidecar) Deny(workflowID, reason string) json.RawMessage {
	s.t.Helper()
	return s.decide(workflowID, &pb.DecideApprovalRequest{Decision: pb.Decision_DECISION_DENY, Reason: reason})
}

// Answer is [Sidecar.Approve] with v as the answer to a question, or as the edit of
// a result under review.
func (s *Sidecar) Answer(workflowID string, v any) json.RawMessage {
	s.t.Helper()
	document, err := json.Marshal(v)
	s.must(err)
	answer := &pb.Value{Kind: &pb.Value_Json{Json: string(document)}}
	if raw, ok := v.([]byte); ok {
		answer.Kind = &pb.Value_Data{Data: raw}
	}
	return s.decide(workflowID, &pb.DecideApprovalRequest{Decision: pb.Decision_DECISION_APPROVE, Answer: answer})
}

func (s *Sidecar) decide(workflowID string, req *pb.DecideApprovalRequest) json.RawMessage {
	s.t.Helper()
	req.DecidedBy = decider
	s.must(s.await(workflowID, "has a pending approval", func(ctx context.Context, _ *pb.Workflow) (bool, error) {
		page, err := s.Operator().ListApprovals(ctx, &pb.ListApprovalsRequest{WorkflowId: workflowID})
		for _, a := range page.GetApprovals() {
			if s.ahead(a.GetExpireTime()) {
				req.ApprovalId = a.GetApprovalId()
				return true, nil
			}
		}
		return false, err
	}))
	shown, err := s.Operator().GetApproval(s.t.Context(), &pb.GetApprovalRequest{ApprovalId: req.GetApprovalId()})
	s.must(err)
	action, err := s.read(workflowID, shown.GetAction())
	s.must(err)
	_, err = s.Operator().DecideApproval(s.t.Context(), req)
	s.must(err)
	return action
}

func (s *Sidecar) read(workflowID string, v *pb.Value) ([]byte, error) {
	if v.GetBlob() == nil {
		return append([]byte(v.GetJson()), v.GetData()...), nil
	}
	return blob.Read(s.t.Context(), pb.NewAgentServiceClient(s.client.Conn()), workflowID, v.GetBlob())
}

func (s *Sidecar) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%v", err)
	}
}

// ahead reports whether a deadline, if there is one, is still to come. One that a
// skip has passed may not have fired yet.
func (s *Sidecar) ahead(deadline *timestamppb.Timestamp) bool {
	return deadline == nil || deadline.AsTime().After(s.clock.now())
}

// waits returns the steps that will wait until something is done about them.
func (s *Sidecar) waits(ctx context.Context, workflowID string) ([]*pb.Step, error) {
	var waits []*pb.Step
	for _, state := range []pb.StepState{pb.StepState_STEP_STATE_WAITING, pb.StepState_STEP_STATE_RETRYING} {
		steps, err := s.steps(ctx, workflowID, state)
		if err != nil {
			return nil, err
		}
		waits = append(waits, steps...)
	}
	return slices.DeleteFunc(waits, func(step *pb.Step) bool {
		return step.GetKind() == pb.StepKind_STEP_KIND_START_CHILD || !s.ahead(step.GetDueTime())
	}), nil
}

func (s *Sidecar) steps(ctx context.Context, workflowID string, state pb.StepState) (steps []*pb.Step, _ error) {
	list := &pb.ListStepsRequest{WorkflowId: workflowID, State: state}
	for more := true; more; more = list.GetPageToken() != "" {
		page, err := s.Operator().ListSteps(ctx, list)
		if err != nil {
			return nil, err
		}
		steps = append(steps, page.GetSteps()...)
		list.PageToken = page.GetNextPageToken()
	}
	return steps, nil
}

// await follows a workflow, which need not exist yet, until reached says so.
func (s *Sidecar) await(workflowID, what string, reached func(context.Context, *pb.Workflow) (bool, error)) error {
	ctx, cancel := context.WithTimeout(s.t.Context(), awaitTimeout)
	defer cancel()
	last := "it does not exist"
	for {
		appended := s.appends.next()
		news, err := s.Operator().WatchWorkflow(ctx, &pb.WatchWorkflowRequest{WorkflowId: workflowID})
		for done := false; err == nil; {
			var resp *pb.WatchWorkflowResponse
			resp, err = news.Recv()
			if err == nil {
				last = describe(resp.GetWorkflow())
				done, err = reached(ctx, resp.GetWorkflow())
			}
			if done && err == nil {
				return nil
			}
		}
		switch code := status.Code(err); {
		case ctx.Err() != nil || code == codes.DeadlineExceeded || errors.Is(err, io.EOF):
			return fmt.Errorf("gave up waiting until workflow %q %s: %s", workflowID, what, last)
		case code == codes.NotFound:
			select {
			case <-appended:
			case <-ctx.Done():
			}
		case code != codes.Unavailable: // Unavailable means that the sidecar is restarting.
			return fmt.Errorf("cannot wait until workflow %q %s: %w", workflowID, what, err)
		}
	}
}

func describe(w *pb.Workflow) string {
	state := "it is " + strings.ToLower(strings.TrimPrefix(w.GetState().String(), "WORKFLOW_STATE_"))
	if w.GetNoWorker() {
		return state + ", and no worker serves its name and version"
	}
	if w.GetPark() != nil {
		return state + ": " + w.GetPark().GetMessage()
	}
	return state
}
