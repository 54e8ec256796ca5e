package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A scanner walks a directory once, in parallel, and builds its tree. It reads ignore files and
// asks git, but reads no other file's content.
type scanner struct {
	dir  string
	caps caps
	// base is an earlier tree. A file reuses its pieces from base if a stamp shows that it is
	// unchanged. That stamp may come from base or from hint. Either tree may be nil.
	base, hint *node
	// guides are the snapshots whose ignore rules and gaps a restore honours, beside the rules on
	// disk. The first is the restore's target. The others, if they exist, are the snapshot that the
	// target undoes, and the undo snapshot of a try that was cut off.
	guides []*node
	// decided is set if this restore finishes or undoes an earlier one. That restore has already
	// decided which of the guides' paths to leave alone, and has recorded them as gaps. The rules
	// on disk do not apply to the guides' paths, since it may have half replaced those rules.
	decided bool
	// onceIgnored has the paths whose ignore rule an earlier restore has removed.
	onceIgnored map[string]bool

	group          *errgroup.Group
	bytes, entries atomic.Int64
	mu             sync.Mutex
	unread         []*unreadFile // by path, once scan returns
}

// An unreadFile is a file whose content is not known yet.
type unreadFile struct {
	path         string
	seen         status
	node, parent *node
	base         *node // at the same path, or nil
}

// A scanDir is a directory, with its counterparts in the scanner's snapshots.
type scanDir struct {
	path       string
	depth      int
	node       *node
	rules      *rules
	after      *rules // those that hold once the operation is over
	base, hint *node
	guides     []guide
}

// A guide is one directory of one of the scanner's guides, with the rules that the snapshot has for
// it.
type guide struct {
	node  *node // nil if the snapshot has no such path
	rules *rules
}

func (s *scanner) scan(ctx context.Context, root *os.Root) (*node, error) {
	info, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	s.dir, err = realPath(s.dir)
	if err != nil {
		return nil, err
	}
	top := scanDir{node: &node{kind: directory, mode: info.Mode().Perm()}, base: s.base, hint: s.hint}
	for _, n := range s.guides {
		top.guides = append(top.guides, guide{n, (*rules)(nil).with("", n.ignoreFiles, n.repo)})
	}
	s.group, ctx = errgroup.WithContext(ctx)
	s.group.SetLimit(min(2*runtime.GOMAXPROCS(0), 16))
	s.group.Go(func() error { return s.walk(ctx, root, top) })
	if err := s.group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(s.unread, func(a, b *unreadFile) int { return strings.Compare(a.path, b.path) })
	return top.node, nil
}

// walk fills in a directory's node.
func (s *scanner) walk(ctx context.Context, dir *os.Root, at scanDir) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	listing, err := list(dir)
	if err == nil && isDataDir(listing) {
		if at.path == "" {
			return errors.New("it is a sidecar's data directory; give the sidecar a directory of its own")
		}
		at.node.makeGap(dataDir)
		return nil
	}
	if err == nil {
		at.node.ignoreFiles, err = readIgnoreFiles(dir, listing)
	}
	if err != nil {
		return recordGap(at.node, at.path, err)
	}
	at.node.repo, err = s.repoAt(ctx, at.path, listing)
	if err != nil {
		return err
	}
	at.rules = at.rules.with(at.path, at.node.ignoreFiles, at.node.repo)
	at.after = s.rulesAfter(&at, listing)
	nodes := make([]node, len(listing))
	at.node.children = make([]*node, 0, len(listing))
	for i, info := range listing {
		n := &nodes[i]
		n.name = info.Name()
		path := join(at.path, n.name)
		if isScratch(n.name) && !info.IsDir() {
			if at.path != "" || parseMarker(n.name) == nil {
				at.node.temporaries = append(at.node.temporaries, n.name)
			}
			continue
		}
		why := s.excluded(&at, path, info)
		switch why {
		case 0:
			err = s.visit(ctx, dir, &at, n, path, info)
		case ignored:
			at.makeIgnoredGap(n, path, info)
		default:
			n.makeGap(why)
		}
		if why != 0 && len(s.guides) == 0 && !n.watched() {
			continue // The snapshot needs no gap, since its own rules exclude the path.
		}
		if err != nil {
			return err
		}
		at.node.children = append(at.node.children, n)
	}
	entries := s.entries.Add(int64(len(at.node.children)))
	if entries > maxEntries {
		return fmt.Errorf("it has over %d entries; list what need not be saved in .stepkeepignore", maxEntries)
	}
	return nil
}

