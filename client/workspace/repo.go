package workspace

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

	"github.com/git-pkgs/gitignore"

	"github.com/stepkeep/stepkeep/internal/shell"
)

// A repo is what git knows about a directory, beyond what the directory's own files say. The
// workspace's root has one if it is in a work tree. The top of each nested work tree has one too.
type repo struct {
	// prefix is the directory's path in its work tree. It is "" except for a workspace below the
	// top of a work tree.
	prefix   string
	foldCase bool // core.ignoreCase
	head     head
	// excludes are the global excludes, info/exclude and each .gitignore above the directory. The
	// weakest comes first.
	excludes []ruleFile

	// These are not stored.
	tree    *workTree
	tracked []string // sorted paths from the directory
}

// A ruleFile is the text of an ignore file, and the path in the work tree that it applies from.
type ruleFile struct{ dir, text string }

// A head is where HEAD points. It is zero if that is not known.
type head struct {
	branch string // a full ref, or "" if HEAD is detached
	commit string // "" on a branch that has no commit yet
}

// readRepo describes the directory at prefix in a work tree.
func readRepo(ctx context.Context, w *workTree, prefix string) (*repo, error) {
	r := &repo{tree: w, prefix: prefix}
	for _, read := range []func(context.Context) error{r.readExcludes, r.readIndex, r.readHead} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	if prefix != "" && r.ignoresPrefix(r.excludes...) {
		r.admitPrefix()
	}
	return r, nil
}

func (r *repo) readExcludes(ctx context.Context) error {
	fold, err := r.tree.lookUp(ctx, "false", "config", "--bool", "core.ignoreCase")
	if err != nil {
		return err
	}
	r.foldCase = fold == "true"
	global, err := r.tree.lookUp(ctx, defaultExcludesFile(), "config", "--path", "core.excludesFile")
	if err != nil {
		return err
	}
	// Git skips these two files if it may not read them, as when HOME is another user's.
	for _, path := range []string{resolve(r.tree.top, global), r.tree.common("info/exclude")} {
		if err := r.addExcludes("", path); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	dir := ""
	for name := range components(r.prefix) {
		path := filepath.Join(r.tree.top, dir, ".gitignore")
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			if err := r.addExcludes(dir, path); err != nil {
				return err
			}
		}
		dir = join(dir, name)
	}
	return nil
}

func (r *repo) addExcludes(dir, path string) error {
	text, err := readText(path)
	if text != "" {
		r.excludes = append(r.excludes, ruleFile{dir, text})
	}
	return err
}

func defaultExcludesFile() string {
	home, _ := os.UserHomeDir() // With no home, git has no such file either.
	config := os.Getenv("XDG_CONFIG_HOME")
	if config == "" && home == "" {
		return ""
	}
	return filepath.Join(cmp.Or(config, filepath.Join(home, ".config")), "git", "ignore")
}

func (r *repo) readIndex(ctx context.Context) error {
	out, err := r.tree.run(ctx, "ls-files", "-z", "--cached", "--", cmp.Or(r.prefix, "."))
	if err != nil && !errors.Is(err, errNoGit) {
		return err
	}
	for _, path := range records(out) {
		r.tracked = append(r.tracked, r.fold(strings.TrimPrefix(path, r.prefix+"/")))
	}
	slices.Sort(r.tracked)
	return nil
}

func (r *repo) readHead(ctx context.Context) (err error) {
	r.head.commit, err = r.tree.lookUp(ctx, "", "rev-parse", "--quiet", "--verify", "HEAD")
	if err != nil {
		return err
	}
	r.head.branch, err = r.tree.lookUp(ctx, "", "symbolic-ref", "--quiet", "HEAD")
	if !validBranch.MatchString(r.head.branch) || !validCommit.MatchString(r.head.commit) {
		r.head = head{}
	}
	return err
}

func (r *repo) ignoresPrefix(files ...ruleFile) bool {
	matcher := gitignore.New("")
	for _, f := range files {
		matcher.AddPatterns([]byte(r.fold(f.text)), r.fold(f.dir))
	}
	return matcher.MatchPath(r.fold(r.prefix), true)
}

// admitPrefix drops the rules that ignore the workspace as a whole, such as "scratch/" or the "*"
// of a home directory. Whoever named the workspace wants its files saved.
func (r *repo) admitPrefix() {
	for i, f := range r.excludes {
		ignoresWorkspace := func(line string) bool { return r.ignoresPrefix(ruleFile{dir: f.dir, text: line}) }
		lines := slices.DeleteFunc(strings.Split(f.text, "\n"), ignoresWorkspace)
		r.excludes[i].text = strings.Join(lines, "\n")
	}
	if len(r.tracked) == 0 { // The repository's commits are not about these files.
		r.head = head{}
	}
}

// fold returns text in lower case, if the repository ignores case.
func (r *repo) fold(text string) string {
	if r == nil || !r.foldCase {
		return text
	}
	// Git folds ASCII only, and a name need not be UTF-8.
	folded := []byte(text)
	for i, char := range folded {
		if 'A' <= char && char <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

// tracks reports whether the index has a path, or anything below it. The path is relative to the
// directory.
func (r *repo) tracks(path string) bool {
	path = r.fold(path)
	if _, found := slices.BinarySearch(r.tracked, path); found {
		return true
	}
	i, _ := slices.BinarySearch(r.tracked, path+"/")
	return i < len(r.tracked) && strings.HasPrefix(r.tracked[i], path+"/")
}

// movedHead returns the change that reports a HEAD which is no longer where a snapshot recorded it.
// path is the directory that was and now describe.
func movedHead(path string, was, now *repo) (_ Change, moved bool) {
	if was == nil || now == nil || was.head == now.head || was.head == (head{}) || now.head == (head{}) {
		return Change{}, false
	}
	for range components(now.prefix) {
		path = join(path, "..")
	}
	return Change{
		Path:    join(path, ".git"),
		Kind:    Leave,
		Reason:  fmt.Sprintf("HEAD has moved from %v to %v", was.head, now.head),
		Command: was.head.commandFrom(now.head, now.tree.top),
	}, true
}

func (h head) String() string {
	commit := cmp.Or(h.commit[:min(len(h.commit), 12)], "no commit")
	if h.branch == "" {
		return commit
	}
	return commit + " on " + shell.Quote(strings.TrimPrefix(h.branch, "refs/heads/"))
}

// commandFrom returns the shell command that takes HEAD and the index from now back to h.
// It changes no working file, so it can be run before a restore or after it.
func (h head) commandFrom(now head, top string) string {
	var steps [][]string
	switch {
	case h.commit == "":
		steps = [][]string{{"symbolic-ref", "HEAD", h.branch}, {"update-ref", "-d", h.branch}, {"read-tree", "--empty"}}
	case h.branch == now.branch:
		steps = [][]string{{"reset", "-q", h.commit, "--"}}
	case h.branch == "":
		steps = [][]string{{"update-ref", "--no-deref", "HEAD", h.commit}, {"reset", "-q"}}
	default:
		steps = [][]string{{"update-ref", h.branch, h.commit}, {"symbolic-ref", "HEAD", h.branch}, {"reset", "-q"}}
	}
	var commands []string
	for _, step := range steps {
		commands = append(commands, shell.Join(append([]string{"git", "-C", top}, step...)))
	}
	return strings.Join(commands, " && ")
}
