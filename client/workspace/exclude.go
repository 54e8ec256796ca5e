package workspace

import (
	"io/fs"
	"slices"
	"time"
)

// This file decides which paths a scan passes over, and what a restore says of them.

// excluded returns why a path is not to be looked at, or 0. For any ignore rule that is ignored.
func (s *scanner) excluded(at *scanDir, path string, info fs.FileInfo) reason {
	if isGit(info.Name()) {
		return repository
	}
	var listed, byOldRules bool
	for _, g := range at.guides {
		n := g.node.child(info.Name())
		if n.is(gap) && n.why.byRule() {
			return ignored
		}
		if n.is(gap) {
			return n.why
		}
		listed = listed || n != nil
		if n == nil || n.is(directory) != info.IsDir() {
			byOldRules = byOldRules || g.rules.exclude(path, info.IsDir())
		}
	}
	if s.decided && listed {
		return 0
	}
	if byOldRules || at.excludesNow(path, info) {
		return ignored
	}
	if s.onceIgnored[path] {
		// That git tracks it is no reason to remove it: "git add -A" takes whatever has lost its rule.
		adopted := at.rules.tracks(path) && (listed || len(s.guides) == 0)
		if !adopted && !at.rules.include(path, info.IsDir()) {
			return ignored
		}
	}
	return 0
}

// excludesNow applies the rules on disk, which give way to git's index.
func (at *scanDir) excludesNow(path string, info fs.FileInfo) bool {
	isDir := info.IsDir()
	if !at.rules.exclude(path, isDir) {
		return false
	}
	if at.rules.excludeTracked(path, isDir) {
		return true
	}
	if at.rules.tracks(path) {
		return false
	}
	// What a snapshot holds in spite of its own rules was tracked then. It goes
	// back unless git now ignores it, and a directory is entered to find out.
	wasTracked := slices.ContainsFunc(at.guides, func(g guide) bool {
		return g.node.child(info.Name()).saved() && g.rules.exclude(path, isDir)
	})
	return !wasTracked || !isDir && at.rules.gitIgnores(path, isDir)
}

// makeIgnoredGap makes n the gap for a path that a rule excludes. Its reason says
// whether the path is still out of sight once the operation is over.
func (at *scanDir) makeIgnoredGap(n *node, path string, info fs.FileInfo) {
	switch {
	case !at.after.exclude(path, info.IsDir()):
		n.makeGap(onceIgnored)
	case at.after.gitShows(path, info.IsDir()):
		n.makeGap(withheld)
	default:
		n.makeGap(ignored)
		return
	}
	if seen := statusOf(info); !info.IsDir() && seen.isStable(time.Now()) {
		n.stamp = seen.stamp
	}
}

// rulesAfter returns the rules that will hold in a directory once the operation is
// over. A restore gives it the target's ignore files, but for those that it leaves alone.
func (s *scanner) rulesAfter(at *scanDir, listing []fs.FileInfo) *rules {
	if len(at.guides) == 0 {
		return at.rules
	}
	var files ignoreFiles
	target := at.guides[0].node
	for i, name := range ignoreNames {
		j := slices.IndexFunc(listing, func(info fs.FileInfo) bool { return info.Name() == name })
		if j >= 0 && s.excluded(at, join(at.path, name), listing[j]) != 0 {
			files[i] = at.node.ignoreFiles[i]
		} else if target.child(name).saved() {
			files[i] = target.ignoreFiles[i]
		}
	}
	return at.after.with(at.path, files, at.node.repo)
}
