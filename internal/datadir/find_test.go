package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// project makes these directories, enters repo/a/b, and returns the path above them all.
func project(t *testing.T, dirs ...string) string {
	root, err := filepath.EvalSymlinks(t.TempDir())
	ok(t, err)
	for _, dir := range append(dirs, "repo/a/b") {
		ok(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
	}
	t.Chdir(filepath.Join(root, "repo/a/b"))
	return root
}

func wantFound(t *testing.T, root, want string) {
	t.Helper()
	got, err := Find()
	if err != nil || got != filepath.Join(root, want) {
		t.Errorf("got %q, %v; want %s", got, err, want)
	}
}

func TestTheNearestStoreOfTheRepositoryIsFound(t *testing.T) {
	for name, c := range map[string]struct{ dirs, want string }{
		"at its root":        {"repo/.git repo/.stepkeep", "repo/.stepkeep"},
		"the nearer of two":  {"repo/.git repo/.stepkeep repo/a/.stepkeep", "repo/a/.stepkeep"},
		"none above it":      {"repo/.git .stepkeep", "repo/a/b/.stepkeep"},
		"with no repository": {"repo/.stepkeep", "repo/.stepkeep"},
	} {
		t.Run(name, func(t *testing.T) { wantFound(t, project(t, strings.Fields(c.dirs)...), c.want) })
	}
}

func TestALinkedWorkTreeIsARepositoryOfItsOwn(t *testing.T) {
	root := project(t, "repo/.git", "repo/.stepkeep")
	ok(t, os.WriteFile("../.git", []byte("gitdir: ../.git/worktrees/a\n"), 0o600))
	wantFound(t, root, "repo/a/b/.stepkeep")
}

func TestAnotherUsersStoreIsNeverChosen(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a directory away")
	}
	const nobody = 65534
	root := project(t, "repo/.git", "repo/.stepkeep", "repo/a/b/.stepkeep", "mine")
	ok(t, os.Chown(".stepkeep", nobody, nobody))
	ok(t, os.Symlink(filepath.Join(root, "mine"), "../.stepkeep"))
	ok(t, os.Lchown("../.stepkeep", nobody, nobody))
	wantFound(t, root, "repo/.stepkeep")

	ok(t, os.Remove("../../.stepkeep"))
	if dir, err := Find(); err == nil || !strings.Contains(err.Error(), "belongs to another user") {
		t.Errorf("got %q, %v", dir, err)
	}
}
