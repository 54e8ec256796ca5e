package workspace

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A manifest is a snapshot's tree. It is stored in SnapshotData.data, in a format
// that every later release must read. This is version 2:
//
//	manifest  = "stepkeep workspace\n" version fileCap treeCap undoes directory
//	undoes    = 0 | 1 sha256 size
//	directory = mode gitignore stepkeepignore repo count entry*
//	repo      = 0 | 1 prefix foldCase branch commit count ( dir text )*
//	entry     = name ( 1 file | 2 directory | 3 target | 4 reason [ stamp ] )
//	file      = mode size piece* stamp
//	piece     = sha256 part offset
//	stamp     = 0 | 1 mtime ctime inode
//
// A gap has a stamp if its reason is 9 or 10. Version 1 has neither those reasons nor
// repo, and a tree that needs neither is still written in it, for older releases to read.
//
// A sha256 is 32 bytes. A part is the first 8 bytes of the digest of one of
// SnapshotData.parts. A name, a symlink's target, an ignore file and the strings of
// a repo are a length and that many bytes. All else is an unsigned varint, with times
// as the two's complement of Unix nanoseconds. Entries are in the byte order of
// their names. A file has a piece for each MiB, and one for any rest.
//
// An entry depends on no other, so the bytes of those that do not change stay
// the same from one snapshot to the next, and the sidecar stores them once.
type manifest struct {
	caps caps
	// undoes is set in an undo snapshot, to the target of its restore. It only refines which paths
	// are left alone, so it is not listed among the snapshot's parts.
	undoes *pb.BlobRef
	root   *node

	ref  *pb.BlobRef
	blob []byte
}

const (
	magic         = "stepkeep workspace\n"
	formatVersion = 2
)

type partID [8]byte

var errDamaged = errors.New("the snapshot is damaged")

func (m *manifest) tree() *node {
	if m == nil {
		return nil
	}
	return m.root
}

// encode returns the snapshot's blob.
func (m *manifest) encode() ([]byte, error) {
	e := encoder{data: append(make([]byte, 0, m.root.sizeGuess()), magic...), parts: map[partID]*pb.BlobRef{}}
	e.version = 1
	if m.root.needsVersion2() {
		e.version = 2
	}
	e.numbers(e.version, uint64(m.caps.file), uint64(m.caps.tree))
	if m.undoes == nil {
		e.numbers(0)
	} else {
		e.numbers(1)
		e.data = append(e.data, m.undoes.GetSha256()...)
		e.numbers(m.undoes.GetSize())
	}
	e.directory(m.root)
	if e.err != nil {
		return nil, e.err
	}
	parts := slices.SortedFunc(maps.Values(e.parts), func(a, b *pb.BlobRef) int { return bytes.Compare(a.GetSha256(), b.GetSha256()) })
	return proto.Marshal(&pb.SnapshotData{Parts: parts, Data: e.data})
}

func (n *node) needsVersion2() bool {
	return n.repo != nil || n.watched() || slices.ContainsFunc(n.children, (*node).needsVersion2)
}

// sizeGuess is roughly the length of a directory's encoding.
func (n *node) sizeGuess() int {
	size := 48 + len(n.name) + 48*len(n.pieces)
	for _, c := range n.children {
		size += c.sizeGuess()
	}
	return size
}

type encoder struct {
	version uint64
	data    []byte
	parts   map[partID]*pb.BlobRef
	err     error
}

func (e *encoder) numbers(ns ...uint64) {
	for _, n := range ns {
		e.data = binary.AppendUvarint(e.data, n)
	}
}

func (e *encoder) text(s string) {
	e.numbers(uint64(len(s)))
	e.data = append(e.data, s...)
}

