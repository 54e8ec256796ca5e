package workspace

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// A plan is the work that turns the present tree into the target. Making one does no IO.
type plan struct {
	target, present *manifest
	// markers are the marker files of restores that were cut off. If one of those restores had this
	// target, firstUndo is its undo snapshot.
	markers   []string
	firstUndo *manifest

	changes []Change
	err     error // why the restore cannot go ahead now
	// blocked is the error for a path that has to be left alone although the target has content for
	// it.
	blocked error
	// The work, in the order in which it is done.
	unlocks     []dirMode // read-only subdirectories whose entries change
	temporaries []string
	removals    []edit    // children first
	mkdirs      []string  // parents first
	writes      []edit    // of files and symlinks
	seals       []dirMode // directories to give their mode and sync, children first
}

// An edit replaces one node with another. Either may be nil.
type edit struct {
	path       string
	have, want *node
}

type dirMode struct {
	path string
	mode fs.FileMode
}

func (p *plan) make() error {
	p.entries("", p.present.root, p.target.root)
	slices.SortFunc(p.changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	return p.err
}

// entries plans the inside of a directory. touched reports whether any entry is added, replaced or
// removed. occupied reports whether any of the present entries stays.
func (p *plan) entries(path string, have, want *node) (touched, occupied bool) {
	if have != nil {
		for _, name := range have.temporaries {
			p.temporaries = append(p.temporaries, join(path, name))
			touched = true
		}
	}
	if have != nil && want != nil {
		if change, moved := movedHead(path, want.repo, have.repo); moved {
			p.changes = append(p.changes, change)
		}
	}
	haves := have.entries()
	wants := want.entries()
	// Both lists are sorted by name, so this merges them.
	for len(haves) > 0 || len(wants) > 0 {
		var h, w *node
		var name string
		if len(wants) == 0 || len(haves) > 0 && haves[0].name <= wants[0].name {
			h = haves[0]
			name = haves[0].name
			haves = haves[1:]
		}
		if len(wants) > 0 && (h == nil || wants[0].name == name) {
			w = wants[0]
			name = wants[0].name
			wants = wants[1:]
		}
		changed := !same(h, w) && p.entry(edit{join(path, name), h, w})
		touched = touched || changed
		occupied = occupied || h != nil && !changed
	}
	if touched && path != "" && have != nil && have.mode&ownerAll != ownerAll {
		p.unlocks = append(p.unlocks, dirMode{path, have.mode})
	}
	return touched, occupied
}

// same reports whether two nodes are equal files or equal symlinks.
func same(a, b *node) bool {
	return a.sameContent(b) && a.mode == b.mode || a.is(symlink) && b.is(symlink) && a.link == b.link
}

// entry plans one path, and reports whether its directory's entry for it changes.
func (p *plan) entry(e edit) bool {
	switch {
	case e.have.is(gap) || e.want.is(gap):
		p.gap(e)
		return false

	case e.have.is(directory) && e.want.is(directory):
		touched, _ := p.entries(e.path, e.have, e.want)
		if e.have.mode != e.want.mode {
			p.changes = append(p.changes, Change{Path: e.path, Kind: Modify})
		}
		p.finish(e.path, e.want.mode, touched || e.have.mode != e.want.mode)
		return false

	case e.have.is(directory):
		touched, occupied := p.entries(e.path, e.have, nil)
		if occupied {
			p.changes = append(p.changes, Change{Path: e.path, Kind: Leave, Reason: "holds paths that are left alone"})
			p.block(e, "a directory with paths that cannot be saved first")
			p.finish(e.path, p.ownMode(e.path, e.have), touched)
			return false
		}
	}

	change := Change{Path: e.path, Kind: Modify}
	if e.have == nil {
		change.Kind = Create
	} else if e.want == nil {
		change.Kind = Remove
	}
	p.changes = append(p.changes, change)
	// A rename replaces a file or a symlink, but neither replaces nor makes a directory.
	if e.have != nil && (e.want == nil || e.have.is(directory) || e.want.is(directory)) {
		p.removals = append(p.removals, e)
		e.have = nil
	}
	if e.want.is(directory) {
		p.mkdirs = append(p.mkdirs, e.path)
		p.entries(e.path, nil, e.want)
		p.finish(e.path, e.want.mode, true)
	} else if e.want != nil {
		p.writes = append(p.writes, e)
	}
	return true
}

// gap plans a path that is a gap in either tree. Such a path is left alone, and is reported if it
// may differ.
func (p *plan) gap(e edit) {
	switch {
	case e.want.saved() && e.have.why == changing:
		p.err = failure("read", e.path, errChanged)
	case e.want.is(gap) && !e.want.why.expected():
		p.changes = append(p.changes, Change{Path: e.path, Kind: Leave, Reason: "not in the snapshot: it was " + reasons[e.want.why]})
	case e.have.watched() && e.want.watched() && e.have.stamp == e.want.stamp && e.have.stamp != stamp{}:
		// It was not saved, but it has not changed either.
	case e.have.watched():
		p.changes = append(p.changes, Change{Path: e.path, Kind: Leave, Reason: reasons[e.have.why]})
	case e.want.watched():
		p.changes = append(p.changes, Change{Path: e.path, Kind: Leave, Reason: reasons[e.want.why]})
	case e.have.is(gap) && (e.want.saved() || !e.have.why.expected()):
		p.changes = append(p.changes, Change{Path: e.path, Kind: Leave, Reason: reasons[e.have.why]})
		if !e.have.why.expected() {
			p.block(e, reasons[e.have.why]+" and cannot be saved first")
		}
	}
}

// block notes that a path of the target cannot be brought back, so that the restore is refused.
func (p *plan) block(e edit, is string) {
	if e.want.saved() && p.blocked == nil {
		p.blocked = fmt.Errorf("%q is in the snapshot, but is now %s; move it away", e.path, is)
	}
}

// finish plans to seal a directory, if it changes. After a restore was cut off it seals every
// directory, since that restore may have changed any of them without a sync.
func (p *plan) finish(path string, mode fs.FileMode, changed bool) {
	if changed || len(p.markers) > 0 {
		p.seals = append(p.seals, dirMode{path, mode})
	}
}

// ownMode returns the mode that a directory keeps when the target gives it none. That may not be
// its present mode, since a restore that was cut off may have left it unlocked.
func (p *plan) ownMode(path string, dir *node) fs.FileMode {
	if was := p.firstUndo.tree().find(path); was.is(directory) && was.mode|ownerAll == dir.mode {
		return was.mode
	}
	return dir.mode
}
