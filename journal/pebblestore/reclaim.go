package pebblestore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// reclaimTime bounds how long a deletion on a full disk waits for its space.
	reclaimTime = 2 * time.Second
	// reclaimDelay lets deletions gather, and Pebble work out what a flushed one covers.
	reclaimDelay = 500 * time.Millisecond
	// Freeing fewer bytes than minGain is never worth a flush, and freeing flushGain always is.
	minGain   = 256 << 10
	flushGain = 16 << 20
	// maxRewrite is how many bytes of tables may be rewritten for each that is freed.
	maxRewrite = 8
)

// A reclaimer gives back the space of dropped logs, which Pebble would do only when
// later writes happen to push their tombstones down.
//
// Once enough has been dropped it flushes the tombstones, and Pebble deletes the tables
// that they cover. What remains is scattered among live data, and is compacted away
// only when it is a good share of the store.
type reclaimer struct {
	// dropped is roughly how many bytes of tables have been dropped since the last flush.
	dropped atomic.Uint64
	wanted  chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (s *Store) startReclaimer() {
	ctx, cancel := context.WithCancel(context.Background())
	r := &s.reclaimer
	r.wanted = make(chan struct{}, 1)
	r.cancel = cancel
	signal(r.wanted) // The last process may have ended before it had reclaimed everything.
	r.running.Go(func() {
		for receive(ctx.Done(), r.wanted) && receive(ctx.Done(), time.After(reclaimDelay)) {
			if s.flushDropped(ctx) {
				s.compactGarbage(ctx)
			}
		}
	})
}

func (r *reclaimer) stop() {
	r.cancel()
	r.running.Wait()
}

// reclaim frees the space of a log that has been dropped. That is left to the background
// unless the disk is short of space, when even a small log is compacted away at once.
func (s *Store) reclaim(ctx context.Context, log string) {
	start := logPrefix(nil, log)
	if s.disk.room() == nil {
		size, _ := s.db.EstimateDiskUsage(start, prefixEnd(start)) // A damaged table could not be compacted anyway.
		s.reclaimer.dropped.Add(size)
		signal(s.reclaimer.wanted)
	} else if s.disk.canFlush() == nil {
		ctx, cancel := context.WithTimeout(ctx, reclaimTime)
		defer cancel()
		_ = s.db.Compact(ctx, start, prefixEnd(start), false) // The log is gone either way, and a failure is logged.
	}
}

// flushDropped flushes the tombstones if enough has been dropped. It reports false if the flush was cut short.
func (s *Store) flushDropped(ctx context.Context) bool {
	tables := uint64(s.db.Metrics().Total().TablesSize)
	threshold := min(max(tables/maxRewrite, minGain), flushGain)
	if s.reclaimer.dropped.Load() < threshold || s.disk.canFlush() != nil {
		return true
	}
	s.reclaimer.dropped.Store(0)
	flushed, err := s.db.AsyncFlush()
	if err != nil || !receive(ctx.Done(), flushed) {
		return false
	}
	return receive(ctx.Done(), time.After(reclaimDelay))
}

func (s *Store) compactGarbage(ctx context.Context) {
	m := s.db.Metrics()
	if !m.Table.InitialStatsCollectionComplete || m.Table.PendingStatsCollectionCount > 0 || m.Compact.NumInProgress > 0 {
		signal(s.reclaimer.wanted) // The estimate of garbage is about to change, so look again later.
		return
	}
	tables := uint64(m.Total().TablesSize)
	garbage := m.Table.Garbage.RangeDeletionsBytesEstimate
	if garbage < max(tables/maxRewrite, minGain) {
		return
	}
	// The new tables are written before the old ones are deleted, so the live data must fit above the floor.
	free, floor := s.disk.measure(0)
	if free+garbage >= floor+tables && s.disk.canFlush() == nil {
		_ = s.db.Compact(ctx, []byte{0}, []byte{0xff}, true) // A failure is logged.
	}
}
