// Package workspace takes incremental snapshots of a directory, and restores them. A restore first
// saves whatever it would overwrite, so it loses nothing. docs/guides/workspace.md is the manual.
//
// Every operation walks the directory once (scan.go). It skips what Stepkeep's rules and git's
// exclude (exclude.go, repo.go), and reads only the files whose content it does not know (pack.go).
// A restore then compares that tree with its target (plan.go), checks the parts that it needs
// (fetch.go), and makes the changes (apply.go).
//
// The code uses these words. A manifest is a snapshot's tree. A file is cut into pieces of 1 MiB,
// and pieces are uploaded together in blobs called parts. A gap is a path that exists but was not
// saved. A stamp is a file's times and inode, which show whether it has changed. An undo snapshot
// is the state that a restore saved before it began.
//
// Package client imports this package, which reaches the sidecar only through a [Store].
package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A Store holds one workflow's blobs. It must be safe for concurrent use.
type Store interface {
	// Put returns once data is durable.
	Put(ctx context.Context, data []byte) (*pb.BlobRef, error)
	// Get returns the bytes that were put, or an error.
	Get(ctx context.Context, ref *pb.BlobRef) ([]byte, error)
}

// transfers is how many parts move at once.
const transfers = 4

// caps are the limits in bytes on one file and on a whole tree.
type caps struct{ file, tree int64 }

type settings struct {
	caps caps
	// tries are the undo snapshots that earlier tries of the restore saved.
	tries    []*pb.Snapshot
	restores Restores
	onLeave  func(Change)
}

// An Option adjusts a [Dir]. A snapshot records the size limits that it was taken with, and
// [Dir.Plan] and [Dir.Restore] use those.
type Option func(*settings)

// MaxFileSize sets the size in bytes above which a file is neither saved nor restored. The default
// is 64 MiB.
func MaxFileSize(n int64) Option { return func(s *settings) { s.caps.file = n } }

// MaxSize sets how many bytes of files a snapshot may hold. A larger directory
// is refused before anything is uploaded. The default is 1 GiB.
func MaxSize(n int64) Option { return func(s *settings) { s.caps.tree = n } }

// Continuing gives [Dir.Plan] and [Dir.Restore] the sidecar's record of the restore that they
// continue.
//
// An earlier try may have finished on this directory without being recorded as complete, and may
// have removed ignore rules. With this option, the paths that those rules covered are still left
// alone.
func Continuing(restore *pb.Restore) Option {
	return func(s *settings) { s.tries = restore.GetSaved() }
}

// OnLeave has a successful [Dir.Restore] call fn for each change of the kind [Leave]. Those are the
// paths that may still differ from the snapshot, and each git HEAD that has moved.
func OnLeave(fn func(Change)) Option { return func(s *settings) { s.onLeave = fn } }

// A Dir is a directory and the store that holds its snapshots. It caches the
// last few manifests that it read or wrote. Its methods are safe for concurrent
// use, but nothing else may restore or snapshot a directory during a Restore.
type Dir struct {
	store Store
	path  string
	settings
	// fault is set by tests. It is called before each write to the directory, and can fail that
	// write.
	fault func(op, path string) error

	onceIgnoredCache atomic.Pointer[onceIgnoredCache]

	mu     sync.Mutex
	recent []*manifest // newest first
}

// Open returns the Dir at dir, which may be a symlink or absent. It does no IO.
func Open(store Store, dir string, opts ...Option) *Dir {
	d := &Dir{store: store, path: dir, settings: settings{caps: caps{file: 64 << 20, tree: 1 << 30}}}
	for _, opt := range opts {
		opt(&d.settings)
	}
	return d
}

