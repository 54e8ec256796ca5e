package client

import (
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Child is a workflow that this one has started, and whose result is a T.
type Child[T any] struct {
	// ID is the child's workflow ID.
	ID   string
	step string
}

// ChildID sets a child's workflow ID. By default the ID is made from the parent's. If another
// workflow has the ID, [StartChild] fails with [ErrConflict].
func ChildID(id string) WorkflowOption { return func(s *workflowSettings) { s.childID = id } }

// Detached lets a child go on when its parent is canceled.
func Detached() WorkflowOption { return func(s *workflowSettings) { s.detached = true } }

// StartChild starts the workflow registered under name, for a [Worker] to run. It is a step, so the
// child starts exactly once however often the parent is replayed. StartChild takes the options
// [ChildID], [Detached], [Label], [Version] and [Budget].
//
// Canceling the parent cancels the child. If the parent completes or fails, the child goes on.
func StartChild[T any](ctx context.Context, step, name string, input any, opts ...WorkflowOption) (Child[T], error) {
	s := newWorkflowSettings(opts)
	s.name = name
	if err := s.check("StartChild", "ChildID", "Detached", "Label", "Version", "Budget"); err != nil {
		return Child[T]{}, err
	}
	describe := func(ctx context.Context, x *execution, req *pb.BeginStepRequest) (err error) {
		child := &pb.StartChild{
			Name:       name,
			WorkflowId: s.childID,
			Detached:   s.detached,
			Labels:     s.labels,
			Version:    s.version,
			Budgets:    s.budgets,
		}
		req.Wait = &pb.BeginStepRequest_StartChild{StartChild: child}
		if input != nil {
			child.Input, err = x.c.sendAny(ctx, x.id, "the input of a child", input)
		}
		return err
	}
	settings := &stepSettings{
		wait:  &wait{kind: pb.StepKind_STEP_KIND_START_CHILD, describe: describe},
		input: new(any([]any{name, s.childID, input})),
	}
	id, err := runWait(ctx, step, settings, decode[string])
	return Child[T]{ID: id, step: step}, err
}

// Await waits for the child to end, and returns its result. If the child failed, the error is a
// [*StepError] with the child's code. If the child was canceled, the code is "canceled".
//
// Await is a step. Its name is that of the step that started the child, followed by ".result".
func (c Child[T]) Await(ctx context.Context) (T, error) {
	await := waitFor(pb.StepKind_STEP_KIND_AWAIT_CHILD, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: c.ID}}
	})
	return runWait(ctx, c.step+".result", &stepSettings{wait: await, input: new(any(c.ID))}, decode[T])
}
