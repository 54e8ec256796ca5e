// Package pebblestore is the default [journal.Store]: a Pebble database in one
// directory, open in one process at a time.
package pebblestore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/stepkeep/stepkeep/journal"
)

// A Store is a [journal.Store] on Pebble.
//
// Pebble lets a synced batch be read before its fsync has ended, so a read could show
// a write that a power loss then takes back. To prevent that, a commit locks its logs
// from before its batch is applied until the batch is durable. A read takes no lock. It
// reads first, and then waits for the commits that it may have seen: the one on its own
// log, or, for a snapshot and for the index, those on all logs. The same lock makes the
// check of a head and the write after it atomic. Commits to different logs still overlap,
// and share an fsync.
//
// Lease records live in memory. They mean nothing once the process has ended.
type Store struct {
	reader
	db   *pebble.DB
	lock *pebble.Lock
	disk *disk
	now  func() time.Time
	// users counts the calls under way and the open snapshots. Close waits for them, since a closed Pebble panics.
	users sync.WaitGroup

	created   bool
	mark      *mark
	witness   witness
	anchor    *anchor
	reclaimer reclaimer
	watchdog  watchdog

	mu     sync.Mutex
	closed bool
	// busy has the lock of each locked log: a channel that is closed when the log's commit is durable.
	busy map[string]chan struct{}
	// leased has the tip of each log that has a lease record.
	leased map[string]journal.Tip
	// listeners has the callbacks of Notify. The slice is replaced, and never changed.
	listeners []*func(string)
}

var (
	_ journal.Store     = (*Store)(nil)
	_ journal.Monitored = (*Store)(nil)
)

// enter keeps the database open until s.users.Done is called.
func (s *Store) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return journal.ErrClosed
	}
	if err := s.anchor.lost(); err != nil {
		return err
	}
	s.users.Add(1)
	return nil
}

// Append implements [journal.Store].
func (s *Store) Append(ctx context.Context, appends ...*journal.Append) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	if err := s.disk.admit(appends); err != nil {
		return err
	}
	done, err := s.lockLogs(ctx, appends)
	if err != nil {
		return err
	}
	// The unlock is not deferred. If Pebble panics, no read may see what it has written.
	err = s.commit(appends)

	s.mu.Lock()
	for _, a := range appends {
		delete(s.busy, a.Log)
		if err == nil {
			s.setTip(a.Log, journal.Tip{Head: a.Head, LeaseExpiry: a.LeaseExpiry})
		}
	}
	listeners := s.listeners
	s.mu.Unlock()
	close(done)

	if err != nil {
		return err
	}
	for _, changed := range listeners {
		for _, a := range appends {
			(*changed)(a.Log)
		}
	}
	for _, a := range appends {
		if a.Drop {
			s.reclaim(ctx, a.Log)
		}
	}
	return nil
}

// lockLogs locks all the logs at once, so that callers cannot deadlock. To unlock them,
// the caller deletes them from s.busy and closes the channel.
func (s *Store) lockLogs(ctx context.Context, appends []*journal.Append) (chan struct{}, error) {
	for {
		s.mu.Lock()
		i := slices.IndexFunc(appends, func(a *journal.Append) bool { return s.busy[a.Log] != nil })
		if i < 0 {
			done := make(chan struct{})
			for _, a := range appends {
				s.busy[a.Log] = done
			}
			s.mu.Unlock()
			return done, nil
		}
		other := s.busy[appends[i].Log]
		s.mu.Unlock()
		if err := await(ctx, other); err != nil {
			return nil, err
		}
	}
}

func (s *Store) commit(appends []*journal.Append) error {
	batch := s.db.NewBatchWithSize(batchSize(appends))
	defer func() { _ = batch.Close() }()
	for _, a := range appends {
		tip, err := s.tip(a.Log)
		if err != nil {
			return err
		}
		if !allows(tip, journal.Tip{Head: a.Expect, LeaseExpiry: a.LeaseSeen}) {
			return journal.ErrConflict
		}
		if err := addAppend(batch, a); err != nil {
			return err
		}
	}
	s.watchdog.commits.begun.Add(1)
	defer s.watchdog.commits.ended.Add(1)
	if err := batch.Commit(pebble.Sync); err != nil {
		return err
	}
	if err := s.anchor.lost(); err != nil { // The sync has checked that the WAL is still in its place.
		return err
	}
	if slices.ContainsFunc(appends, (*journal.Append).Records) {
		s.witness.advancePast(s.db, batch)
	}
	return nil
}

