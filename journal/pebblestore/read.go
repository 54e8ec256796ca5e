package pebblestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2"

	"github.com/stepkeep/stepkeep/journal"
)

// A reader reads the live database, or a snapshot that is already durable.
type reader struct {
	store    *Store
	snapshot *pebble.Snapshot
}

// read calls fn, and returns once whatever fn saw of the space is durable.
func (r reader) read(ctx context.Context, log string, space journal.Space, fn func(pebble.Reader) error) error {
	if r.snapshot != nil {
		return fn(r.snapshot)
	}
	if err := r.store.enter(); err != nil {
		return err
	}
	defer r.store.users.Done()
	err := fn(r.store.db)
	if err := r.store.waitDurable(ctx, log, space); err != nil {
		return err
	}
	return err
}

// Head implements [journal.Reader].
func (r reader) Head(ctx context.Context, log string) (head journal.Head, err error) {
	err = r.read(ctx, log, journal.Events, func(db pebble.Reader) error {
		head, err = readHead(db, log)
		return err
	})
	return head, err
}

// Get implements [journal.Reader].
func (r reader) Get(ctx context.Context, log string, space journal.Space, key string) (value []byte, err error) {
	err = r.read(ctx, log, space, func(db pebble.Reader) error {
		value, err = get(db, makeKey(log, space, key))
		return err
	})
	if err != nil {
		return nil, err
	}
	return value, nil
}

// Has implements [journal.Reader].
func (r reader) Has(ctx context.Context, log string, space journal.Space, keys []string) ([]bool, error) {
	found := make([]bool, len(keys))
	err := r.read(ctx, log, space, func(db pebble.Reader) error {
		// Damage ends an iterator. The keys are then read one by one, so that it affects only its own.
		if len(keys) >= minSeeks && seekEach(db, log, space, keys, found) == nil {
			return nil
		}
		return getEach(db, log, space, keys, found)
	})
	return found, err
}

// minSeeks is the number of keys from which one iterator is cheaper than a Get for each.
const minSeeks = 8

// seekEach sets found for each key. It goes through the keys in order, and so opens each table once.
func seekEach(db pebble.Reader, log string, space journal.Space, keys []string, found []bool) error {
	order := make([]int, len(keys))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(keys[a], keys[b]) })
	it, err := db.NewIter(&pebble.IterOptions{UseL6Filters: true})
	if err != nil {
		return err
	}
	for _, i := range order {
		found[i] = it.SeekPrefixGE(makeKey(log, space, keys[i])) // A key's prefix is all of it.
		if it.Error() != nil {
			break
		}
	}
	return it.Close()
}

// getEach sets found for each key. A damaged key is not found.
func getEach(db pebble.Reader, log string, space journal.Space, keys []string, found []bool) error {
	var key []byte
	for i := range keys {
		key = appendKey(key[:0], log, space, keys[i])
		_, value, err := db.Get(key)
		found[i] = err == nil
		if found[i] {
			err = value.Close()
		}
		if err != nil && !errors.Is(err, pebble.ErrNotFound) && !pebble.IsCorruptionError(err) {
			return err
		}
	}
	return nil
}

// Scan implements [journal.Reader].
func (r reader) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		stopped := false
		err := r.read(ctx, span.Log, span.Space, func(db pebble.Reader) error {
			start := makeKey(span.Log, span.Space, max(span.Prefix, span.From))
			end := prefixEnd(makeKey(span.Log, span.Space, span.Prefix))
			if bytes.Compare(start, end) >= 0 {
				return nil
			}
			it, err := db.NewIter(&pebble.IterOptions{LowerBound: start, UpperBound: end})
			if err != nil {
				return readError(err)
			}
			defer func() { _ = it.Close() }() // Close only repeats it.Error.
			// The iterator's view is now fixed, and must be durable before any of it is yielded.
			if r.snapshot == nil {
				if err := r.store.waitDurable(ctx, span.Log, span.Space); err != nil {
					return err
				}
			}
			skip := len(makeKey(span.Log, span.Space, ""))
			for it.First(); it.Valid(); it.Next() {
				value, err := it.ValueAndErr()
				if err != nil {
					return readError(err)
				}
				if !yield(journal.Pair{Key: string(it.Key()[skip:]), Value: bytes.Clone(value)}, nil) {
					stopped = true
					return nil
				}
			}
			return readError(it.Error())
		})
		if err != nil && !stopped {
			yield(journal.Pair{}, err)
		}
	}
}

func get(db pebble.Reader, key []byte) ([]byte, error) {
	value, closer, err := db.Get(key)
	if err != nil {
		return nil, readError(err)
	}
	return bytes.Clone(value), closer.Close()
}

func readHead(db pebble.Reader, log string) (journal.Head, error) {
	b, err := get(db, makeKey(log, headSpace, ""))
	if errors.Is(err, journal.ErrNotFound) {
		return journal.Head{}, nil
	}
	if err != nil {
		return journal.Head{}, err
	}
	return decodeHead(b)
}

func readError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, pebble.ErrNotFound):
		return journal.ErrNotFound
	case pebble.IsCorruptionError(err):
		cause, _, _ := strings.Cut(err.Error(), "\n") // The next line is for Pebble's own use.
		return fmt.Errorf("%w: %s", journal.ErrDamaged, cause)
	}
	return err
}

type snapshot struct {
	reader
	once sync.Once
}

// Snapshot implements [journal.Store].
func (s *Store) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	view := &snapshot{reader: reader{s, s.db.NewSnapshot()}}
	if err := s.waitDurable(ctx, "", journal.Index); err != nil {
		view.Close()
		return nil, err
	}
	return view, nil
}

// Close implements [journal.Snapshot].
func (s *snapshot) Close() {
	s.once.Do(func() {
		_ = s.snapshot.Close() // It fails only if an iterator is open, and Scan closes its own.
		s.store.users.Done()
	})
}
