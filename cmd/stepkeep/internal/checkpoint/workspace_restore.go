package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/client/workspace"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/shell"
)

func workspaceRestoreCommand(c *cli.Env) *cobra.Command {
	var dirs dirFlag
	cmd := &cobra.Command{
		Use:   "restore ID",
		Short: "Carry out the restore that a rewind, a fork or an undo has left pending",
		Long: `Carry out the restore that a rewind, a fork or an undo has left pending. What the
directory holds is saved first, for "stepkeep workspace undo". If this is cut
off, run it again.`,
		Example: `  stepkeep workspace restore job-1
  stepkeep workspace restore job-1b --dir ./second-try`,
		Args:              cmdline.ArgsOfUse,
		ValidArgsFunction: c.CompleteArgs,
		RunE: c.WithRemote(func(ctx context.Context, r *remote.Sidecar, args []string) error {
			id := args[0]
			ledger, err := r.Ledger(ctx, id)
			if err != nil {
				return err
			}
			w := ledger.GetWorkflow()
			pending := ledger.GetRestore()
			if pending == nil {
				return fmt.Errorf("workflow %q has no restore pending; to take its files back to a checkpoint: %s",
					id, c.Suggest("rewind --restore", id, "CHECKPOINT"))
			}
			targets, err := dirs.resolveTargets(pending.GetPending())
			if err != nil {
				return err
			}
			if len(targets) == 0 {
				return fmt.Errorf("environment %q of workflow %q is not a directory, so only its agent can restore it; run that",
					pending.GetPending()[0].GetEnvironment(), id)
			}
			if err := checkTargets(ctx, c, r, w, targets); err != nil {
				return err
			}
			return printRestore(ctx, c, r, id, pending, targets)
		}),
	}
	dirs.add(cmd)
	return cmd
}

// checkTargets refuses a restore that would race with an agent, or go to the wrong directory.
// The restore would be recorded as done, so the agent would then trust the wrong files.
func checkTargets(ctx context.Context, c *cli.Env, r *remote.Sidecar, w *stepkeepv1.Workflow, targets restoreTargets) error {
	id := w.GetWorkflowId()
	if w.GetOwner() != "" && len(targets) > 0 {
		return fmt.Errorf("workflow %q is being executed, and its agent restores its own files; to do that from here, first: %s",
			id, c.Suggest("pause", id))
	}
	if err := targets.requireLocal(); err != nil {
		return err
	}
	if w.GetForkedFrom() == "" {
		return nil
	}
	// A fork's checkpoints name the original's directories.
	original, err := findWorkspace(ctx, r, w.GetForkedFrom(), "")
	if err != nil && !remote.IsRefusal(err, stepkeepv1.Reason_REASON_NOT_FOUND) {
		return err
	}
	for _, s := range targets {
		sameDirectory := func(o *stepkeepv1.Snapshot) bool { return string(o.GetDirectory()) == s.Directory }
		if !s.fromFlag && slices.ContainsFunc(original.GetSnapshots(), sameDirectory) {
			return fmt.Errorf("workflow %q is a fork, and %q is the directory of its original, %q; say where its files go with --dir",
				id, s.Directory, w.GetForkedFrom())
		}
	}
	return nil
}

func printRestore(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, id string, pending *stepkeepv1.Restore, targets restoreTargets,
) error {
	restore, err := restoreFiles(ctx, c, r, id, pending, targets)
	if err != nil {
		return err
	}
	return c.Print(&stepkeepv1.RecordRestoreResponse{Restore: restore}, func(t *display.Table) {
		t.Row(fmt.Sprintf("workflow %q, %s", id, display.Restore(restore)))
		fillRestore(c, t, id, restore, targets)
	}, targets.member())
}

// restoreFiles restores each target, and returns the restore as the sidecar then has it.
func restoreFiles(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, id string, restore *stepkeepv1.Restore, targets restoreTargets,
) (*stepkeepv1.Restore, error) {
	record := func(request *stepkeepv1.RecordRestoreRequest) error {
		request.WorkflowId = id
		request.Restore = restore.GetNumber()
		reply, err := r.Agent.RecordRestore(ctx, request)
		restore = reply.GetRestore()
		return r.Explain(err)
	}
	for _, s := range targets {
		if !s.fromFlag {
			c.Warn("writing to %s, the directory on record", s.Directory)
		}
		dir := filesOf(r, id).Open(s.Directory, workspace.Continuing(restore))
		err := s.compare(ctx, dir)
		if err == nil {
			snapshot := &stepkeepv1.Snapshot{Environment: s.Environment, Blob: s.snapshot, Directory: []byte(s.Directory)}
			err = restoreAndRecord(ctx, dir, snapshot, record)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; fix the cause, then: %s", err, c.Suggest("workspace restore"+targets.flags(), id))
		}
		s.Restored = true
	}
	return restore, nil
}

// restoreAndRecord restores a snapshot into dir. It calls record once the old files are saved, and again when it is done.
func restoreAndRecord(
	ctx context.Context, dir *workspace.Dir, target *stepkeepv1.Snapshot, record func(*stepkeepv1.RecordRestoreRequest) error,
) error {
	err := dir.Restore(ctx, target.GetBlob(), func(undo *stepkeepv1.BlobRef) error {
		saved := &stepkeepv1.Snapshot{Environment: target.GetEnvironment(), Blob: undo, Directory: target.GetDirectory()}
		return record(&stepkeepv1.RecordRestoreRequest{Stage: &stepkeepv1.RecordRestoreRequest_Saved{Saved: saved}})
	})
	if err != nil {
		return err
	}
	return record(&stepkeepv1.RecordRestoreRequest{Stage: &stepkeepv1.RecordRestoreRequest_Restored{Restored: target.GetEnvironment()}})
}

// flags returns the --dir flags that repeat the user's choice for the targets that are still to be restored.
func (all restoreTargets) flags() (flags string) {
	for _, s := range all {
		if s.fromFlag && !s.Restored {
			flags += " --dir " + shell.Quote(s.Environment+"="+s.Directory)
		}
	}
	return flags
}

// fillRestore says which files have gone back, and when the others will.
func fillRestore(c *cli.Env, t *display.Table, id string, restore *stepkeepv1.Restore, targets restoreTargets) {
	for _, s := range targets {
		if !s.Restored {
			t.Row(fmt.Sprintf("  the files in %s are unchanged: they go back when its agent next reaches the checkpoint, "+
				"or now with: %s", s.Directory, c.Suggest("workspace restore", id)))
			continue
		}
		t.Row(fmt.Sprintf("  restored %s: %s",
			s.Directory, cmp.Or(s.countChanges("created", "modified", "removed"), "no file had to change")))
		for _, change := range s.Changes {
			if change.Kind == workspace.Leave.String() {
				t.Row(fmt.Sprintf("    left alone: %s (%s)", change.Path, change.Reason))
			}
		}
		s.fillCommands(t)
	}
	for _, s := range restore.GetPending() {
		if !isWorkspace(s) {
			t.Row(fmt.Sprintf("  environment %q goes back when its agent next reaches the checkpoint", s.GetEnvironment()))
		}
	}
	if len(restore.GetSaved()) > 0 {
		t.Row("  to get back what was there: " + c.Suggest(fmt.Sprint("workspace undo --restore ", restore.GetNumber()), id))
	}
}
