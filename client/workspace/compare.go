package workspace

import (
	"context"
	"io/fs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const ownerExecute fs.FileMode = 0o100

// Differences lists the files and symlinks that are not as a snapshot has them, each
// as what a restore would do. It is Plan less what git would not count as a change:
// directories, and any permission but the owner's to execute. A Leave is a path
// that the snapshot has, and that cannot be compared now.
func (d *Dir) Differences(ctx context.Context, snapshot *pb.BlobRef) (_ []Change, err error) {
	defer d.explain("compare", &err)
	p, err := d.planRestore(ctx, snapshot, nil)
	if err != nil {
		return nil, err
	}
	return p.differences(), nil
}

func (p *plan) differences() (found []Change) {
	for _, change := range p.changes {
		have := p.present.root.find(change.Path)
		want := p.target.root.find(change.Path)
		if change.Kind == Leave && want.saved() || change.Kind != Leave && !alike(have, want) {
			found = append(found, change)
		}
	}
	return found
}

// leaf returns n if it is a file or a symlink, and otherwise nil.
func (n *node) leaf() *node {
	if n.is(file) || n.is(symlink) {
		return n
	}
	return nil
}

func (n *node) executable() bool { return n.is(file) && n.mode&ownerExecute != 0 }

// alike reports whether git would see no change between two nodes.
func alike(a, b *node) bool {
	return a.leaf() == nil && b.leaf() == nil || same(a, b) || a.sameContent(b) && a.executable() == b.executable()
}
