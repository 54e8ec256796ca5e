package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func workspaceDiffCommand(c *cli.Env) *cobra.Command {
	var dirs dirFlag
	cmd := &cobra.Command{
		Use:   "diff ID [CHECKPOINT]",
		Short: "List the files that going back to a checkpoint would change",
		Long: `List the files that going back to a checkpoint would change. The default is the
newest checkpoint that has a workspace. Nothing is written.`,
		Example: `  stepkeep workspace diff job-1
  stepkeep workspace diff job-1 3 --dir ./copy`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			checkpoint, err := findWorkspace(ctx, r, id, cmdline.OptionalArg(args, 1))
			if err != nil {
				return err
			}
			if !hasWorkspace(checkpoint) {
				which := "no checkpoint has a"
				if len(args) > 1 {
					which = "checkpoint " + numberOf(checkpoint) + " has no"
				}
				return fmt.Errorf("in workflow %q, %s workspace; see: %s", id, which, c.Suggest("checkpoint list", id))
			}
			targets, err := dirs.resolveTargets(checkpoint.GetSnapshots())
			if err != nil {
				return err
			}
			if err := targets.requireLocal(); err != nil {
				return err
			}
			if err := targets.compare(ctx, filesOf(r, id)); err != nil {
				return err
			}
			return c.Print(nil, func(t *display.Table) {
				t.Row("to go back to checkpoint " + display.Checkpoint(checkpoint))
				targets.fillPlans(t)
			}, display.Member{Name: "checkpoint", Value: checkpoint}, targets.member())
		}),
	}
	dirs.add(cmd)
	return cmd
}

func hasWorkspace(checkpoint *stepkeepv1.Checkpoint) bool {
	return slices.ContainsFunc(checkpoint.GetSnapshots(), isWorkspace)
}

// findWorkspace returns the named checkpoint, or else the newest with a workspace if there is one.
func findWorkspace(ctx context.Context, r *remote.Sidecar, id, named string) (found *stepkeepv1.Checkpoint, err error) {
	if named != "" {
		loaded, err := loadCheckpoint(ctx, r, id, named)
		return loaded.GetCheckpoint(), err
	}
	err = r.EachCheckpoint(ctx, &stepkeepv1.ListCheckpointsRequest{WorkflowId: id}, func(checkpoint *stepkeepv1.Checkpoint) bool {
		found = checkpoint
		return !hasWorkspace(found)
	})
	return found, err
}
