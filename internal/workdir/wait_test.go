package workdir_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/client/llm"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

type code = func(context.Context) error

func errOf[T any](_ T, err error) error { return err }

// afterFix runs a workflow that fixes the bug, saves a checkpoint and goes on with rest.
func (c *checkout) afterFix(ctx context.Context, rest ...code) error {
	return errOf(client.Execute(ctx, c.sidecar.Client(), "fix", func(ctx context.Context) (done bool, err error) {
		err = client.Do(ctx, "edit", func(context.Context) error { c.write(c.dir, "code", fixed); return nil })
		if err == nil {
			_, err = client.Checkpoint(ctx, "fixed", 0, client.Workspace(c.dir))
		}
		for _, next := range rest {
			if err == nil {
				err = next(ctx)
			}
		}
		return true, err
	}))
}

func (c *checkout) push(opts ...client.StepOption) code {
	return func(ctx context.Context) error {
		return client.Do(ctx, "push", func(context.Context) error { c.pushed = true; return nil }, append(opts, client.AtMostOnce())...)
	}
}

func (c *checkout) reset() { c.git("reset", "-q", "--hard") }

func (c *checkout) wantLost(err error) {
	c.Helper()
	if !errors.Is(err, client.ErrParked) || !strings.Contains(err.Error(), "has lost the changes") || c.pushed {
		c.Fatalf("got %v, want a park for lost changes", err)
	}
}

// waiting returns the step that waits, once there is one.
func (c *checkout) waiting() *pb.Step {
	var steps []*pb.Step
	poll.Until(c, "a step waits", func() bool {
		reply, _ := c.sidecar.Operator().ListSteps(c.Context(), &pb.ListStepsRequest{WorkflowId: "fix", State: pb.StepState_STEP_STATE_WAITING})
		steps = reply.GetSteps()
		return len(steps) > 0
	})
	return steps[0]
}

// endWait ends a wait of any kind.
func (c *checkout) endWait(step *pb.Step) {
	switch {
	case step.GetApprovalId() != "":
		request := &pb.DecideApprovalRequest{ApprovalId: step.GetApprovalId(), Decision: pb.Decision_DECISION_APPROVE}
		c.check(errOf(c.sidecar.Operator().DecideApproval(c.Context(), request)))
	case step.GetSignal() != "":
		c.check(c.sidecar.Client().Signal(c.Context(), "fix", "go", true))
	default:
		c.sidecar.Skip(time.Hour)
	}
}

// during runs the workflow, and calls meanwhile while it waits.
func (c *checkout) during(meanwhile func(), rest ...code) error {
	ended := make(chan error, 1)
	go func() { ended <- c.afterFix(c.Context(), rest...) }()
	step := c.waiting()
	meanwhile()
	c.endWait(step)
	return <-ended
}

func receive(ctx context.Context) error { return errOf(client.Receive[bool](ctx, "go", 0)) }

func TestStepsThatRunNoneOfTheUsersCodeExplainNoLoss(t *testing.T) {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer model.Close()
	c := newCheckout(t)
	notes := c.sidecar.Client().Memory("notes")
	now := func(ctx context.Context, _ int) (time.Time, error) { return client.Now(ctx) }
	harmless := []code{
		func(ctx context.Context) error { return errOf(client.Now(ctx)) },
		func(ctx context.Context) error { return errOf(client.NewID(ctx)) },
		func(ctx context.Context) error { return client.Sleep(ctx, "nap", 0) },
		func(ctx context.Context) error { return errOf(notes.Put(ctx, "k", 1)) },
		func(ctx context.Context) error { return errOf(notes.Get(ctx, "k", new(int))) },
		func(ctx context.Context) error { return errOf(client.Map(ctx, "each", []int{1, 2}, 2, now)) },
		func(ctx context.Context) error {
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, model.URL+"/v1/chat/completions", strings.NewReader("{}"))
			reply, err := (&http.Client{Transport: &llm.Transport{}}).Do(request)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			return errOf(io.ReadAll(reply.Body))
		},
		c.push(client.RequireApproval("push")),
	}
	first, leave := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- c.afterFix(first, harmless...) }()
	gate := c.waiting()
	leave()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	c.reset()
	c.endWait(gate)
	c.wantLost(c.afterFix(t.Context(), harmless...))
}

