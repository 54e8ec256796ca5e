package sidecar_test

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/stepkeep/stepkeep/journal"
)

// A countingStore counts the values that are read through its snapshots.
type countingStore struct {
	journal.Store
	reads   atomic.Int64
	changed func(log string)
	// dead drops every write, as if the sidecar's process had ended.
	dead atomic.Bool
}

func (s *countingStore) Append(ctx context.Context, appends ...*journal.Append) error {
	if s.dead.Load() {
		return journal.ErrClosed
	}
	return s.Store.Append(ctx, appends...)
}

// A bulkStore gives a countingStore back the bulk reads that wrapping has hidden.
type bulkStore struct {
	*countingStore
	bulk journal.BulkReader
}

func (s bulkStore) GetAll(ctx context.Context, log string, space journal.Space, keys []string) ([][]byte, error) {
	return s.bulk.GetAll(ctx, log, space, keys)
}

func (s *countingStore) Notify(changed func(log string)) (stop func()) {
	s.changed = changed
	return s.Store.Notify(changed)
}

func (s *countingStore) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	view, err := s.Store.Snapshot(ctx)
	if bulk, ok := view.(journal.BulkReader); ok {
		return bulkSnapshot{countingSnapshot{view, &s.reads}, bulk}, err
	}
	return countingSnapshot{view, &s.reads}, err
}

type countingSnapshot struct {
	journal.Snapshot
	reads *atomic.Int64
}

func (s countingSnapshot) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	s.reads.Add(1)
	return s.Snapshot.Get(ctx, log, space, key)
}

func (s countingSnapshot) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		for pair, err := range s.Snapshot.Scan(ctx, span) {
			s.reads.Add(1)
			if !yield(pair, err) {
				return
			}
		}
	}
}

type bulkSnapshot struct {
	countingSnapshot
	bulk journal.BulkReader
}

func (s bulkSnapshot) GetAll(ctx context.Context, log string, space journal.Space, keys []string) ([][]byte, error) {
	s.reads.Add(int64(len(keys)))
	return s.bulk.GetAll(ctx, log, space, keys)
}
