package workspace

import (
	"context"
	"os"
	"slices"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Restores returns the sidecar's record of one of the workflow's restores, or of
// the newest if number is 0. It returns nil if there is none.
type Restores func(ctx context.Context, number uint32) (*pb.Restore, error)

// After gives a Dir access to the workflow's earlier restores. If one of those removed an ignore
// rule, later snapshots and restores still leave alone the paths that the rule covered.
func After(restores Restores) Option { return func(s *settings) { s.restores = restores } }

// onceIgnored returns the paths whose ignore rule a restore has removed. Each undo snapshot carries
// over those paths from the one before, so only the newest is read.
func (d *Dir) onceIgnored(ctx context.Context) (map[string]bool, error) {
	undo, err := d.lastUndo(ctx)
	if undo == nil {
		return nil, err
	}
	if known := d.onceIgnoredCache.Load(); known != nil && sameBlob(known.undo, undo) {
		return known.paths, nil
	}
	m, err := d.read(ctx, undo)
	if err != nil { // A damaged undo snapshot must not stop every later operation.
		return nil, context.Cause(ctx)
	}
	paths := map[string]bool{}
	m.root.each("", func(path string, n *node) {
		if n.why == onceIgnored {
			paths[path] = true
		}
	})
	d.onceIgnoredCache.Store(&onceIgnoredCache{undo, paths})
	return paths, nil
}

// onceIgnoredCache is what onceIgnored found in one undo snapshot.
type onceIgnoredCache struct {
	undo  *pb.BlobRef
	paths map[string]bool
}

// lastUndo returns the newest undo snapshot of this directory, or nil.
func (d *Dir) lastUndo(ctx context.Context) (*pb.BlobRef, error) {
	if d.restores == nil {
		return nil, nil
	}
	for number := uint32(0); ; {
		restore, err := d.restores(ctx, number)
		if err != nil {
			return nil, err
		}
		for _, saved := range slices.Backward(restore.GetSaved()) {
			if sameDirectory(d.path, string(saved.GetDirectory())) {
				return saved.GetBlob(), nil
			}
		}
		if restore.GetNumber() <= 1 {
			return nil, nil
		}
		number = restore.GetNumber() - 1
	}
}

// firstTry returns the oldest recorded undo snapshot of a restore of this directory to target, or
// nil.
func (d *Dir) firstTry(ctx context.Context, target *pb.BlobRef) *manifest {
	for _, try := range d.tries {
		if !sameDirectory(d.path, string(try.GetDirectory())) {
			continue
		}
		if m := d.loadOrNil(ctx, try.GetBlob()); m != nil && sameBlob(m.undoes, target) {
			return m
		}
	}
	return nil
}

func sameDirectory(a, b string) bool {
	x, errX := os.Stat(a)
	y, errY := os.Stat(b)
	return errX == nil && errY == nil && os.SameFile(x, y)
}
