package pebblestore

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// defaultMaxStall is how long the disk may take to answer before it counts as hung.
	defaultMaxStall = 5 * time.Second
	// ticksPerStall is how many times the watchdog checks within that time.
	ticksPerStall = 20
	// The mark is synced at every fourth tick, which by default is once a second.
	ticksPerSync = 4
)

// A watchdog notices a disk that has stopped answering, and does the store's periodic work.
//
// One goroutine probes the disk, and so may hang with it. Another never touches the disk,
// and checks whether probes and commits end. It counts its own ticks and not the time, so
// that a process which was suspended does not blame the disk.
type watchdog struct {
	commits, probes activity
	stalled         atomic.Bool
	stall           error
	quit            chan struct{}
	running         sync.WaitGroup
}

// An activity counts the operations of one kind.
type activity struct {
	begun, ended atomic.Uint64
	// Only the goroutine that checks uses the fields below.
	lastEnded uint64
	idleTicks int
}

// stuck is called at each tick. It reports whether operations have been under way for
// more than ticksPerStall ticks without any of them ending.
func (a *activity) stuck() bool {
	ended := a.ended.Load()
	if ended != a.lastEnded || ended == a.begun.Load() {
		a.lastEnded = ended
		a.idleTicks = 0
		return false
	}
	a.idleTicks++
	return a.idleTicks > ticksPerStall
}

func (s *Store) startWatchdog(maxStall time.Duration, log *slog.Logger) {
	w := &s.watchdog
	w.quit = make(chan struct{})
	w.stall = fmt.Errorf("the disk of the data directory %q has not answered for over %v", s.disk.dir, maxStall)
	probe := make(chan struct{}, 1)
	w.running.Go(func() {
		for receive(w.quit, probe) {
			number := w.probes.begun.Add(1)
			s.anchor.checkAll()
			if number%ticksPerSync == 0 {
				s.mark.sync()
			}
			w.probes.ended.Add(1)
		}
	})
	w.running.Go(func() {
		ticks := time.NewTicker(maxStall / ticksPerStall)
		defer ticks.Stop()
		for receive(w.quit, ticks.C) {
			w.tick(log)
			signal(probe)
		}
	})
}

func (w *watchdog) tick(log *slog.Logger) {
	commitsStuck := w.commits.stuck()
	probesStuck := w.probes.stuck()
	stalled := commitsStuck || probesStuck
	wasStalled := w.stalled.Swap(stalled)
	switch {
	case stalled && !wasStalled:
		log.Error("the store is not serving until its disk answers", "error", w.stall)
	case wasStalled && !stalled:
		log.Info("the disk answers, and the store is serving again")
	}
}

func (w *watchdog) stop() {
	close(w.quit)
	w.running.Wait()
}

// Health implements [journal.Monitored].
func (s *Store) Health() error {
	if err := s.anchor.lost(); err != nil {
		return err
	}
	if s.watchdog.stalled.Load() {
		return s.watchdog.stall
	}
	return nil
}
