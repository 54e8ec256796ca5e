package client_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// serveChild runs fn as the workflow named "child".
func serveChild[In, Out any](f *fixture, fn func(context.Context, In) (Out, error)) {
	w := client.NewWorker(f.Client())
	client.Register(w, "child", fn)
	serveOn(f.t, w)
}

func awaitChild[T any](ctx context.Context, input any, opts ...client.WorkflowOption) (result T, err error) {
	child, err := client.StartChild[T](ctx, "spawn", "child", input, opts...)
	if err != nil {
		return result, err
	}
	return child.Await(ctx)
}

func TestAChildStartsOnceHoweverOftenItsParentRuns(t *testing.T) {
	f := start(t)
	var count counter
	workflow := func(ctx context.Context) error {
		got, err := awaitChild[int](ctx, 21, client.Label("team", "billing"), client.Budget("usd", 5))
		if err == nil {
			equal(t, "the child's result", got, 42)
		}
		return err
	}
	// The first execution never hears that it has started the child.
	lost := make(chan struct{})
	lose := sync.OnceFunc(func() { close(lost) })
	c := f.dial(wire{reply: func(r *pb.Reply) bool {
		if r.GetBeginStep() != nil {
			lose()
		}
		return r.GetBeginStep() != nil
	}}.option())
	wait := background(func() error { return execute(t.Context(), c, workflow) })
	<-lost
	_ = c.Close()
	wantIs(t, wait(), client.ErrClosed)
	f.Restart()
	f.dieWaiting(workflow, "spawn.result")
	serveChild(f, func(_ context.Context, n int) (int, error) {
		count.Add(1)
		return 2 * n, nil
	})
	f.partly(func(ctx context.Context) { ok(t, workflow(ctx)) })
	wantIs(t, f.execute(func(ctx context.Context) error { return errOf(awaitChild[int](ctx, 22)) }), client.ErrMismatch)
	must(t, f.execute(workflow))
	count.want(t, 1)

	children, err := f.Operator().ListWorkflows(t.Context(), &pb.ListWorkflowsRequest{Name: "child"})
	must(t, err)
	equal(t, "the count of children", len(children.GetWorkflows()), 1)
	child := children.GetWorkflows()[0]
	equal(t, "its parent, label and budget", fmt.Sprint(child.GetParentWorkflowId(), child.GetLabels(), child.GetBudgets()), "wmap[team:billing] map[usd:5]")
}

func TestChildrenOfALoopAreAwaitedInAnyOrder(t *testing.T) {
	f := start(t)
	serveChild(f, func(_ context.Context, n int) (int, error) { return n, nil })
	f.twice(func(ctx context.Context) {
		var children []client.Child[int]
		for n := range 3 {
			child, err := client.StartChild[int](ctx, "spawn", "child", n)
			ok(t, err)
			children = append(children, child)
		}
		for n, child := range slices.Backward(children) {
			got, err := child.Await(ctx)
			ok(t, err)
			equal(t, "the result", got, n)
		}
		wantIs(t, errOf(client.Child[int]{ID: "stranger"}.Await(ctx)), client.ErrInvalid, "no child")
	})
}

func TestAChildsLargeInputAndResultOutliveIt(t *testing.T) {
	f := start(t)
	serveChild(f, func(_ context.Context, in []byte) ([]byte, error) { return append(in, '!'), nil })
	workflow := func(ctx context.Context) {
		got, err := awaitChild[[]byte](ctx, large, client.ChildID("kid"))
		ok(t, err)
		equal(t, "whether the result is whole", bytes.Equal(got, append(slices.Clip(large), '!')), true)
	}
	f.partly(workflow)
	poll.Until(t, "the child is deleted", func() bool {
		return errOf(f.Operator().DeleteWorkflow(t.Context(), &pb.DeleteWorkflowRequest{WorkflowId: "kid"})) == nil
	})
	f.partly(workflow)
}

func TestAChildsErrorIsItsParentsUntilBothAreResumed(t *testing.T) {
	f := start(t)
	var count counter
	serveChild(f, func(ctx context.Context, _ any) (any, error) {
		return nil, client.Do(ctx, "pay", failingOnce(&count, errDeclined))
	})
	workflow := func(ctx context.Context) error { return errOf(awaitChild[any](ctx, nil, client.ChildID("kid"))) }
	for range 2 { // resuming the parent alone does not run the child again
		err := f.execute(workflow, client.ResumeFailed())
		wantIs(t, err, errDeclined)
		equal(t, "the step", as[*client.StepError](t, err).Step, "spawn.result")
		count.want(t, 1)
	}
	must(t, errOf(f.Operator().ResumeWorkflow(t.Context(), &pb.ResumeWorkflowRequest{WorkflowId: "kid"})))
	poll.Until(t, "the parent has heard of the result", func() bool {
		return slices.ContainsFunc(f.events(), func(e *pb.Event) bool { return e.GetChange().GetChildChanged().GetState() == completed })
	})
	must(t, f.execute(workflow, client.ResumeFailed()))
	count.want(t, 2)
}

func TestChildrenAreCanceledWithTheirParentUnlessDetached(t *testing.T) {
	f := start(t)
	serveChild(f, func(ctx context.Context, grandchild string) (any, error) {
		if grandchild != "" {
			return awaitChild[any](ctx, "", client.ChildID(grandchild))
		}
		return client.Receive[any](ctx, "go", 0)
	})
	wait := f.launch(func(ctx context.Context) error {
		ok(t, errOf(client.StartChild[any](ctx, "free", "child", "", client.ChildID("detached"), client.Detached())))
		return errOf(awaitChild[any](ctx, "grandchild", client.ChildID("kid")))
	})
	f.AwaitWaiting("grandchild")
	f.cancel("no need")
	wantIs(t, wait(), client.ErrCanceled)
	wantIs(t, f.await("kid"), client.ErrCanceled, `parent "w"`)
	wantIs(t, f.await("grandchild"), client.ErrCanceled, `parent "kid"`)
	f.Signal("detached", "go", nil)
	must(t, f.await("detached"))
}

func TestACanceledChildIsAnErrorAndOthersOutliveAParentThatFails(t *testing.T) {
	f := start(t)
	wait := f.launch(func(ctx context.Context) error {
		ok(t, errOf(client.StartChild[any](ctx, "other", "child", nil, client.ChildID("orphan"))))
		return errOf(awaitChild[any](ctx, nil, client.ChildID("kid")))
	})
	f.AwaitWaiting(id, "spawn.result")
	must(t, errOf(f.Operator().CancelWorkflow(t.Context(), &pb.CancelWorkflowRequest{WorkflowId: "kid"})))
	equal(t, "the code", as[*client.StepError](t, wait()).Code, "canceled")
	f.wantState(failed)
	serveChild(f, func(context.Context, any) (any, error) { return nil, nil })
	must(t, f.await("orphan"))
}

func TestAChildIDThatIsTakenIsAConflict(t *testing.T) {
	f := start(t)
	must(t, f.Client().Start(t.Context(), "child", "stranger", nil))
	f.twice(func(ctx context.Context) {
		ok(t, errOf(client.StartChild[any](ctx, "first", "child", nil, client.ChildID("kid"))))
		for _, taken := range []string{"stranger", "kid", id} {
			wantIs(t, errOf(client.StartChild[any](ctx, "spawn", "child", nil, client.ChildID(taken))), client.ErrConflict, taken)
		}
	})
	f.cancel("no need")
	wantIs(t, f.await("kid"), client.ErrCanceled)
	equal(t, "the stranger's state", f.getOther("stranger").GetWorkflow().GetState(), pending)
}
