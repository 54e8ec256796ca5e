package journal

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"strings"
)

// A Batch joins consecutive appends to one log into a single append, so that they share a commit.
//
// It is also a [Reader] that shows the log as if the appends added so far had been committed. Each
// append can therefore be decided on the ones before it. Unlike any other Reader, it shows writes
// that can still be lost. It does not show their changes to the shared index.
type Batch struct {
	base   Reader
	joined *Append
	// latest has the position in joined.Writes of the last write to each key of the log.
	latest map[spaceKey]int
	// keys has the keys of latest for each space, in order.
	keys map[Space][]string
}

type spaceKey struct {
	space Space
	key   string
}

// NewBatch starts a batch on a log that has the given head in base.
func NewBatch(base Reader, log string, head Head) *Batch {
	return &Batch{base: base, joined: NewAppend(log, head), latest: map[spaceKey]int{}, keys: map[Space][]string{}}
}

// Next returns an empty append that follows those added so far.
func (b *Batch) Next() *Append { return NewAppend(b.joined.Log, b.joined.Head) }

// Add takes in the writes and the head of the append that [Batch.Next] last returned.
// That append must not drop the log.
func (b *Batch) Add(a *Append) {
	b.joined.Head = a.Head
	for _, w := range a.Writes {
		if w.Space == Index { // SetOnce depends on each of these being applied.
			b.joined.Writes = append(b.joined.Writes, w)
			continue
		}
		if position, ok := b.latest[spaceKey{w.Space, w.Key}]; ok {
			b.joined.Writes[position] = w
			continue
		}
		b.latest[spaceKey{w.Space, w.Key}] = len(b.joined.Writes)
		b.joined.Writes = append(b.joined.Writes, w)
		i, _ := slices.BinarySearch(b.keys[w.Space], w.Key)
		b.keys[w.Space] = slices.Insert(b.keys[w.Space], i, w.Key)
	}
}

// Joined returns the one append that does the work of all that were added.
func (b *Batch) Joined() *Append { return b.joined }

func (b *Batch) lookup(log string, space Space, key string) (Write, bool) {
	position, ok := b.latest[spaceKey{space, key}]
	if !ok || log != b.joined.Log {
		return Write{}, false
	}
	return b.joined.Writes[position], true
}

// Head implements [Reader].
func (b *Batch) Head(ctx context.Context, log string) (Head, error) {
	if log == b.joined.Log {
		return b.joined.Head, nil
	}
	return b.base.Head(ctx, log)
}

// Get implements [Reader].
func (b *Batch) Get(ctx context.Context, log string, space Space, key string) ([]byte, error) {
	w, ok := b.lookup(log, space, key)
	switch {
	case !ok:
		return b.base.Get(ctx, log, space, key)
	case w.Delete:
		return nil, ErrNotFound
	}
	return bytes.Clone(w.Value), nil
}

// Has implements [Reader].
func (b *Batch) Has(ctx context.Context, log string, space Space, keys []string) ([]bool, error) {
	has, err := b.base.Has(ctx, log, space, keys)
	if err != nil {
		return nil, err
	}
	for i, key := range keys {
		if w, ok := b.lookup(log, space, key); ok {
			has[i] = !w.Delete
		}
	}
	return has, nil
}

// Scan implements [Reader]. No append may be added while it runs.
func (b *Batch) Scan(ctx context.Context, r Range) iter.Seq2[Pair, error] {
	if r.Log != b.joined.Log {
		return b.base.Scan(ctx, r)
	}
	return func(yield func(Pair, error) bool) {
		first, _ := slices.BinarySearch(b.keys[r.Space], max(r.Prefix, r.From))
		written := b.keys[r.Space][first:]
		// yieldWritten yields the batch's own keys of the range, for as long as they match.
		yieldWritten := func(match func(key string) bool) bool {
			for ; len(written) > 0 && strings.HasPrefix(written[0], r.Prefix) && match(written[0]); written = written[1:] {
				w, _ := b.lookup(r.Log, r.Space, written[0])
				if !w.Delete && !yield(Pair{w.Key, bytes.Clone(w.Value)}, nil) {
					return false
				}
			}
			return true
		}
		for stored, err := range b.scanBase(ctx, r) {
			if err != nil {
				yield(Pair{}, err)
				return
			}
			if !yieldWritten(func(key string) bool { return key <= stored.Key }) {
				return
			}
			if _, replaced := b.lookup(r.Log, r.Space, stored.Key); !replaced && !yield(stored, nil) {
				return
			}
		}
		yieldWritten(func(string) bool { return true })
	}
}

// scanBase spares the store a scan for events that only the batch can have.
func (b *Batch) scanBase(ctx context.Context, r Range) iter.Seq2[Pair, error] {
	if r.Space == Events && r.From > eventKey(b.joined.Expect.Sequence) {
		return func(func(Pair, error) bool) {}
	}
	return b.base.Scan(ctx, r)
}
