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
	// Less than minGain is never worth a flush, and flushGain always is.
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
	r.wanted, r.cancel = make(chan struct{}, 1), cancel
	signal(r.wanted) // the last process may have ended first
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

// reclaim follows the drop of a log. A disk that is short of space cannot wait for
// the background, nor afford to pass over a small gain.
func (s *Store) reclaim(ctx context.Context, log string) {
	start := logPrefix(nil, log)
	if s.disk.room() == nil {
		size, _ := s.db.EstimateDiskUsage(start, prefixEnd(start)) // a damaged table could not be compacted anyway
		s.reclaimer.dropped.Add(size)
		signal(s.reclaimer.wanted)
	} else if s.disk.canFlush() == nil {
		ctx, cancel := context.WithTimeout(ctx, reclaimTime)
		defer cancel()
		_ = s.db.Compact(ctx, start, prefixEnd(start), false) // the log is gone either way, and a failure is logged
	}
}

// flushDropped reports false if it was cut short.
func (s *Store) flushDropped(ctx context.Context) bool {
	worth := min(max(uint64(s.db.Metrics().Total().TablesSize)/maxRewrite, minGain), flushGain)
	if s.reclaimer.dropped.Load() < worth || s.disk.canFlush() != nil {
		return true
	}
	s.reclaimer.dropped.Store(0)
	flushed, err := s.db.AsyncFlush()
	return err == nil && receive(ctx.Done(), flushed) && receive(ctx.Done(), time.After(reclaimDelay))
}

func (s *Store) compactGarbage(ctx context.Context) {
	m := s.db.Metrics()
	if !m.Table.InitialStatsCollectionComplete || m.Table.PendingStatsCollectionCount > 0 || m.Compact.NumInProgress > 0 {
		signal(s.reclaimer.wanted) // the estimate is about to change
		return
	}
	tables, garbage := uint64(m.Total().TablesSize), m.Table.Garbage.RangeDeletionsBytesEstimate
	if garbage < max(tables/maxRewrite, minGain) {
		return
	}
	// The new tables are written before the old ones go.
	if free, floor := s.disk.measure(0); free+garbage >= floor+tables && s.disk.canFlush() == nil {
		_ = s.db.Compact(ctx, []byte{0}, []byte{0xff}, true) // a failure is logged
	}
}
