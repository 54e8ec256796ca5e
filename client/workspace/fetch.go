package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// prefetchBudget is how many checked bytes a restore holds in memory. It
// downloads the others again when it writes them.
const prefetchBudget = 64 << 20

// A source supplies the pieces that a restore writes. A copy of a source shares the pieces in held,
// and can be used by another goroutine.
type source struct {
	store Store
	held  map[[sha256.Size]byte][]byte

	part *pb.BlobRef // the last one downloaded
	data []byte
}

// prefetch downloads and checks every piece of the files that are to be written. It keeps up to
// budget bytes of them in the source that it returns.
func prefetch(ctx context.Context, store Store, writes []edit, budget int) (source, error) {
	type need struct {
		path string
		*piece
	}
	var needs []need
	for _, w := range writes {
		for i := range w.want.pieces {
			needs = append(needs, need{w.path, &w.want.pieces[i]})
		}
	}
	var mu sync.Mutex
	held := map[[sha256.Size]byte][]byte{}
	groups := byPart(needs, func(n need) *pb.BlobRef { return n.part })
	err := inParallel(ctx, transfers, groups, func(ctx context.Context, needs []need) error {
		s := source{store: store}
		for _, n := range needs {
			data, err := s.read(ctx, n.piece)
			if err != nil {
				return fmt.Errorf("the saved content of %q: %w", n.path, err)
			}
			mu.Lock()
			if held[n.sum] == nil && len(data) <= budget {
				held[n.sum] = bytes.Clone(data)
				budget -= len(data)
			}
			mu.Unlock()
		}
		return nil
	})
	return source{store: store, held: held}, err
}

func (s *source) read(ctx context.Context, p *piece) ([]byte, error) {
	if data, ok := s.held[p.sum]; ok {
		return data, nil
	}
	if !sameBlob(s.part, p.part) {
		data, err := s.store.Get(ctx, p.part)
		if err != nil {
			return nil, err
		}
		s.part = p.part
		s.data = data
	}
	end := p.offset + p.size
	if end > len(s.data) || sha256.Sum256(s.data[p.offset:end]) != p.sum {
		return nil, fmt.Errorf("%w: a part has other bytes than were saved", errDamaged)
	}
	return s.data[p.offset:end], nil
}

// byPart groups the items that need the same part, so that it is downloaded once.
func byPart[T any](items []T, part func(T) *pb.BlobRef) [][]T {
	var groups [][]T
	index := map[string]int{}
	for _, item := range items {
		key := string(part(item).GetSha256())
		i, ok := index[key]
		if !ok {
			i = len(groups)
			index[key] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