// Snapshot saves the directory, and returns a blob that holds a pb.SnapshotData.
//
// base is the workflow's last snapshot, or nil. It only saves work, so it may be of another
// directory, or unreadable. The new snapshot shares the parts of base without reading them. Pass
// nil if one of those parts is known to be damaged.
func (d *Dir) Snapshot(ctx context.Context, base *pb.BlobRef) (_ *pb.BlobRef, err error) {
	defer d.explain("snapshot", &err)
	if d.caps.file <= 0 || d.caps.tree <= 0 {
		return nil, fmt.Errorf("MaxFileSize is %d and MaxSize is %d, but both must be positive", d.caps.file, d.caps.tree)
	}
	root, err := openRoot(d.path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	previous := d.loadOrNil(ctx, base)
	s := scanner{dir: d.path, caps: d.caps, base: previous.tree(), hint: d.hint(previous).tree()}
	s.onceIgnored, err = d.onceIgnored(ctx)
	if err != nil {
		return nil, err
	}
	tree, err := s.scan(ctx, root)
	if err != nil {
		return nil, err
	}
	p := packer{root: root, caps: d.caps, store: d.store}
	if len(s.unread) > 0 {
		p.stored = previous.tree().piecesBySum()
	}
	if err := p.pack(ctx, s.unread); err != nil {
		return nil, err
	}
	m := &manifest{caps: d.caps, root: tree}
	m.blob, err = m.encode()
	if err != nil {
		return nil, err
	}
	if previous != nil && bytes.Equal(m.blob, previous.blob) {
		return previous.ref, nil
	}
	return d.save(ctx, d.store, m)
}

// Plan lists what Restore would do, in the order of the paths. It writes
// nothing, to the directory or to the store.
func (d *Dir) Plan(ctx context.Context, target *pb.BlobRef) (_ []Change, err error) {
	defer d.explain("plan the restore of", &err)
	p, err := d.planRestore(ctx, target, nil)
	if err != nil {
		return nil, err
	}
	return p.changes, nil
}

// Restore makes the directory match target, and creates the directory if it is absent. [Dir.Plan]
// lists the paths that it leaves alone. Restore refuses if it would have to leave alone a path that
// target has content for, unless that path is ignored, is git's own or is a sidecar's data
// directory.
//
// Before it changes anything, Restore checks the parts of target that it needs. It then takes an
// undo snapshot of the present state, and passes that to saved, which must record it durably. If
// nothing would change, saved is not called.
//
// When Restore returns nil, the changes are durable. After an error or a crash, call it again to
// finish.
func (d *Dir) Restore(ctx context.Context, target *pb.BlobRef, saved func(undo *pb.BlobRef) error) (err error) {
	defer d.explain("restore", &err)
	p, err := d.planRestore(ctx, target, readBack{d.store})
	if err != nil {
		return err
	}
	if p.blocked != nil {
		return p.blocked
	}
	content, err := prefetch(ctx, d.store, p.writes, prefetchBudget)
	if err != nil {
		return err
	}
	a := applier{plan: p, content: content, fault: d.fault}
	if slices.ContainsFunc(p.changes, func(c Change) bool { return c.Kind != Leave }) {
		p.present.blob, err = p.present.encode()
		if err != nil {
			return err
		}
		a.undo, err = d.save(ctx, readBack{d.store}, p.present)
		if err != nil {
			return err
		}
		if err := saved(a.undo); err != nil {
			return err
		}
	}
	if err := a.apply(ctx, d.path); err != nil {
		return err
	}
	for _, change := range p.changes {
		if change.Kind == Leave && d.onLeave != nil {
			d.onLeave(change)
		}
	}
	return nil
}

// Missing reports whether the directory is absent, or is empty although the
// snapshot is not.
func (d *Dir) Missing(ctx context.Context, snapshot *pb.BlobRef) (_ bool, err error) {
	defer d.explain("look for", &err)
	root, err := openRoot(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	defer root.Close()
	_, err = names(root, 1)
	if !errors.Is(err, io.EOF) { // The directory has an entry, or cannot be read.
		return false, err
	}
	m, err := d.load(ctx, snapshot)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(m.root.children, (*node).saved), nil
}

// planRestore compares the directory with a snapshot. If uploads is not nil, it puts there the
// content that the restore would destroy.
//
// That content is always read and uploaded afresh, even if another snapshot has it. The only copy
// of a file must not depend on a timestamp, or on a part that nothing has checked.
func (d *Dir) planRestore(ctx context.Context, ref *pb.BlobRef, uploads Store) (*plan, error) {
	target, err := d.load(ctx, ref)
	if err != nil {
		return nil, err
	}
	p := &plan{target: target, present: &manifest{caps: target.caps, undoes: ref}}
	root, err := openRoot(d.path)
	if errors.Is(err, fs.ErrNotExist) {
		p.present.root = &node{kind: directory, mode: target.root.mode | ownerAll}
		return p, p.make()
	}
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if err := d.findMarkers(ctx, root, p); err != nil {
		return nil, err
	}
	s := scanner{dir: d.path, caps: target.caps, base: target.root, hint: d.hint(target).tree()}
	s.onceIgnored, err = d.onceIgnored(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range []*manifest{target, d.loadOrNil(ctx, target.undoes), p.firstUndo} {
		if m != nil {
			s.guides = append(s.guides, m.root)
			s.decided = s.decided || m.undoes != nil
		}
	}
	// A try that left no marker either finished or never began, so the ignore files on disk are
	// consistent. Its undo snapshot then only adds to the paths that are left alone.
	if p.firstUndo == nil {
		if m := d.firstTry(ctx, ref); m != nil {
			s.guides = append(s.guides, m.root)
		}
	}
	p.present.root, err = s.scan(ctx, root)
	if err != nil {
		return nil, err
	}
	files := packer{root: root, caps: target.caps, store: uploads}
	if err := files.pack(ctx, s.unread); err != nil {
		return nil, err
	}
	return p, p.make()
}

// findMarkers adds to p the markers of restores that were cut off.
func (d *Dir) findMarkers(ctx context.Context, root *os.Root, p *plan) error {
	all, err := names(root, -1)
	for _, name := range all {
		if undo := parseMarker(name); undo != nil {
			p.markers = append(p.markers, name)
			if m := d.loadOrNil(ctx, undo); m != nil && sameBlob(m.undoes, p.target.ref) {
				p.firstUndo = m
			}
		}
	}
	return err
}

// load returns a snapshot's manifest.
func (d *Dir) load(ctx context.Context, ref *pb.BlobRef) (*manifest, error) {
	if ref == nil {
		return nil, errors.New("no snapshot was given")
	}
	m := d.cached(func(m *manifest) bool { return sameBlob(m.ref, ref) })
	if m == nil {
		var err error
		m, err = d.read(ctx, ref)
		if err != nil {
			return nil, err
		}
	}
	d.cache(m)
	return m, nil
}

// read is load without the cache.
func (d *Dir) read(ctx context.Context, ref *pb.BlobRef) (*manifest, error) {
	blob, err := d.store.Get(ctx, ref)
	if err != nil {
		return nil, fmt.Errorf("cannot read the snapshot: %w", err)
	}
	if !sameBlob(refOf(blob), ref) {
		return nil, fmt.Errorf("%w: its manifest has another digest", errDamaged)
	}
	m, err := decode(blob)
	if err != nil {
		return nil, err
	}
	m.ref = ref
	m.blob = blob
	return m, nil
}

// loadOrNil is load for a manifest that the caller can do without. It returns nil on any error.
func (d *Dir) loadOrNil(ctx context.Context, ref *pb.BlobRef) *manifest {
	m, _ := d.load(ctx, ref)
	return m
}

// save stores a manifest that has been encoded.
func (d *Dir) save(ctx context.Context, store Store, m *manifest) (_ *pb.BlobRef, err error) {
	m.ref, err = store.Put(ctx, m.blob)
	if err != nil {
		return nil, err
	}
	d.cache(m)
	return m.ref, nil
}

// hint returns a cached manifest other than base, or nil. Its stamps may be newer than those of
// base.
func (d *Dir) hint(base *manifest) *manifest {
	return d.cached(func(m *manifest) bool { return m != base })
}

func (d *Dir) cached(match func(*manifest) bool) *manifest {
	d.mu.Lock()
	defer d.mu.Unlock()
	if i := slices.IndexFunc(d.recent, match); i >= 0 {
		return d.recent[i]
	}
	return nil
}

// cache keeps m and the manifest that was used before it. Two are enough for a restore's target and
// its undo snapshot.
func (d *Dir) cache(m *manifest) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.recent) == 0 {
		d.recent = []*manifest{m}
	} else if d.recent[0] != m {
		d.recent = []*manifest{m, d.recent[0]}
	}
}

// explain adds the operation and the directory to *err, if that is set.
func (d *Dir) explain(verb string, err *error) {
	if *err != nil {
		*err = fmt.Errorf("cannot %s the workspace %q: %w", verb, d.path, *err)
	}
}

func refOf(blob []byte) *pb.BlobRef {
	sum := sha256.Sum256(blob)
	return &pb.BlobRef{Sha256: sum[:], Size: uint64(len(blob))}
}

func sameBlob(a, b *pb.BlobRef) bool { return bytes.Equal(a.GetSha256(), b.GetSha256()) }
