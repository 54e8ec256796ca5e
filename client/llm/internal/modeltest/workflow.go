package modeltest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Workflow is a test's own workflow, named after it.
type Workflow struct {
	T        *testing.T
	Client   *client.Client
	Operator pb.OperatorServiceClient
}

// Execute runs fn as the workflow.
func (w Workflow) Execute(fn func(context.Context) error, opts ...client.WorkflowOption) error {
	_, err := client.Execute(w.T.Context(), w.Client, w.T.Name(), func(ctx context.Context) (bool, error) { return true, fn(ctx) }, opts...)
	return err
}

// Visit runs fn as the workflow and then shuts down, so that the next execution replays.
func (w Workflow) Visit(fn func(ctx context.Context, shutDown func()), opts ...client.WorkflowOption) {
	w.T.Helper()
	ctx, shutDown := context.WithCancel(w.T.Context())
	defer shutDown()
	_, err := client.Execute(ctx, w.Client, w.T.Name(), func(ctx context.Context) (bool, error) {
		fn(ctx, shutDown)
		shutDown()
		return true, nil
	}, opts...)
	if !errors.Is(err, context.Canceled) {
		w.T.Fatalf("Execute returned %v, want a shutdown", err)
	}
}

// Step returns what is recorded of a step.
func (w Workflow) Step(id string) *pb.GetStepResponse {
	w.T.Helper()
	step, err := w.Operator.GetStep(w.T.Context(), &pb.GetStepRequest{WorkflowId: w.T.Name(), StepId: id})
	if err != nil {
		w.T.Fatal(err)
	}
	return step
}

// Failed reports whether a step has a recorded failure yet.
func (w Workflow) Failed(id string) bool {
	step, _ := w.Operator.GetStep(w.T.Context(), &pb.GetStepRequest{WorkflowId: w.T.Name(), StepId: id})
	return step.GetError() != nil
}

// Want checks the tokens spent, and the steps that have an outcome: each an ID,
// with a failure's code after a space.
func (w Workflow) Want(tokens float64, outcomes ...string) {
	w.T.Helper()
	list, err := w.Operator.ListSteps(w.T.Context(), &pb.ListStepsRequest{WorkflowId: w.T.Name()})
	if err != nil {
		w.T.Fatal(err)
	}
	var got []string
	for _, s := range list.GetSteps() {
		if step := w.Step(s.GetStepId()); step.GetResult() != nil || step.GetError() != nil {
			got = append(got, strings.TrimSpace(s.GetStepId()+" "+step.GetError().GetCode()))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(outcomes))) {
		w.T.Errorf("the outcomes are %q, want %q", got, outcomes)
	}
	status, err := w.Operator.GetWorkflow(w.T.Context(), &pb.GetWorkflowRequest{WorkflowId: w.T.Name()})
	if got := status.GetWorkflow().GetSpent()["tokens"]; err != nil || got != tokens {
		w.T.Errorf("it spent %v tokens (%v), want %v", got, err, tokens)
	}
}
