package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepkeep/stepkeep/client/workspace"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display"
	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote"
	stepkeepv1 "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/workdir"
)

func blobsOf(r *remote.Sidecar, workflowID string) blob.Store {
	transfer := func(ctx context.Context, try func(context.Context) error) error {
		err := r.Resend(ctx, func() error { return try(ctx) })
		return r.Explain(err)
	}
	return blob.Store{Agent: r.Agent, WorkflowID: workflowID, Transfer: transfer}
}

func filesOf(r *remote.Sidecar, workflowID string) workdir.Workflow {
	return workdir.Workflow{Blobs: blobsOf(r, workflowID), Operator: r.Operator}
}

// A restoreTarget is the directory that a workspace's snapshot is compared with, or restored
// into. Its exported fields are what --json prints.
type restoreTarget struct {
	Environment string `json:"environment"`
	Directory   string `json:"directory"`
	// Elsewhere says that the directory is the recorded one, and is not on this machine.
	Elsewhere bool         `json:"elsewhere"`
	Changes   []fileChange `json:"changes"`
	Restored  bool         `json:"restored"`
	// Error says why a load could not compare the directory.
	Error string `json:"error,omitempty"`

	snapshot *stepkeepv1.BlobRef
	// fromFlag says that the directory came from --dir, and not from the journal.
	fromFlag bool
}

type fileChange struct {
	Path   string `json:"path"`
	Kind   string `json:"kind"`
	Reason string `json:"reason"`
	// Command takes back a HEAD that has moved.
	Command string `json:"command,omitempty"`
}

type restoreTargets []*restoreTarget

func isWorkspace(s *stepkeepv1.Snapshot) bool { return len(s.GetDirectory()) > 0 }

// A dirFlag is the values of --dir.
type dirFlag []string

func (f *dirFlag) add(cmd *cobra.Command) {
	cmdline.PathsFlag(cmd, (*[]string)(f), "dir", "use `DIR` in place of the recorded directory; with several workspaces, NAME=DIR")
}

// resolveTargets returns a target for each snapshot of a workspace. Its directory is the one
// that --dir gives, or else the one on record.
func (f dirFlag) resolveTargets(snapshots []*stepkeepv1.Snapshot) (restoreTargets, error) {
	all := restoreTargets{}
	for _, s := range snapshots {
		if isWorkspace(s) {
			all = append(all, recordedTarget(s))
		}
	}
	for _, value := range f {
		if err := all.redirect(value); err != nil {
			return nil, err
		}
	}
	for i, s := range all {
		for _, other := range all[:i] {
			if s.Directory == other.Directory && (s.fromFlag || other.fromFlag) {
				return nil, fmt.Errorf("%q and %q cannot share the directory %q", other.Environment, s.Environment, s.Directory)
			}
		}
	}
	return all, nil
}

func recordedTarget(s *stepkeepv1.Snapshot) *restoreTarget {
	dir := string(s.GetDirectory())
	_, err := os.Stat(dir)
	return &restoreTarget{
		Environment: s.GetEnvironment(),
		Directory:   dir,
		Elsewhere:   !filepath.IsAbs(dir) || errors.Is(err, fs.ErrNotExist),
		Changes:     []fileChange{},
		snapshot:    s.GetBlob(),
	}
}

// redirect applies one value of --dir, which is NAME=DIR, or only DIR if there is one workspace.
func (all restoreTargets) redirect(value string) error {
	var names []string
	for _, s := range all {
		names = append(names, s.Environment)
	}
	name, dir, named := strings.Cut(value, "=")
	var target *restoreTarget
	switch {
	case named && slices.Contains(names, name):
		target = all[slices.Index(names, name)]
	case len(all) == 1:
		target = all[0]
		dir = value
	case len(all) == 0:
		return errors.New("there is no workspace for --dir to stand for")
	default:
		return fmt.Errorf("there are several workspaces, so write --dir NAME=DIR, where NAME is one of %q", names)
	}
	abs, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if dir == "" || target.fromFlag {
		return fmt.Errorf("give %q one directory with --dir", target.Environment)
	}
	target.Directory = abs
	target.Elsewhere = false
	target.fromFlag = true
	return nil
}

// compare finds the changes that a restore would make to each target that is on this machine.
func (all restoreTargets) compare(ctx context.Context, files workdir.Workflow) error {
	for _, s := range all {
		if s.Elsewhere {
			continue
		}
		if err := s.compare(ctx, files.Open(s.Directory)); err != nil {
			return err
		}
	}
	return nil
}

func (s *restoreTarget) compare(ctx context.Context, dir *workspace.Dir) error {
	changes, err := dir.Plan(ctx, s.snapshot)
	s.add(changes...)
	return err
}

func (s *restoreTarget) add(changes ...workspace.Change) {
	for _, change := range changes {
		s.Changes = append(s.Changes, fileChange{
			Path:    change.Path,
			Kind:    change.Kind.String(),
			Reason:  change.Reason,
			Command: change.Command,
		})
	}
}

func (all restoreTargets) member() display.Member {
	return display.Member{Name: "workspaces", Value: all}
}

// countChanges returns a summary such as "2 to create, 1 to remove", or "" if nothing changes.
// Its arguments are the words for each kind of change.
func (s *restoreTarget) countChanges(create, modify, remove string) string {
	counts := map[string]int{}
	for _, change := range s.Changes {
		counts[change.Kind]++
	}
	wording := []string{create, modify, remove}
	var parts []string
	for i, kind := range []workspace.ChangeKind{workspace.Create, workspace.Modify, workspace.Remove} {
		if n := counts[kind.String()]; n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", wording[i]))
		}
	}
	return strings.Join(parts, ", ")
}

func (s *restoreTarget) describeAbsence() string {
	return fmt.Sprintf("the directory %q of %q is not on this machine", s.Directory, s.Environment)
}

// requireLocal returns an error if a recorded directory is not on this machine.
func (all restoreTargets) requireLocal() error {
	for _, s := range all {
		if s.Elsewhere {
			return fmt.Errorf("%s; run this where it is, or name a directory here, which need not exist, with --dir", s.describeAbsence())
		}
	}
	return nil
}

// fillPlans lists what a restore would do to each target.
func (all restoreTargets) fillPlans(t *display.Table) {
	for _, s := range all {
		t.Break()
		if s.Elsewhere {
			t.Row(s.describeAbsence() + ", so its files cannot be compared; name a copy with --dir")
			continue
		}
		t.Row(fmt.Sprintf("files in %s: %s", s.Directory, cmp.Or(s.countChanges("to create", "to modify", "to remove"), "none to change")))
		for _, change := range s.Changes {
			if change.Reason == "" {
				t.Row("  "+change.Kind, change.Path)
			} else {
				t.Row("  "+change.Kind, change.Path+" ("+change.Reason+")")
			}
		}
		s.fillCommands(t)
	}
}

// fillCommands adds the git command that takes back each HEAD that has moved.
func (s *restoreTarget) fillCommands(t *display.Table) {
	for _, change := range s.Changes {
		if change.Command != "" {
			t.Row("  to take HEAD back too: " + change.Command)
		}
	}
}
