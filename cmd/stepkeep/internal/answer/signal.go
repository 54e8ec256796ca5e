package answer

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Signal returns the command "stepkeep signal".
func Signal(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.SignalWorkflowRequest{}
	var value input.Document
	cmd := &cobra.Command{
		Use:        "signal ID NAME [JSON]",
		SuggestFor: []string{"send"},
		Short:      "Send a workflow a signal",
		Long: `Send a workflow a signal, whose value is JSON, or null if there is none.
Signals of one name queue in order until a step takes them.`,
		Example: `  stepkeep signal order-7 shipped '{"parcel": "P-19"}'
  stepkeep signal order-7 paid --file payment.json --dedup-id evt_123`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			name := args[1]
			request.WorkflowId = id
			request.Signal = name
			data, err := value.Read(args[2:]...)
			if err != nil {
				return err
			}
			// A mistyped ID must not leave a large value stored under that ID.
			before, err := r.Operator.GetWorkflow(ctx, &stepkeepv1.GetWorkflowRequest{WorkflowId: id})
			if err != nil {
				return err
			}
			request.Value, err = r.OptionalJSON(ctx, id, data)
			if err != nil {
				return err
			}
			// Without a dedup ID, a resend to the next sidecar would be a second signal.
			madeUpID := r.FailsOver && request.GetDedupId() == ""
			if madeUpID {
				request.DedupId = rand.Text()
			}
			reply, err := r.Agent.SignalWorkflow(ctx, request)
			if err != nil {
				return err
			}
			if madeUpID {
				reply.Duplicate = false // Only this command's own resend can have had that ID.
			}
			return c.Print(reply, func(t *display.Table) {
				if reply.GetDuplicate() {
					t.Row(fmt.Sprintf("workflow %q has had a signal %q with this --dedup-id, so this one was dropped", id, name))
					return
				}
				t.Row(fmt.Sprintf("sent signal %q to workflow %q", name, id))
				if awaited := remote.AwaitedSignals(before); len(awaited) > 0 && !slices.Contains(awaited, name) {
					t.Row(fmt.Sprintf("  it is queued: the workflow was waiting for %q", awaited))
				}
			})
		}),
	}
	value.FileFlag(cmd, "file", "its value is the JSON in `FILE`")
	cmdline.NonEmptyFlag(cmd, &request.DedupId, "dedup-id", "drop any later signal of this name with the same `KEY`")
	return cmd
}
