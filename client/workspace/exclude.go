package workspace

import (
	"io/fs"
	"slices"
	"time"
)

// This file decides which paths a scan skips, and what a restore reports about them.

// excluded returns the reason to skip a path, or 0 if there is none. For every kind of ignore rule
// the reason is ignored, which makeIgnoredGap then refines.
func (s *scanner) excluded(at *scanDir, path string, info fs.FileInfo) reason {
	if isGit(info.Name()) {
		return repository
	}
	// listed is set if a guide has the path. byOldRules is set if a guide's own rules would exclude
	// it.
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
		// Being tracked by git is not enough to remove the path, since "git add -A" adds whatever
		// has lost its rule.
		adopted := at.rules.tracks(path) && (listed || len(s.guides) == 0)
		if !adopted && !at.rules.include(path, info.IsDir()) {
			return ignored
		}
	}
	return 0
}

// excludesNow applies the ignore rules that are on disk. Most of them do not apply to a path that
// git tracks.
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
	// If a snapshot has a path that its own rules exclude, git tracked the path at that time. The
	// path is restored unless git now ignores it. A directory is entered, to decide that for each
	// file.
	wasTracked := slices.ContainsFunc(at.guides, func(g guide) bool {
		return g.node.child(info.Name()).saved() && g.rules.exclude(path, isDir)
	})
	return !wasTracked || !isDir && at.rules.gitIgnores(path, isDir)
}

// makeIgnoredGap makes n the gap for a path that a rule excludes. The gap's reason says whether the
// path will still be ignored, by Stepkeep and by git, once the operation is over.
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

// rulesAfter returns the rules that will apply in a directory once the operation is over. A restore
// gives the directory the target's ignore files, except those that it leaves alone.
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