// batchSize is enough for the batch of some appends, so that a large one is not copied as it grows.
func batchSize(appends []*journal.Append) int {
	const perWrite, perAppend = 32, 1 << 10
	size := 0
	for _, a := range appends {
		size += perAppend
		for _, w := range a.Writes {
			size += perWrite + len(a.Log) + len(w.Key) + len(w.Value)
		}
	}
	return size
}

// allows reports whether a log with this tip meets the conditions of a write.
func allows(tip, seen journal.Tip) bool {
	renewedSince := !seen.LeaseExpiry.IsZero() && tip.LeaseExpiry.After(seen.LeaseExpiry)
	return tip.Head == seen.Head && !renewedSince
}

func addAppend(batch *pebble.Batch, a *journal.Append) (err error) {
	key := make([]byte, 0, 256)
	if a.Drop {
		start := logPrefix(key, a.Log)
		if err := batch.DeleteRange(start, prefixEnd(start), nil); err != nil {
			return err
		}
	}
	for _, w := range a.Writes {
		key = appendKey(key[:0], a.Log, w.Space, w.Key)
		switch {
		case w.Delete && w.SetOnce:
			err = batch.SingleDelete(key, nil)
		case w.Delete:
			err = batch.Delete(key, nil)
		default:
			err = batch.Set(key, w.Value, nil)
		}
		if err != nil {
			return err
		}
	}
	headKey := appendKey(key[:0], a.Log, headSpace, "")
	switch {
	case a.Head != (journal.Head{}):
		return batch.Set(headKey, encodeHead(a.Head), nil)
	case a.Drop || a.Expect == a.Head: // The log has no head to delete.
		return nil
	default:
		return batch.Delete(headKey, nil)
	}
}

// tip may return a head that is not yet durable.
func (s *Store) tip(log string) (journal.Tip, error) {
	s.mu.Lock()
	tip, ok := s.leased[log]
	s.mu.Unlock()
	if ok {
		return tip, nil
	}
	head, err := readHead(s.db, log)
	return journal.Tip{Head: head}, err
}

func (s *Store) setTip(log string, tip journal.Tip) {
	if tip.LeaseExpiry.IsZero() {
		delete(s.leased, log)
	} else {
		s.leased[log] = tip
	}
}

// Tip implements [journal.Store].
func (s *Store) Tip(ctx context.Context, log string) (tip journal.Tip, err error) {
	err = s.read(ctx, log, journal.Events, func(pebble.Reader) error {
		tip, err = s.tip(log)
		return err
	})
	return tip, err
}

// Renew implements [journal.Store].
func (s *Store) Renew(ctx context.Context, log string, seen journal.Tip, expiry time.Time) error {
	tip := journal.Tip{Head: seen.Head, LeaseExpiry: expiry}
	if s.renewInMemory(log, seen, tip) {
		return nil
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	done, err := s.lockLogs(ctx, []*journal.Append{{Log: log}})
	if err != nil {
		return err
	}
	defer close(done)
	known, err := s.tip(log)
	if err == nil && !allows(known, seen) {
		err = journal.ErrConflict
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.busy, log)
	if err == nil {
		s.setTip(log, tip)
	}
	return err
}

// renewInMemory is the fast path of Renew, for a log that has a lease record and no commit under way.
// It reports whether it has renewed the lease.
func (s *Store) renewInMemory(log string, seen, tip journal.Tip) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.anchor.lost() != nil || s.busy[log] != nil {
		return false
	}
	known, ok := s.leased[log]
	if !ok || !allows(known, seen) {
		return false
	}
	s.setTip(log, tip)
	return true
}

// waitDurable waits until every commit that a read of the space may have seen is durable.
func (s *Store) waitDurable(ctx context.Context, log string, space journal.Space) error {
	var commits []chan struct{}
	s.mu.Lock()
	if space == journal.Index {
		for _, done := range s.busy {
			commits = append(commits, done)
		}
	} else if done := s.busy[log]; done != nil {
		commits = append(commits, done)
	}
	s.mu.Unlock()
	for _, done := range commits {
		if err := await(ctx, done); err != nil {
			return err
		}
	}
	return s.anchor.lost()
}

func await(ctx context.Context, done chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for the disk: %w", ctx.Err())
	}
}

// Now implements [journal.Store].
func (s *Store) Now() time.Time { return s.now() }

// Room implements [journal.Store].
func (s *Store) Room() error { return s.disk.room() }

// Sharing implements [journal.Store].
func (s *Store) Sharing() journal.Sharing { return nil }

// Notify implements [journal.Store].
func (s *Store) Notify(changed func(log string)) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(slices.Clip(s.listeners), &changed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.listeners = slices.DeleteFunc(slices.Clone(s.listeners), func(f *func(string)) bool { return f == &changed })
	}
}