func (e *encoder) directory(dir *node) {
	e.numbers(uint64(dir.mode))
	for _, text := range dir.ignoreFiles {
		e.text(text)
	}
	if e.version > 1 {
		e.repo(dir.repo)
	}
	e.numbers(uint64(len(dir.children)))
	for _, n := range dir.children {
		e.text(n.name)
		e.numbers(uint64(n.kind))
		switch n.kind {
		case file:
			e.file(n)
		case directory:
			e.directory(n)
		case symlink:
			e.text(n.link)
		case gap:
			e.numbers(uint64(n.why))
			if n.watched() {
				e.stamp(n.stamp)
			}
		}
	}
}

func (e *encoder) repo(r *repo) {
	if r == nil {
		e.numbers(0)
		return
	}
	e.numbers(1)
	e.text(r.prefix)
	if r.foldCase {
		e.numbers(1)
	} else {
		e.numbers(0)
	}
	e.text(r.head.branch)
	e.text(r.head.commit)
	e.numbers(uint64(len(r.excludes)))
	for _, f := range r.excludes {
		e.text(f.dir)
		e.text(f.text)
	}
}

func (e *encoder) file(n *node) {
	e.numbers(uint64(n.mode), uint64(n.size))
	for _, p := range n.pieces {
		id := partID(p.part.GetSha256())
		if other := e.parts[id]; other == nil {
			e.parts[id] = p.part
		} else if other != p.part && !sameBlob(other, p.part) {
			e.err = fmt.Errorf("the digests of two parts begin with %x", id)
		}
		e.data = append(e.data, p.sum[:]...)
		e.data = append(e.data, id[:]...)
		e.numbers(uint64(p.offset))
	}
	e.stamp(n.stamp)
}

func (e *encoder) stamp(s stamp) {
	if s == (stamp{}) {
		e.numbers(0)
	} else {
		e.numbers(1, uint64(s.mtime), uint64(s.ctime), s.inode)
	}
}

// decode reads a snapshot's blob, and refuses one that a restore could not apply safely.
func decode(blob []byte) (*manifest, error) {
	var snapshot pb.SnapshotData
	if err := proto.Unmarshal(blob, &snapshot); err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	data, ok := bytes.CutPrefix(snapshot.GetData(), []byte(magic))
	if !ok {
		return nil, errors.New("the snapshot is not of a workspace")
	}
	d := decoder{data: data, parts: map[partID]*pb.BlobRef{}}
	d.version = d.number(math.MaxUint64)
	if d.err == nil && (d.version == 0 || d.version > formatVersion) {
		return nil, fmt.Errorf("the snapshot has format %d, and this release reads only up to %d; upgrade Stepkeep",
			d.version, formatVersion)
	}
	for _, part := range snapshot.GetParts() {
		if len(part.GetSha256()) != sha256.Size {
			return nil, fmt.Errorf("%w: a part has no digest", errDamaged)
		}
		d.parts[partID(part.GetSha256())] = part
	}
	m := &manifest{caps: caps{file: int64(d.number(math.MaxInt64)), tree: int64(d.number(math.MaxInt64))}, root: &node{kind: directory}}
	if d.number(1) == 1 {
		m.undoes = &pb.BlobRef{Sha256: bytes.Clone(d.take(sha256.Size)), Size: d.number(math.MaxUint64)}
	}
	d.directory(m.root, 0)
	if len(d.data) > 0 {
		d.fail("has bytes after its end")
	}
	if d.err != nil {
		return nil, d.err
	}
	return m, nil
}

// A decoder keeps its first error, and from then on returns zeros.
type decoder struct {
	version uint64
	data    []byte
	parts   map[partID]*pb.BlobRef
	err     error
}

