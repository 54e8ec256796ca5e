package workspace

import (
	"crypto/sha256"
	"io/fs"
	"slices"
	"strings"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	// pieceSize is part of the stored format.
	pieceSize = 1 << 20
	// These two keep a manifest within the sidecar's limit on a blob, and bound
	// the directories that a walk holds open.
	maxEntries = 1_000_000
	maxDepth   = 200

	ownerAll fs.FileMode = 0o700
)

// The values of kind and reason are stored, and never change.
type (
	kind   byte
	reason byte
)

const (
	file      kind = 1
	directory kind = 2
	symlink   kind = 3
	// A gap is a path that exists but was not saved. A restore leaves it alone.
	gap kind = 4
)

const (
	ignored    reason = 1
	repository reason = 2
	dataDir    reason = 3
	tooLarge   reason = 4
	unreadable reason = 5
	special    reason = 6
	changing   reason = 7
	tooDeep    reason = 8
	// A withheld path is excluded by a rule, but git status would show a change to it.
	withheld reason = 9
	// A onceIgnored path was excluded by a rule that a restore takes, or took, away.
	onceIgnored reason = 10
)

var reasons = map[reason]string{
	ignored:     "ignored",
	repository:  "git's own",
	dataDir:     "a data directory",
	tooLarge:    "over the size cap",
	unreadable:  "unreadable",
	special:     "a socket, FIFO or device",
	changing:    "changing while it was read",
	tooDeep:     "nested too deep",
	withheld:    "never saved, since an ignore rule covers it",
	onceIgnored: "covered by an ignore rule that the snapshot does not have",
}

// expected reports whether a gap is intended. Such a gap never stops a restore.
func (r reason) expected() bool { return r.byRule() || r == repository || r == dataDir }

func (r reason) byRule() bool { return r == ignored || r.watched() }

// watched reports whether a gap has a stamp, so that a restore can tell if the path has changed.
func (r reason) watched() bool { return r == withheld || r == onceIgnored }

// A node is one path of a tree. It does not change once it is in a manifest.
type node struct {
	name string
	kind kind
	why  reason      // of a gap
	mode fs.FileMode // the permission bits of a file or a directory
	link string      // a symlink's target

	size   int64
	pieces []piece
	stamp  stamp // zero if the file was too new for its stamp to be stable

	children    []*node // by name
	ignoreFiles ignoreFiles
	repo        *repo    // nil unless a work tree begins here, or this is a workspace inside one
	temporaries []string // left by a restore that was cut off; never stored
}

// A piece is pieceSize bytes of a file, or the rest of it, and where they are stored.
type piece struct {
	sum          [sha256.Size]byte
	part         *pb.BlobRef
	offset, size int
}

func pieceCount(size int64) int64 { return (size + pieceSize - 1) / pieceSize }

// pieceLen returns the length of a file's piece number i.
func (n *node) pieceLen(i int) int { return int(min(pieceSize, n.size-int64(i)*pieceSize)) }

func (n *node) is(k kind) bool { return n != nil && n.kind == k }

func (n *node) saved() bool { return n != nil && n.kind != gap }

// makeGap turns n into a gap.
func (n *node) makeGap(why reason) { *n = node{name: n.name, kind: gap, why: why} }

func (n *node) entries() []*node {
	if n == nil {
		return nil
	}
	return n.children
}

func (n *node) child(name string) *node {
	i, ok := slices.BinarySearchFunc(n.entries(), name, func(c *node, name string) int { return strings.Compare(c.name, name) })
	if !ok {
		return nil
	}
	return n.children[i]
}

// find returns the node at a path below n, or nil.
func (n *node) find(path string) *node {
	for name := range components(path) {
		n = n.child(name)
	}
	return n
}

// each calls fn with n, which is at path, and with every node below it.
func (n *node) each(path string, fn func(path string, n *node)) {
	fn(path, n)
	for _, c := range n.children {
		c.each(join(path, c.name), fn)
	}
}

func (n *node) watched() bool { return n.is(gap) && n.why.watched() }

// sameContent reports whether n and o are files with the same bytes.
func (n *node) sameContent(o *node) bool {
	return n.is(file) && o.is(file) && slices.EqualFunc(n.pieces, o.pieces, func(a, b piece) bool { return a.sum == b.sum })
}

func (n *node) piecesBySum() map[[sha256.Size]byte]*piece {
	index := map[[sha256.Size]byte]*piece{}
	var add func(*node)
	add = func(dir *node) {
		for _, c := range dir.entries() {
			for i := range c.pieces {
				index[c.pieces[i].sum] = &c.pieces[i]
			}
			add(c)
		}
	}
	add(n)
	return index
}
