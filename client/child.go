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

// ChildID gives a child this ID, in place of one made from its parent's. If
// another workflow has it, [StartChild] fails with [ErrConflict].
func ChildID(id string) WorkflowOption { return func(s *workflowSettings) { s.childID = id } }

// Detached lets a child go on when its parent is canceled.
func Detached() WorkflowOption { return func(s *workflowSettings) { s.detached = true } }

// StartChild starts a workflow for a [Worker] to run, exactly once however often
// the parent is replayed. It is canceled with its parent, and outlives a parent
// that completes or fails. Of the options it takes [ChildID], [Detached], [Label],
// [Version] and [Budget].
func StartChild[T any](ctx context.Context, step, name string, input any, opts ...WorkflowOption) (Child[T], error) {
	s := newWorkflowSettings(opts)
	s.name = name
	if err := s.check("StartChild", "ChildID", "Detached", "Label", "Version", "Budget"); err != nil {
		return Child[T]{}, err
	}
	start := &wait{pb.StepKind_STEP_KIND_START_CHILD, func(ctx context.Context, x *execution, req *pb.BeginStepRequest) (err error) {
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
	}}
	id, err := runWait(ctx, step, &stepSettings{wait: start, input: new(any([]any{name, s.childID, input}))}, decode[string])
	return Child[T]{id, step}, err
}

// Await waits for the child to end, and returns its result. Its error comes as a
// [*StepError] with the same code, or the code "canceled". Await is a step, named
// as the one that started the child with ".result" added.
func (c Child[T]) Await(ctx context.Context) (T, error) {
	await := waitFor(pb.StepKind_STEP_KIND_AWAIT_CHILD, func(req *pb.BeginStepRequest) {
		req.Wait = &pb.BeginStepRequest_AwaitChild{AwaitChild: &pb.AwaitChild{WorkflowId: c.ID}}
	})
	return runWait(ctx, c.step+".result", &stepSettings{wait: await, input: new(any(c.ID))}, decode[T])
}