func (d *decoder) fail(format string, args ...any) {
	if d.err == nil {
		d.data = nil
		d.err = fmt.Errorf("%w: its manifest %s", errDamaged, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) number(limit uint64) uint64 {
	n, size := binary.Uvarint(d.data)
	if size <= 0 || n > limit {
		d.fail("is cut short or has a number out of range")
		return 0
	}
	d.data = d.data[size:]
	return n
}

func (d *decoder) take(n int) []byte {
	if n > len(d.data) {
		d.fail("is cut short")
		return make([]byte, n)
	}
	taken := d.data[:n]
	d.data = d.data[n:]
	return taken
}

func (d *decoder) text() string {
	length := d.number(uint64(len(d.data)))
	return string(d.take(int(length)))
}

func (d *decoder) mode() fs.FileMode { return fs.FileMode(d.number(uint64(fs.ModePerm))) }

func (d *decoder) directory(dir *node, depth int) {
	if depth > maxDepth {
		d.fail("is nested too deep")
	}
	dir.mode = d.mode()
	for i := range dir.ignoreFiles {
		dir.ignoreFiles[i] = d.text()
	}
	if d.version > 1 && d.number(1) == 1 {
		dir.repo = d.repo()
	}
	previous := ""
	for count := d.number(maxEntries); count > 0 && d.err == nil; count-- {
		n := &node{name: d.text(), kind: kind(d.number(math.MaxUint8))}
		if n.name <= previous || n.saved() && !restorable(n) {
			d.fail("has the name %q, which cannot be restored here", n.name)
		}
		switch n.kind {
		case file:
			d.file(n)
		case directory:
			d.directory(n, depth+1)
		case symlink:
			n.link = d.text()
			if n.link == "" || strings.Contains(n.link, "\x00") {
				d.fail("has a symlink %q with no valid target", n.name)
			}
		case gap:
			n.why = reason(d.number(math.MaxUint8))
			if reasons[n.why] == "" {
				d.fail("has a gap %q with no known reason", n.name)
			}
			if n.watched() {
				n.stamp = d.stamp()
			}
		default:
			d.fail("has an entry %q of no known kind", n.name)
		}
		dir.children = append(dir.children, n)
		previous = n.name
	}
}

// These keep a branch or a commit from being taken for a flag, in a git command that is run or
// suggested.
var (
	validBranch = regexp.MustCompile(`^(refs/.+)?$`)
	validCommit = regexp.MustCompile(`^[0-9a-f]*$`)
)

func (d *decoder) repo() *repo {
	r := &repo{prefix: d.text(), foldCase: d.number(1) == 1, head: head{branch: d.text(), commit: d.text()}}
	if !validBranch.MatchString(r.head.branch) || !validCommit.MatchString(r.head.commit) {
		d.fail("has no valid HEAD")
	}
	for count := d.number(maxEntries); count > 0 && d.err == nil; count-- {
		r.excludes = append(r.excludes, ruleFile{dir: d.text(), text: d.text()})
	}
	return r
}

// restorable reports whether n's name is a single path element, and one that a scan would save.
func restorable(n *node) bool {
	isOneElement := n.name != "." && filepath.IsLocal(n.name) && !strings.ContainsAny(n.name, "/\x00"+string(filepath.Separator))
	isReserved := isGit(n.name) || !n.is(directory) && isScratch(n.name)
	return isOneElement && !isReserved
}

func (d *decoder) file(n *node) {
	n.mode = d.mode()
	// Each piece takes at least a digest, which bounds the size that the rest of the data can describe.
	maxSize := uint64(len(d.data)/sha256.Size) * pieceSize
	n.size = int64(d.number(maxSize))
	n.pieces = make([]piece, pieceCount(n.size))
	for i := range n.pieces {
		p := &n.pieces[i]
		p.sum = [sha256.Size]byte(d.take(sha256.Size))
		p.size = n.pieceLen(i)
		p.part = d.parts[partID(d.take(len(partID{})))]
		p.offset = int(d.number(pieceSize))
		if uint64(p.offset+p.size) > p.part.GetSize() {
			d.fail("has a file %q that is not in its parts", n.name)
			return
		}
	}
	n.stamp = d.stamp()
}

func (d *decoder) stamp() stamp {
	if d.number(1) == 0 {
		return stamp{}
	}
	var s stamp
	s.mtime = int64(d.number(math.MaxUint64))
	s.ctime = int64(d.number(math.MaxUint64))
	s.inode = d.number(math.MaxUint64)
	return s
}