func TestAnAgentThatStaysRunningIsCheckedWhenItsWaitEnds(t *testing.T) {
	for name, rest := range map[string]func(*checkout) []code{
		"a signal": func(c *checkout) []code { return []code{receive, c.push()} },
		"a gate":   func(c *checkout) []code { return []code{c.push(client.RequireApproval("push"))} },
		"a sleep": func(c *checkout) []code {
			return []code{func(ctx context.Context) error { return client.Sleep(ctx, "nap", time.Hour) }, c.push()}
		},
		"an approval": func(c *checkout) []code {
			return []code{func(ctx context.Context) error { return errOf(client.RequestApproval(ctx, "ok", "push")) }, c.push()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCheckout(t)
			c.wantLost(c.during(c.reset, rest(c)...))
			c.check(errOf(c.sidecar.Operator().ResumeWorkflow(t.Context(), &pb.ResumeWorkflowRequest{WorkflowId: "fix"})))
			c.check(c.afterFix(t.Context(), rest(c)...))
		})
	}
}

func TestALossDuringAWaitThatIsCutOffIsNotSavedOver(t *testing.T) {
	c := newCheckout(t)
	giveUp := func(ctx context.Context) error {
		soon, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			defer cancel()
			c.waiting()
			c.reset()
		}()
		_ = receive(soon)
		return errOf(client.Checkpoint(ctx, "later", 0, client.Workspace(c.dir)))
	}
	c.wantLost(c.afterFix(t.Context(), giveUp, c.push()))
}

func TestOtherEditsDuringAWaitDoNotParkAnAgentThatStaysRunning(t *testing.T) {
	c := newCheckout(t)
	c.check(c.during(func() { c.write(c.dir, "code", "one\na better fix\nthree\n") }, receive, c.push()))
}

func TestAnAgentMayUndoItsOwnChangeBeforeAWait(t *testing.T) {
	c := newCheckout(t)
	undo := func(ctx context.Context) error {
		return client.Do(ctx, "undo", func(context.Context) error { c.reset(); return nil })
	}
	c.check(c.during(func() {}, undo, receive, c.push()))
}

func TestALoadSaysWhichDirectoriesHaveChanged(t *testing.T) {
	c := newCheckout(t)
	c.begin()
	want := func(changed ...string) {
		t.Helper()
		loaded, err := client.LoadCheckpoint[int](t.Context(), c.sidecar.Client(), "fix")
		if err != nil || !slices.Equal(loaded.ChangedDirectories, changed) {
			t.Fatalf("got %q and %v, want %q", loaded.ChangedDirectories, err, changed)
		}
	}
	want()
	c.reset()
	want(c.dir)
	c.check(os.RemoveAll(c.dir))
	want(c.dir)
}

func TestACheckpointInAFinishedRaceIsCheckedButItsDirectoryMayGo(t *testing.T) {
	c := newCheckout(t)
	race := func(ctx context.Context) error {
		_, _, err := client.Race(ctx, "best", func(ctx context.Context) (client.Mark, error) {
			return client.Checkpoint(ctx, "won", 0, client.Workspace(c.dir))
		})
		return err
	}
	first, leave := context.WithCancel(t.Context())
	_ = c.afterFix(first, race, func(context.Context) error { leave(); return nil })
	c.reset()
	c.wantLost(c.afterFix(t.Context(), race, c.push()))

	c = newCheckout(t)
	c.check(c.during(func() { c.check(os.RemoveAll(c.dir)) }, race, receive, c.push()))
}
