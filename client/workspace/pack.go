package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// readTries is how many times a file that keeps changing is read, before it becomes a gap.
const readTries = 3

// A packer reads files, and uploads their new pieces in parts of at most pieceSize.
// Parts follow the order of the paths, so a restore of one directory needs few.
type packer struct {
	root  *os.Root
	caps  caps
	store Store // if nil, pieces are only hashed
	// stored has pieces that need no upload. Nor do the pieces in each file's base.
	stored map[[sha256.Size]byte]*piece

	mu     sync.Mutex
	failed map[*unreadFile]error
}

// A filePiece is one piece of a file.
type filePiece struct {
	*unreadFile
	index int
}

// pack gives each file its pieces. A file that cannot be read becomes a gap, and one that has gone
// is dropped from the tree.
func (p *packer) pack(ctx context.Context, files []*unreadFile) error {
	for try := 1; len(files) > 0; try++ {
		p.failed = map[*unreadFile]error{}
		if err := p.readAll(ctx, files); err != nil {
			return err
		}
		var again []*unreadFile
		for _, f := range files {
			err := p.failed[f]
			if err == nil {
				continue
			}
			if errors.Is(err, errChanged) {
				err = p.restat(f)
			}
			switch {
			case errors.Is(err, fs.ErrNotExist):
				f.parent.children = slices.DeleteFunc(f.parent.children, func(n *node) bool { return n == f.node })
			case err != nil:
				if err := recordGap(f.node, f.path, err); err != nil {
					return err
				}
			case f.seen.size > p.caps.file:
				f.node.makeGap(tooLarge)
			case try == readTries:
				f.node.makeGap(changing)
			default:
				again = append(again, f)
			}
		}
		files = again
	}
	return nil
}

func (p *packer) restat(f *unreadFile) error {
	parent, name := split(f.path)
	return within(p.root, parent, func(dir *os.Root) error {
		info, err := dir.Lstat(name)
		if err != nil {
			return err
		}
		if !info.Mode().IsRegular() {
			return errChanged
		}
		f.seen = statusOf(info)
		return nil
	})
}

// readAll groups the pieces of the files into batches that fit in one part, and packs those in
// parallel.
func (p *packer) readAll(ctx context.Context, files []*unreadFile) error {
	now := time.Now()
	var (
		batches [][]filePiece
		size    int
	)
	for _, f := range files {
		n := f.node
		n.mode = f.seen.mode.Perm()
		n.size = f.seen.size
		n.stamp = stamp{}
		if f.seen.isStable(now) {
			n.stamp = f.seen.stamp
		}
		n.pieces = make([]piece, pieceCount(n.size))
		for i := range n.pieces {
			size += n.pieceLen(i)
			if size > pieceSize || batches == nil {
				batches = append(batches, nil)
				size = n.pieceLen(i)
			}
			batches[len(batches)-1] = append(batches[len(batches)-1], filePiece{f, i})
		}
	}
	return inParallel(ctx, transfers, batches, p.packBatch)
}

// packBatch reads a batch of pieces, and uploads the new ones as one part.
func (p *packer) packBatch(ctx context.Context, batch []filePiece) error {
	size := 0
	for _, s := range batch {
		size += s.node.pieceLen(s.index)
	}
	part := make([]byte, 0, size)
	var fresh []*piece
	for _, s := range batch {
		data := part[len(part) : len(part)+s.node.pieceLen(s.index)]
		err := readFile(p.root, s.path, s.seen, func(f *os.File) error {
			_, err := f.ReadAt(data, int64(s.index)*pieceSize)
			return err
		})
		if err != nil {
			p.mu.Lock()
			p.failed[s.unreadFile] = err
			p.mu.Unlock()
			continue
		}
		sum := sha256.Sum256(data)
		into := &s.node.pieces[s.index]
		if s.base != nil && s.index < len(s.base.pieces) && s.base.pieces[s.index].sum == sum {
			*into = s.base.pieces[s.index]
		} else if stored := p.stored[sum]; stored != nil {
			*into = *stored
		} else {
			*into = piece{sum: sum, offset: len(part), size: len(data)}
			part = part[:len(part)+len(data)]
			fresh = append(fresh, into)
		}
	}
	if p.store == nil || len(fresh) == 0 {
		return nil
	}
	ref, err := p.store.Put(ctx, part)
	for _, piece := range fresh {
		piece.part = ref
	}
	return err
}

// A readBack is a Store that reads each blob back after it has put it. It is for content that is
// about to have no other copy. The sidecar reuses a chunk that it already has, so a new blob can
// inherit old damage.
type readBack struct{ Store }

func (r readBack) Put(ctx context.Context, data []byte) (*pb.BlobRef, error) {
	ref, err := r.Store.Put(ctx, data)
	if err != nil {
		return nil, err
	}
	stored, err := r.Get(ctx, ref)
	if err == nil && !bytes.Equal(stored, data) {
		err = errDamaged
	}
	if err != nil {
		const advice = "if the store is damaged, move the changed files away first"
		return nil, fmt.Errorf("its present state was saved but cannot be read back (%s): %w", advice, err)
	}
	return ref, nil
}

// inParallel calls fn for each job, until one fails or ctx ends.
func inParallel[Job any](ctx context.Context, limit int, jobs []Job, fn func(context.Context, Job) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, job := range jobs {
		group.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fn(ctx, job)
		})
	}
	return group.Wait()
}
