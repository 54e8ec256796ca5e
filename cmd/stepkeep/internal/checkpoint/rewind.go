package checkpoint

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Rewind returns the command "stepkeep rewind".
func Rewind(c *cli.Env) *cobra.Command {
	terms := &stepkeepv1.RewindTerms{}
	var dirs dirFlag
	var restore bool
	cmd := &cobra.Command{
		Use:        "rewind ID CHECKPOINT",
		SuggestFor: []string{"rollback", "revert", "reset"},
		Short:      "Take a workflow, and its files, back to a checkpoint",
		Long: `Take a workflow back to a checkpoint. The steps since are set aside, and stay
readable. Its files go back when its agent next reaches the checkpoint, or at
once with --restore.

A rewind undoes no effect: a guarded step, a child or a write to memory. It is
refused until it is told to keep or redo each.`,
		Example: `  stepkeep rewind job-1 @trusted --dry-run
  stepkeep rewind job-1 3 --note 'the migration drops a column' --keep send-email --restore`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			if len(dirs) > 0 && !terms.GetDryRun() && !restore {
				return cmdline.Usage(errors.New("--dir needs --restore or --dry-run: " +
					"an agent restores into the directory that its code names"))
			}
			terms.Checkpoint = args[1]
			request := &stepkeepv1.RewindWorkflowRequest{WorkflowId: args[0], Terms: terms}
			return rewind(ctx, c, r, request, dirs, restore)
		}),
	}
	cmd.Flags().Var((*cmdline.TextFlag)(&terms.Note), "note", "`TEXT` that says what went wrong, for the next try to read")
	terms.Effects = effectFlags(c, cmd)
	cmd.Flags().BoolVar(&terms.DryRun, "dry-run", false, "change nothing, and show the steps, effects and files that would change")
	cmd.Flags().BoolVar(&restore, "restore", false, "restore its files now, on this machine")
	dirs.add(cmd)
	return cmd
}

// rewind always makes a dry run first, which finds whatever would stop the rewind or the restore
// before either begins. With restore, it then restores the files on this machine too.
func rewind(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, request *stepkeepv1.RewindWorkflowRequest, dirs dirFlag, restore bool,
) error {
	id := request.GetWorkflowId()
	terms := request.GetTerms()
	onlyDryRun := terms.GetDryRun()
	terms.DryRun = true
	preview, err := r.Operator.RewindWorkflow(ctx, request)
	if err != nil {
		return err
	}
	checkpoint := preview.GetCut().GetCheckpoint()
	targets, err := dirs.resolveTargets(checkpoint.GetSnapshots())
	if err != nil {
		return err
	}
	if left := preview.GetCut().GetEnvironmentsLeft(); len(left) > 0 {
		c.Warn("checkpoint %d has no snapshot of %q, which does not go back with it; for those that have one, see: %s",
			checkpoint.GetNumber(), left, c.Suggest("checkpoint list", id))
	}
	if onlyDryRun {
		return printRewindPreview(ctx, c, r, preview, targets)
	}
	if err := refuseOnObstacle(c, preview.GetCut()); err != nil {
		return err
	}
	if restore {
		if err := checkTargets(ctx, c, r, preview.GetWorkflow(), targets); err != nil {
			return err
		}
	}

	terms.DryRun = false
	terms.Checkpoint = numberOf(checkpoint)
	terms.RequestId = rand.Text()
	request.Seen = remote.SeenAs(preview.GetWorkflow())
	reply, err := r.Operator.RewindWorkflow(ctx, request)
	if err != nil {
		return err
	}
	if restore && reply.GetRestore() != nil {
		reply.Restore, err = restoreFiles(ctx, c, r, id, reply.GetRestore(), targets)
		if err != nil {
			return fmt.Errorf("workflow %q is rewound, but its files are not: %w", id, err)
		}
	}
	return c.Print(reply, func(t *display.Table) {
		t.Row(fmt.Sprintf("rewound workflow %q to checkpoint %s", id, display.Checkpoint(checkpoint)))
		t.Row("  set aside " + display.Cut(reply.GetCut()))
		if restore && len(targets) == 0 {
			t.Row("  the checkpoint has no workspace, so no file was changed")
		}
		fillRestore(c, t, id, reply.GetRestore(), targets)
		c.FillChange(ctx, r, t, reply.GetWorkflow())
	}, targets.member())
}

func printRewindPreview(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, preview *stepkeepv1.RewindWorkflowResponse, targets restoreTargets,
) error {
	id := preview.GetWorkflow().GetWorkflowId()
	cut := preview.GetCut()
	if err := targets.compare(ctx, filesOf(r, id)); err != nil {
		return err
	}
	return c.Print(preview, func(t *display.Table) {
		t.Row(fmt.Sprintf("would rewind workflow %q to checkpoint %s", id, display.Checkpoint(cut.GetCheckpoint())))
		t.Row("  would set aside " + display.Cut(cut))
		if n := cut.GetSignalCount(); n > 0 {
			t.Row("  would return " + display.Count(n, "signal") + " to the queue")
		}
		for _, s := range cut.GetCheckpoint().GetSnapshots() {
			if !isWorkspace(s) {
				t.Row(fmt.Sprintf("  its agent would restore the environment %q", s.GetEnvironment()))
			}
		}
		display.FillCut(t, cut)
		targets.fillPlans(t)
		fillDryRunOutcome(t, cut)
	}, targets.member())
}
