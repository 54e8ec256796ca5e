package workspace

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/git-pkgs/gitignore"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	ignoredByDefault = ".env\n.env.*\n"
	// ignoredIfTracked is what remains of the defaults for a file that git tracks.
	ignoredIfTracked = ".env\n"
	maxIgnoreFile    = 1 << 20
)

// ignoreNames are the files that hold rules. Any rule in a later one beats all those in an earlier one.
var ignoreNames = [...]string{".gitignore", ".stepkeepignore"}

// These are the indexes of ignoreNames.
const (
	gitRules = iota
	ownRules
)

// ignoreFiles is the text of one directory's ignore files. A snapshot stores that text apart from
// the files, since the files may themselves be ignored.
type ignoreFiles [len(ignoreNames)]string

// readIgnoreFiles reads the ignore files in a directory's listing. Like git, it skips one that is a
// symlink.
func readIgnoreFiles(dir *os.Root, listing []fs.FileInfo) (files ignoreFiles, err error) {
	for _, info := range listing {
		i := slices.Index(ignoreNames[:], info.Name())
		if i < 0 || !info.Mode().IsRegular() {
			continue
		}
		if info.Size() > maxIgnoreFile {
			return files, fmt.Errorf("its %s is %d bytes, over the limit of %d", info.Name(), info.Size(), maxIgnoreFile)
		}
		err := readFile(dir, info.Name(), statusOf(info), func(f *os.File) error {
			// Windows programs begin with a BOM, and some write UTF-16.
			decoded := transform.NewReader(io.LimitReader(f, maxIgnoreFile), unicode.BOMOverride(transform.Nop))
			text, err := io.ReadAll(decoded)
			files[i] = string(text)
			return err
		})
		if err != nil {
			return files, fmt.Errorf("its %s: %w", info.Name(), cause(err))
		}
	}
	return files, nil
}

// rules are the ignore rules that apply in a directory. They form a chain, with one level for each
// enclosing directory that adds rules. Their methods take a path in the workspace.
type rules struct {
	outer *rules
	path  string
	files ignoreFiles
	// top is the level at which the innermost work tree begins, and repo is that work tree. Both
	// are nil outside any work tree.
	top  *rules
	repo *repo
	// prefix is the workspace's path in its work tree. The matchers work on paths from there.
	prefix string

	// These match the rules from every source, Stepkeep's own rules, and git's rules.
	all, own, git lazyMatcher
}

type lazyMatcher struct {
	once    sync.Once
	matcher *gitignore.Matcher
}

func (l *lazyMatcher) get(fill func(*gitignore.Matcher)) *gitignore.Matcher {
	l.once.Do(func() {
		l.matcher = gitignore.New("")
		fill(l.matcher)
	})
	return l.matcher
}

// with returns the rules for a directory at or below r's. begins is the work tree that begins there, or nil.
func (r *rules) with(path string, files ignoreFiles, begins *repo) *rules {
	if r != nil && files == (ignoreFiles{}) && begins == nil {
		return r
	}
	inner := &rules{outer: r, path: path, files: files}
	if r != nil {
		inner.top = r.top
		inner.repo = r.repo
		inner.prefix = r.prefix
	} else if begins != nil {
		inner.prefix = begins.prefix
	}
	if begins != nil {
		inner.top = inner
		inner.repo = begins
	}
	return inner
}

// exclude reports whether the rules from every source exclude a path that git does not track.
func (r *rules) exclude(path string, isDir bool) bool {
	return r.everyRule().MatchPath(r.key(path), isDir)
}

// include reports whether a rule with "!" asks for a path.
func (r *rules) include(path string, isDir bool) bool {
	key := r.key(path)
	if isDir {
		key += "/"
	}
	return r.everyRule().MatchDetail(key).Negate
}

func (r *rules) everyRule() *gitignore.Matcher {
	return r.all.get(func(m *gitignore.Matcher) {
		r.add(m, ignoredByDefault, "")
		r.addLevels(m, gitRules, nil)
		r.addLevels(m, ownRules, nil)
	})
}

// excludeTracked reports whether an excluded path stays excluded even if git tracks it.
func (r *rules) excludeTracked(path string, isDir bool) bool {
	matcher := r.own.get(func(m *gitignore.Matcher) {
		r.add(m, ignoredIfTracked, "")
		r.addLevels(m, ownRules, nil)
	})
	return matcher.MatchPath(r.key(path), isDir)
}

// gitIgnores reports whether git's own rules match a path, tracked or not.
func (r *rules) gitIgnores(path string, isDir bool) bool {
	if r.repo == nil {
		return false
	}
	matcher := r.git.get(func(m *gitignore.Matcher) { r.addLevels(m, gitRules, r.top.outer) })
	return matcher.MatchPath(r.key(path), isDir)
}

// gitShows reports whether a change to a path would show in git status.
func (r *rules) gitShows(path string, isDir bool) bool {
	return r.repo != nil && (r.tracks(path) || !r.gitIgnores(path, isDir))
}

func (r *rules) tracks(path string) bool {
	return r.repo != nil && r.repo.tracks(strings.TrimPrefix(path, r.top.path+"/"))
}

// key returns a path in the workspace as the matchers know it.
func (r *rules) key(path string) string {
	return r.repo.fold(strings.TrimSuffix(join(r.prefix, path), "/"))
}

func (r *rules) add(m *gitignore.Matcher, text, dir string) {
	m.AddPatterns([]byte(r.repo.fold(text)), r.key(dir))
}

// addLevels adds one kind of ignore file to m, from each level that is deeper than beyond. The
// outermost goes first, since the last rule that matches wins.
func (r *rules) addLevels(m *gitignore.Matcher, kind int, beyond *rules) {
	var levels []*rules
	for level := r; level != beyond; level = level.outer {
		levels = append(levels, level)
	}
	for _, level := range slices.Backward(levels) {
		if kind == gitRules && level.top == level {
			for _, f := range level.repo.excludes {
				dir := r.repo.fold(f.dir)
				if level.path != "" {
					dir = r.key(level.path)
				}
				m.AddPatterns([]byte(r.repo.fold(f.text)), dir)
			}
		}
		r.add(m, level.files[kind], level.path)
	}
}
