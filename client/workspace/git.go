package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// gitTimeout ends a git command that hangs, as it does if its index is a FIFO.
const gitTimeout = time.Minute

// errNoGit means that git cannot be asked. A work tree's ignore files can still be read, but its
// index and HEAD are unknown.
var errNoGit = errors.New("git is not installed, or does not accept the repository")

// declined matches git's message for a repository that belongs to another user, or is not a
// repository.
var declined = regexp.MustCompile(`safe\.directory|not a git repository`)

// A workTree is a git work tree on this machine.
type workTree struct {
	top    string // its top directory
	gitDir string
}

// workTreeAt returns the work tree whose top directory is dir, or nil. It does not run git, so that
// the work tree's ignore files apply even where git is not installed.
func workTreeAt(dir string) *workTree {
	gitDir := filepath.Join(dir, ".git")
	text, _ := readText(gitDir) // In a linked work tree or a submodule, .git is a file.
	if target, ok := strings.CutPrefix(text, "gitdir: "); ok {
		gitDir = resolve(dir, strings.TrimRight(target, "\r\n"))
	}
	w := &workTree{top: dir, gitDir: gitDir}
	for _, path := range []string{filepath.Join(gitDir, "HEAD"), w.common("objects"), w.common("refs")} {
		if _, err := os.Lstat(path); err != nil {
			return nil
		}
	}
	return w
}

// workTreeAround returns the nearest work tree that holds dir, or nil, and dir's path in it.
func workTreeAround(dir string) (_ *workTree, prefix string) {
	for {
		if w := workTreeAt(dir); w != nil {
			return w, prefix
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return nil, ""
		}
		prefix = strings.TrimSuffix(filepath.Base(dir)+"/"+prefix, "/")
		dir = parent
	}
}

// common returns the path of a file that all the repository's work trees share.
func (w *workTree) common(name string) string {
	text, _ := readText(filepath.Join(w.gitDir, "commondir")) // Only a linked work tree has this file.
	return filepath.Join(resolve(w.gitDir, strings.TrimRight(text, "\r\n")), name)
}

// run returns the output of a git command.
//
// An agent may have edited the repository, so git must not start any program that the repository
// names. The command must therefore be plumbing that reads no working file, since such a command
// runs no filter and does not refresh the index. Its other ways to start a program are an
// fsmonitor, a hook and the lazy fetch of a partial clone. Those are turned off here.
func (w *workTree) run(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, gitTimeout)
	defer cancel()
	flags := []string{"--work-tree", w.top, "-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}
	cmd := exec.CommandContext(ctx, "git", append(flags, args...)...)
	if cmd.Err != nil {
		return "", errNoGit
	}
	var stderr bytes.Buffer
	cmd.Dir = w.top
	cmd.Stderr = &stderr
	cmd.Env = slices.DeleteFunc(os.Environ(), redirectsGit)
	cmd.Env = append(cmd.Env, "GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none", "GIT_LITERAL_PATHSPECS=1")
	cmd.Env = append(cmd.Env, "GIT_CEILING_DIRECTORIES="+filepath.Dir(w.top), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil && declined.Match(stderr.Bytes()) {
		return "", errNoGit
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("git %s failed in %q: %w: %q", args[0], w.top, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// redirectsGit reports whether an environment variable could point git at another repository or
// index, as the variables inside a hook do. Variables that choose git's configuration do not count.
func redirectsGit(variable string) bool {
	return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG_")
}

// lookUp returns the one line that a git command prints. It returns fallback if
// git cannot be asked, or says with status 1 that there is no such thing.
func (w *workTree) lookUp(ctx context.Context, fallback string, args ...string) (string, error) {
	out, err := w.run(ctx, args...)
	exit, exited := errors.AsType[*exec.ExitError](err)
	if errors.Is(err, errNoGit) || exited && exit.ExitCode() == 1 {
		return fallback, nil
	}
	return strings.TrimSuffix(out, "\n"), err
}

// readText reads one of git's own files. A file that is absent, or is not a regular file, counts as
// empty.
func readText(path string) (string, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	if info.Size() > maxIgnoreFile {
		return "", fmt.Errorf("%q is %d bytes, over the limit of %d", path, info.Size(), maxIgnoreFile)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxIgnoreFile))
	return string(text), err
}

func resolve(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// realPath returns dir as git sees it: absolute, and with no symlink.
func realPath(dir string) (string, error) {
	abs, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

// records splits the output of a git command that was run with -z.
func records(out string) []string {
	return strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
}
