//go:build unix

package workspace_test

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// foreignDir names, in a child process, a workspace whose "theirs" another user owns.
const foreignDir = "WORKSPACE_TEST_FOREIGN"

// unprivileged reports whether permissions bind this process. If they do not,
// it runs the test in a child that has given up root.
func unprivileged(t *testing.T) bool {
	t.Helper()
	const nobody = 65534
	if os.Getenv(foreignDir) != "" {
		must(t, errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)))
	}
	if os.Geteuid() != 0 {
		return true
	}
	dir, err := os.MkdirTemp("/tmp", "workspace") // which any user can reach
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	at(t, dir).write("w/theirs/a=1")
	must(t, errors.Join(os.Chown(dir, nobody, nobody), os.Chown(dir+"/w", nobody, nobody)))
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), foreignDir+"="+dir+"/w", "TMPDIR="+dir, "GOTMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	if out, err := child.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return false
}

func TestUnreadableIsNotAbsent(t *testing.T) {
	if !unprivileged(t) {
		return
	}
	f := start(t, "dir/a=1", "file=1", "listed/a=1", "rules/.gitignore=secret", "rules/secret=1")
	locked := map[string]fs.FileMode{"dir": 0, "file": 0, "listed": 0o400, "rules/.gitignore": 0}
	lock := func(on bool) {
		for name, mode := range locked {
			if !on {
				mode = 0o700
			}
			f.chmod(name, mode)
		}
	}
	lock(false)
	whole, want := f.snapshot(), f.state()
	lock(true)
	gaps := f.snapshot()
	f.plans(whole, "leave dir: unreadable", "leave file: unreadable", "leave listed: unreadable", "leave rules: unreadable")
	_, err := f.try(whole, nil)
	wantError(t, err, `"dir" is in the snapshot, but is now unreadable`)
	lock(false)
	const was = ": not in the snapshot: it was unreadable"
	f.plans(gaps, "leave dir"+was, "leave file"+was, "leave listed"+was, "leave rules"+was)
	f.restore(gaps)
	equal(t, "the directory", f.state(), want)

	f.chmod(".", 0)
	_, err = f.open().Snapshot(t.Context(), nil)
	wantError(t, err, "permission denied")
	_, err = f.open().Missing(t.Context(), whole)
	wantError(t, err, "permission denied")
}

func TestReadOnlyDirectoriesAreRestored(t *testing.T) {
	if !unprivileged(t) {
		return
	}
	f := start(t, "ro/sub/a=1", "ro/b=1", "gone/c=1")
	f.chmod("ro/b", 0o444)
	for _, name := range []string{"ro/sub", "ro", "gone"} {
		f.chmod(name, 0o555)
	}
	ref, want := f.snapshot(), f.state()
	f.unlockAll()
	f.remove("ro/b", "gone")
	f.write("ro/sub/a=2", "added/d=2")
	for _, name := range []string{"ro/sub", "ro", "added", "."} {
		f.chmod(name, 0o500)
	}
	f.roundTrip(ref, want)
	equal(t, "the root's mode", f.stat(".").Mode().Perm(), 0o500)
}

func TestAnUnwritableSubdirectoryIsAnExplicitError(t *testing.T) {
	if !unprivileged(t) {
		return
	}
	f := start(t, "theirs/a=2")
	ref := f.snapshot()
	var fault func(op, path string) error
	if dir := os.Getenv(foreignDir); dir != "" {
		f = f.elsewhere(dir)
	} else { // only root can make a directory for another user
		f.write("theirs/a=1")
		fault = func(_, path string) error {
			if path == "theirs/a" {
				return syscall.EACCES
			}
			return nil
		}
	}
	_, err := f.try(ref, fault)
	wantError(t, err, `write "theirs/a": permission denied`)
	f.plans(ref, "modify theirs/a")
}
