package checkpoint

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Fork returns the command "stepkeep fork".
func Fork(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.ForkWorkflowRequest{}
	cmd := &cobra.Command{
		Use:        "fork ID CHECKPOINT NEW_ID",
		SuggestFor: []string{"copy", "clone", "branch"},
		Short:      "Copy a workflow up to a checkpoint, to try another path or version",
		Long: `Copy a workflow up to a checkpoint, to try another path or version. The original
is left as it is. The copy has new idempotency keys, so it must be told to keep
or redo each effect that the original has had since the checkpoint.

Repeating the command finishes a copy that was cut off.`,
		Example: `  stepkeep fork job-1 3 job-1b --dry-run
  stepkeep fork job-1 3 job-1b --version v2 --keep-effects`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			request.WorkflowId = id
			request.Checkpoint = args[1]
			request.ForkId = args[2]
			request.RequestId = rand.Text()
			reply, err := r.Operator.ForkWorkflow(ctx, request)
			if remote.IsRefusal(err, stepkeepv1.Reason_REASON_WRONG_STATE) && !request.GetDryRun() {
				// A dry run can say more than the refusal. If it fails too, the refusal is reported alone.
				request.DryRun = true
				preview, _ := r.Operator.ForkWorkflow(ctx, request)
				obstacle := refuseOnObstacle(c, preview.GetCut())
				return cmp.Or(obstacle, err)
			}
			if err != nil {
				return err
			}
			cut := reply.GetCut()
			for _, s := range cut.GetCheckpoint().GetSnapshots() {
				if isWorkspace(s) {
					c.Warn("%s is the original's directory, so give the fork's agent another; "+
						"it gets its files at the checkpoint, or with: %s",
						s.GetDirectory(), c.Suggest("workspace restore --dir DIR", request.GetForkId()))
				}
			}
			return c.Print(reply, func(t *display.Table) {
				what := fmt.Sprintf("workflow %q as %q at checkpoint %s", id, request.GetForkId(), display.Checkpoint(cut.GetCheckpoint()))
				if request.GetDryRun() {
					t.Row("would fork " + what)
					t.Row("  would leave out " + display.Cut(cut))
					display.FillCut(t, cut)
					fillDryRunOutcome(t, cut)
					return
				}
				t.Row("forked " + what)
				t.Row("  left out " + display.Cut(cut))
				c.FillChange(ctx, r, t, reply.GetWorkflow())
			})
		}),
	}
	cmdline.NonEmptyFlag(cmd, &request.Version, "version", "the `VERSION` of the code that is to run the copy (default the original's)")
	request.Effects = effectFlags(c, cmd)
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "change nothing, and show the steps and effects that would be left out")
	return cmd
}