// repoAt describes the work tree that begins at a directory, or that holds the workspace. It is nil if none does.
func (s *scanner) repoAt(ctx context.Context, path string, listing []fs.FileInfo) (*repo, error) {
	var tree *workTree
	var prefix string
	if path == "" {
		tree, prefix = workTreeAround(s.dir)
	} else if slices.ContainsFunc(listing, func(info fs.FileInfo) bool { return isGit(info.Name()) }) {
		tree = workTreeAt(filepath.Join(s.dir, path))
	}
	if tree == nil {
		return nil, nil
	}
	return readRepo(ctx, tree, prefix)
}

// visit fills in the node of one entry of a directory.
func (s *scanner) visit(ctx context.Context, dir *os.Root, at *scanDir, n *node, path string, info fs.FileInfo) (err error) {
	switch mode := info.Mode(); {
	case mode.IsRegular() && info.Size() > s.caps.file:
		n.makeGap(tooLarge)
	case mode.IsRegular():
		return s.file(at, n, path, statusOf(info))
	case mode.Type() == fs.ModeSymlink:
		n.kind = symlink
		n.link, err = dir.Readlink(n.name)
		if err != nil {
			return recordGap(n, path, orChanged(err, dir, n.name, fs.ModeSymlink))
		}
	case !mode.IsDir():
		n.makeGap(special)
	case at.depth == maxDepth:
		n.makeGap(tooDeep)
	default:
		n.kind = directory
		n.mode = mode.Perm()
		sub, err := enter(dir, info)
		if err != nil {
			return recordGap(n, path, err)
		}
		below := at.child(n, path)
		walk := func() error {
			defer sub.Close()
			return s.walk(ctx, sub, below)
		}
		started := s.group.TryGo(walk)
		if !started {
			return walk()
		}
	}
	return nil
}

// file fills in the node of a regular file. If no stamp shows that the file is unchanged, it is
// left for the packer to read.
func (s *scanner) file(at *scanDir, n *node, path string, seen status) error {
	total := s.bytes.Add(seen.size)
	if total > s.caps.tree {
		remedy := "raise workspace.MaxSize"
		if len(s.guides) > 0 { // A restore has the caps of its snapshot.
			remedy = "move it away"
		}
		const format = "its files come to over the cap of %d bytes; list what need not be saved in .stepkeepignore, or %s"
		return fmt.Errorf(format, s.caps.tree, remedy)
	}
	n.kind = file
	n.mode = seen.mode.Perm()
	n.size = seen.size
	base := at.base.child(n.name)
	provesUnchanged := func(o *node) bool {
		return o.is(file) && o.stamp == seen.stamp && o.stamp != stamp{} && o.size == seen.size && o.sameContent(base)
	}
	if provesUnchanged(base) || provesUnchanged(at.hint.child(n.name)) {
		n.pieces = base.pieces
		n.stamp = seen.stamp
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread = append(s.unread, &unreadFile{path: path, seen: seen, node: n, parent: at.node, base: base})
	return nil
}

func (at *scanDir) child(n *node, path string) scanDir {
	below := scanDir{
		path:  path,
		depth: at.depth + 1,
		node:  n,
		rules: at.rules,
		after: at.after,
		base:  at.base.child(n.name),
		hint:  at.hint.child(n.name),
	}
	for _, g := range at.guides {
		g.node = g.node.child(n.name)
		if g.node != nil {
			g.rules = g.rules.with(path, g.node.ignoreFiles, g.node.repo)
		}
		below.guides = append(below.guides, g)
	}
	return below
}

// recordGap turns a path that could not be read into a gap. It returns an error instead for the
// workspace's root, and for an unexpected cause.
func recordGap(n *node, path string, err error) error {
	switch {
	case path != "" && errors.Is(err, fs.ErrPermission):
		n.makeGap(unreadable)
	case path != "" && (errors.Is(err, errChanged) || errors.Is(err, fs.ErrNotExist)):
		n.makeGap(changing)
	default:
		return failure("read", path, err)
	}
	return nil
}

// list returns a directory's entries by name, as Lstat describes them.
func list(dir *os.Root) ([]fs.FileInfo, error) {
	f, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	listing, err := f.Readdir(-1)
	slices.SortFunc(listing, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	// An entry that is replaced during the listing may be in it twice.
	return slices.CompactFunc(listing, func(a, b fs.FileInfo) bool { return a.Name() == b.Name() }), err
}

// isDataDir recognises a Pebble store. It must open no file: closing LOCK would
// release the lock of a sidecar that runs in this process.
func isDataDir(listing []fs.FileInfo) bool {
	var lock, marker bool
	for _, info := range listing {
		name := info.Name()
		lock = lock || name == "LOCK"
		marker = marker || strings.HasPrefix(name, "marker.manifest.") || strings.HasPrefix(name, "marker.format-version.")
	}
	return lock && marker
}
