package inspect

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Watch returns the command "stepkeep watch".
func Watch(c *cli.Env) *cobra.Command {
	w := &watcher{env: c}
	cmd := &cobra.Command{
		Use:        "watch ID",
		SuggestFor: []string{"follow", "tail"},
		Short:      "Follow a workflow's progress and events until it ends",
		Long: `Follow a workflow's progress and events until it ends, however it ends.

If the sidecar goes away, watch waits for it and goes on from the same event.`,
		Example: `  stepkeep watch order-7
  stepkeep watch order-7 --from 1`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			return w.watch(ctx, r, args[0])
		}),
	}
	cmd.Flags().Uint64Var(&w.next, "from", 0, "begin with event number `N` (default the next one to happen)")
	return cmd
}

// A watcher keeps its place in a workflow's history from one stream to the next.
type watcher struct {
	env *cli.Env
	// next is the first event not yet shown, or 0 until that is known.
	next uint64
	// workflow is the latest summary, or nil before the first.
	workflow *stepkeepv1.Workflow
	// disconnected says that the loss of the sidecar has been reported.
	disconnected bool
	// newWait says that a wait may have begun since the waits were last shown.
	newWait bool
}

func (w *watcher) watch(ctx context.Context, r *remote.Sidecar, id string) error {
	for {
		stream, err := r.Operator.WatchWorkflow(ctx, &stepkeepv1.WatchWorkflowRequest{WorkflowId: id, FromSequence: w.next})
		if err == nil {
			err = remote.Receive(stream, func(update *stepkeepv1.WatchWorkflowResponse) error { return w.show(ctx, r, update) })
		}
		if w.finished() {
			w.summarize()
			return nil
		}
		if !remote.IsLoss(err) || w.workflow == nil {
			return err
		}
		if !w.disconnected {
			w.disconnected = true
			w.env.WarnLost(r)
		}
		time.Sleep(remote.ReconnectDelay)
	}
}

// finished says whether the workflow has ended and its last event has been shown.
func (w *watcher) finished() bool {
	return display.HasEnded(w.workflow.GetState()) && w.next > w.workflow.GetSequence()
}

func (w *watcher) show(ctx context.Context, r *remote.Sidecar, update *stepkeepv1.WatchWorkflowResponse) error {
	before := w.workflow
	now := update.GetWorkflow()
	if before != nil && !proto.Equal(before.GetCreateTime(), now.GetCreateTime()) {
		id := now.GetWorkflowId()
		return fmt.Errorf("workflow %q was deleted, and a new one has its ID; to follow that: %s", id, w.env.Suggest("watch --from 1", id))
	}
	if w.disconnected {
		w.disconnected = false
		w.env.Warn("the sidecar is back")
	}
	w.workflow = now
	if events := update.GetEvents(); len(events) > 0 {
		w.next = events[len(events)-1].GetSequence() + 1
	} else if w.next == 0 {
		w.next = now.GetSequence() + 1
	}

	if w.env.JSON {
		return display.JSONLine(w.env.Stdout, update)
	}
	if before == nil && !display.HasEnded(now.GetState()) {
		w.summarize()
	}
	w.newWait = w.newWait || before == nil
	for _, e := range update.GetEvents() {
		display.Event(w.env.Stdout, e)
		w.newWait = w.newWait || e.GetChange().GetStepWaiting() != nil
	}
	if w.newWait && w.next > now.GetSequence() {
		w.newWait = false
		w.showWaits(ctx, r)
	}
	return w.env.Stdout.Err
}

// showWaits prints the commands that end the workflow's waits. It ignores an error, which the stream will report too.
func (w *watcher) showWaits(ctx context.Context, r *remote.Sidecar) {
	if w.workflow.GetWaitingSteps() == 0 {
		return
	}
	id := w.workflow.GetWorkflowId()
	reply, _ := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
	for _, next := range w.env.NextForWaits(id, reply.GetOpenSteps()...) {
		display.Line(w.env.Stdout, "  %s", next)
	}
}

func (w *watcher) summarize() {
	if w.env.JSON {
		return
	}
	line := cli.StateSentence(w.workflow)
	if progress := display.Progress(w.workflow.GetProgress()); progress != "" {
		line += ", at " + progress
	}
	if park := w.workflow.GetPark(); park != nil {
		line += ": " + park.GetMessage()
	} else if w.workflow.GetState() == stepkeepv1.WorkflowState_WORKFLOW_STATE_FAILED {
		line += "; see: " + w.env.Suggest("status", w.workflow.GetWorkflowId())
	}
	display.Line(w.env.Stdout, "%s", line)
}
