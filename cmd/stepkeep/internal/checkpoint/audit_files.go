package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepkeep/stepkeep/client/workspace"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/workdir"
)

// This file compares the files on this machine with those of a checkpoint that is loaded or audited.

// warnOfFiles warns of each directory that does not hold the checkpoint's files. It returns
// every directory, with its differences.
func warnOfFiles(ctx context.Context, c *cli.Env, r *remote.Sidecar, id string, checkpoint *stepkeepv1.Checkpoint) (restoreTargets, error) {
	all, err := dirFlag(nil).resolveTargets(checkpoint.GetSnapshots())
	if err != nil {
		return nil, err
	}
	number := numberOf(checkpoint)
	for _, s := range all {
		if s.Elsewhere {
			c.Warn("checkpoint %s has files, but %s; bring them back with: %s",
				number, s.describeAbsence(), c.Suggest("rewind --restore --dir DIR", id, number))
			continue
		}
		differences, err := filesOf(r, id).Open(s.Directory).Differences(ctx, s.snapshot)
		if err != nil {
			s.Error = err.Error()
			c.Warn("the files in %s may not be those of checkpoint %s: %v", s.Directory, number, err)
		} else if len(differences) > 0 {
			s.add(differences...)
			c.Warn("the files in %s are not those of checkpoint %s, and differ in %s; take them back with: %s",
				s.Directory, number, workdir.ChangedPaths(differences), c.Suggest("rewind --restore", id, number))
		}
	}
	return all, nil
}

// auditedFiles are the directories that an audit's command is to examine.
type auditedFiles struct {
	targets restoreTargets
	files   workdir.Workflow
}

// filesToAudit checks that an audit's command would find the checkpoint's files. It first
// restores them into any directory from --dir that is absent or empty.
func filesToAudit(
	ctx context.Context, c *cli.Env, r *remote.Sidecar, id string, checkpoint *stepkeepv1.Checkpoint, dirs dirFlag,
) (*auditedFiles, error) {
	all, err := dirs.resolveTargets(checkpoint.GetSnapshots())
	if err != nil {
		return nil, err
	}
	a := &auditedFiles{targets: all, files: filesOf(r, id)}
	if err := all.requireLocal(); err != nil {
		return nil, err
	}
	if err := a.fill(ctx); err != nil {
		return nil, err
	}
	if err := a.requireUnchanged(ctx, false); err != nil {
		return nil, fmt.Errorf("%w, so an audit would not be of checkpoint %d; "+
			"audit a copy of its files by adding --dir with a new directory, or see: %s",
			err, checkpoint.GetNumber(), c.Suggest("workspace diff"+all.flags(), id, numberOf(checkpoint)))
	}
	if a.workingDirectory() == "" {
		err = a.refuseAnotherCopy()
	}
	return a, err
}

// fill restores the snapshot into each directory from --dir that is absent or empty.
func (a *auditedFiles) fill(ctx context.Context) error {
	for _, s := range a.targets {
		if !s.fromFlag {
			continue
		}
		dir := a.files.Open(s.Directory)
		missing, err := dir.Missing(ctx, s.snapshot)
		if missing {
			// The directory holds nothing, so there is no earlier state to record for an undo.
			err = dir.Restore(ctx, s.snapshot, func(*stepkeepv1.BlobRef) error { return nil })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// requireUnchanged returns an error if the files differ from the checkpoint's. Once the command
// has run, it allows added files, since the command may have made them.
func (a *auditedFiles) requireUnchanged(ctx context.Context, ran bool) error {
	for _, s := range a.targets {
		differences, err := a.files.Open(s.Directory).Differences(ctx, s.snapshot)
		if err != nil {
			return err
		}
		differences = slices.DeleteFunc(differences, func(c workspace.Change) bool { return ran && c.Kind == workspace.Remove })
		if len(differences) > 0 {
			return fmt.Errorf("the files in %q have changed in %s", s.Directory, workdir.ChangedPaths(differences))
		}
	}
	return nil
}

// workingDirectory returns where the command runs: the first directory from --dir, or "" for the current one.
func (a *auditedFiles) workingDirectory() string {
	for _, s := range a.targets {
		if s.fromFlag {
			return s.Directory
		}
	}
	return ""
}

// refuseAnotherCopy returns an error if the current directory looks like a second checkout of a
// workspace. The command would then test its files, and not those that were compared.
func (a *auditedFiles) refuseAnotherCopy() error {
	here, _ := os.Getwd() // If the directory is gone, no entry is found in it below.
	overlapsHere := func(s *restoreTarget) bool { return contains(here, s.Directory) || contains(s.Directory, here) }
	if slices.ContainsFunc(a.targets, overlapsHere) {
		return nil
	}
	for _, s := range a.targets {
		entries, _ := os.ReadDir(s.Directory) // It has just been read for the comparison.
		for _, entry := range entries {
			if _, err := os.Lstat(entry.Name()); err == nil && !strings.HasPrefix(entry.Name(), ".") {
				return fmt.Errorf("the checkpoint's files are in %q, but the command would find another %q here; "+
					"run it there, or add --dir . to audit this copy",
					s.Directory, entry.Name())
			}
		}
	}
	return nil
}

// contains reports whether path is dir or is below it, once symlinks are resolved.
func contains(dir, path string) bool {
	dir, dirErr := filepath.EvalSymlinks(dir)
	path, pathErr := filepath.EvalSymlinks(path)
	relative, err := filepath.Rel(dir, path)
	return errors.Join(dirErr, pathErr, err) == nil && filepath.IsLocal(relative)
}
