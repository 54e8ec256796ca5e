package workspace

import (
	"context"
	"io/fs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const ownerExecute fs.FileMode = 0o100

// Differences lists the files and symlinks that differ from a snapshot. Each is given as the change
// that a restore would make. A [Leave] is a path that the snapshot has, and that cannot be compared
// now.
//
// Unlike [Dir.Plan], it omits what git would not count as a change: directories, and every
// permission but the owner's to execute.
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
		differs := !alike(have, want)
		if change.Kind == Leave {
			differs = want.saved()
		}
		if differs {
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
	neitherHasContent := a.leaf() == nil && b.leaf() == nil
	sameToGit := a.sameContent(b) && a.executable() == b.executable()
	return neitherHasContent || sameToGit || same(a, b)
}
