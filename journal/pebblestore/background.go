package pebblestore

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
)

// Pebble tries failed background work again at once, and logs every failure. A
// damaged block or a full disk does not go away, so both are paced here.
const (
	// retryPause follows every failure. It is short because Pebble may be
	// holding its main mutex.
	retryPause = 50 * time.Millisecond
	// compactionBackoff follows a failed compaction, whose next try may rewrite
	// many megabytes before it fails in the same place.
	compactionBackoff = 30 * time.Second
	logEvery          = time.Minute
)

// paceFailures makes Pebble survive damage and a full disk, without spinning or flooding the log.
func paceFailures(options *pebble.Options, log *slog.Logger) {
	s := &scheduler{wanted: make(chan struct{}, 1), ended: make(chan struct{}, 1), stop: make(chan struct{})}
	options.Experimental.CompactionScheduler = s

	var damagedFiles sync.Map
	var logged atomic.Pointer[time.Time]
	options.EventListener = &pebble.EventListener{
		// The default is fatal, but one bad block should fail one read.
		DataCorruption: func(info pebble.DataCorruptionInfo) {
			_, known := damagedFiles.LoadOrStore(info.Path, nil)
			if !known {
				log.Error("a file of the store is damaged; run stepkeep verify", "file", info.Path, "error", info.Details.Error())
			}
		},
		BackgroundError: func(err error) {
			if last := logged.Load(); last == nil || time.Since(*last) >= logEvery {
				logged.Store(new(time.Now()))
				log.Error("the store's background work is failing, and will be tried again", "error", err.Error())
			}
			time.Sleep(retryPause)
		},
		CompactionEnd: func(info pebble.CompactionInfo) {
			if info.Err != nil && !errors.Is(info.Err, pebble.ErrCancelledCompaction) {
				s.failed.Store(true)
			}
		},
	}
}

// A scheduler runs one compaction at a time, as Pebble's own does, but backs off
// after one that failed. It is also the handle of the compaction under way.
type scheduler struct {
	wanted, ended, stop chan struct{}
	failed              atomic.Bool
	running             sync.WaitGroup
}

func (s *scheduler) Register(_ int, db pebble.DBForCompaction) {
	s.running.Go(func() {
		for receive(s.stop, s.wanted) {
			for s.schedule(db) {
				if !receive(s.stop, s.ended) {
					return
				}
				failed := s.failed.Swap(false)
				if failed && !receive(s.stop, time.After(compactionBackoff)) {
					return
				}
			}
		}
	})
}

// schedule starts a compaction, if one is waiting.
//
// Pebble 2.1.7 remembers the compaction that it picked, even if the call of Compact that
// asked for it has been canceled, and then panics here. It is safe to recover and try again:
// Pebble has forgotten the pick by then, has changed nothing else, and unlocks on the way out.
func (s *scheduler) schedule(db pebble.DBForCompaction) (started bool) {
	defer func() {
		cause := recover()
		err, _ := cause.(error)
		if err != nil && strings.HasPrefix(err.Error(), "did not find manual compaction") {
			started = s.schedule(db)
		} else if cause != nil {
			panic(cause)
		}
	}()
	return db.Schedule(s)
}

func (s *scheduler) Unregister() {
	close(s.stop)
	s.running.Wait()
}

// TrySchedule leaves every grant to the scheduler's goroutine.
func (s *scheduler) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	signal(s.wanted)
	return false, nil
}

func (s *scheduler) Done() { signal(s.ended) }

func (*scheduler) UpdateGetAllowedWithoutPermission()                {}
func (*scheduler) Started()                                          {}
func (*scheduler) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*scheduler) CumulativeStats(pebble.CompactionGrantHandleStats) {}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// receive waits for c, and reports false if stop came first.
func receive[T any](stop <-chan struct{}, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-stop:
		return false
	}
}
