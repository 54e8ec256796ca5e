package checkpoint

import (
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

func workspaceUndoCommand(c *cli.Env) *cobra.Command {
	request := &stepkeepv1.UndoRestoreRequest{Saved: 1}
	var dirs dirFlag
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "undo ID",
		Short: "Give directories back what they held before a restore",
		Long: `Give directories back what they held before a restore. Only files change: the
workflow stays rewound. An undo is itself a restore, and can be undone.

A pending restore that has not touched a file is given up, and the workflow goes
on with its files as they are.`,
		Example: `  stepkeep workspace undo job-1 --dry-run
  stepkeep workspace undo job-1 --restore 2`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			earlier, err := r.Operator.GetRestore(ctx, &stepkeepv1.GetRestoreRequest{WorkflowId: id, Restore: request.GetRestore()})
			if err != nil {
				return err
			}
			request.WorkflowId = id
			request.Restore = earlier.GetRestore().GetNumber()
			request.RequestId = rand.Text()
			saved := savedStates(earlier.GetRestore(), request.GetSaved())
			untouched := len(earlier.GetRestore().GetSaved()) == 0 && len(earlier.GetRestore().GetPending()) > 0
			if untouched {
				return giveUpRestore(ctx, c, r, request, earlier, dryRun)
			}
			if len(saved) == 0 {
				return fmt.Errorf("restore %d of workflow %q saved no such state, so there is nothing to undo; "+
					"a restore saves one when it changes a file; see them in: %s",
					request.GetRestore(), id, c.Suggest("history", id))
			}
			targets, err := dirs.resolveTargets(saved)
			if err != nil {
				return err
			}
			if dryRun {
				if err := targets.compare(ctx, filesOf(r, id)); err != nil {
					return err
				}
				return c.Print(earlier, func(t *display.Table) {
					t.Row(fmt.Sprintf("would undo restore %d of workflow %q", request.GetRestore(), id))
					targets.fillPlans(t)
					fillDryRunOutcome(t, nil)
				}, targets.member())
			}
			// The workflow cannot go on while an undo is open, so check first that it can be carried out.
			if err := targets.requireLocal(); err != nil {
				return err
			}
			reply, err := r.Operator.UndoRestore(ctx, request)
			if err != nil {
				return err
			}
			return printRestore(ctx, c, r, id, reply.GetRestore(), targets)
		}),
	}
	cmdline.NumberFlag(cmd, "restore", 1, "undo restore number `N` (default the newest)", func(n uint32) { request.Restore = n })
	cmdline.NumberFlag(cmd, "saved", 1, "if it was cut off and begun again, go back to what try `N` found (default 1)",
		func(n uint32) { request.Saved = n })
	dirs.add(cmd)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "change nothing, and show the files that would change")
	return cmd
}

// giveUpRestore undoes a restore that has yet to touch a file.
func giveUpRestore(
	ctx context.Context, c *cli.Env, r *remote.Sidecar,
	request *stepkeepv1.UndoRestoreRequest, earlier *stepkeepv1.GetRestoreResponse, dryRun bool,
) error {
	what := fmt.Sprintf("%s of workflow %q, which has touched no file", display.Restore(earlier.GetRestore()), request.GetWorkflowId())
	if dryRun {
		return c.Print(earlier, func(t *display.Table) {
			t.Row("would give up " + what)
			fillDryRunOutcome(t, nil)
		}, restoreTargets{}.member())
	}
	reply, err := r.Operator.UndoRestore(ctx, request)
	if err != nil {
		return err
	}
	return c.Print(reply, func(t *display.Table) {
		t.Row("gave up " + what)
		t.Row("  the workflow stays rewound, and goes on with its files as they are")
	}, restoreTargets{}.member())
}

// savedStates returns the nth state that a restore saved of each directory. A restore that is
// cut off and begun again saves a state on each try.
func savedStates(restore *stepkeepv1.Restore, n uint32) (states []*stepkeepv1.Snapshot) {
	seen := map[string]uint32{}
	for _, s := range restore.GetSaved() {
		seen[s.GetEnvironment()]++
		if seen[s.GetEnvironment()] == n {
			states = append(states, s)
		}
	}
	return states
}
