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
// Pebble lets a synced batch be read before its fsync has ended. So a log is
// marked busy from before its batch is applied until it is durable, and every
// read first reads and then waits for the commits that it may have seen: those
// of its own log, or for a snapshot and the index those of all logs. The same
// mark makes the check of a head and the write after it atomic, while commits
// to different logs overlap and share an fsync.
//
// Lease records live in memory. They mean nothing once the process has ended.
type Store struct {
	reader
	db    *pebble.DB
	lock  *pebble.Lock
	disk  *disk
	now   func() time.Time
	users sync.WaitGroup // calls and snapshots; a closed Pebble panics

	created   bool
	mark      *mark
	witness   witness
	anchor    *anchor
	reclaimer reclaimer
	watchdog  watchdog

	mu      sync.Mutex
	closed  bool
	busy    map[string]chan struct{} // closed when the log's commit is durable
	leased  map[string]journal.Tip
	notices []*func(string) // copied on change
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
	done, err := s.occupy(ctx, appends)
	if err != nil {
		return err
	}
	// Not deferred: if Pebble panics, what it wrote must stay unseen.
	err = s.commit(appends)

	s.mu.Lock()
	for _, a := range appends {
		delete(s.busy, a.Log)
		if err == nil {
			s.setTip(a.Log, journal.Tip{Head: a.Head, LeaseExpiry: a.LeaseExpiry})
		}
	}
	notices := s.notices
	s.mu.Unlock()
	close(done)

	if err != nil {
		return err
	}
	for _, changed := range notices {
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

// occupy marks all the logs busy at once, so that callers cannot deadlock.
func (s *Store) occupy(ctx context.Context, appends []*journal.Append) (chan struct{}, error) {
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
	batch := s.db.NewBatch()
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
		s.witness.saw(s.db, batch)
	}
	return nil
}

// allows reports whether a log with this tip meets the conditions of a write.
func allows(tip, seen journal.Tip) bool {
	return tip.Head == seen.Head && (seen.LeaseExpiry.IsZero() || !tip.LeaseExpiry.After(seen.LeaseExpiry))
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
		if w.Delete && w.SetOnce {
			err = batch.SingleDelete(key, nil)
		} else if w.Delete {
			err = batch.Delete(key, nil)
		} else {
			err = batch.Set(key, w.Value, nil)
		}
		if err != nil {
			return err
		}
	}
	if a.Head == (journal.Head{}) {
		if a.Drop || a.Expect == a.Head {
			return nil
		}
		return batch.Delete(appendKey(key[:0], a.Log, headSpace, ""), nil)
	}
	return batch.Set(appendKey(key[:0], a.Log, headSpace, ""), encodeHead(a.Head), nil)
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
	s.mu.Lock()
	if known, ok := s.leased[log]; ok && allows(known, seen) && s.busy[log] == nil && !s.closed && s.anchor.lost() == nil {
		s.setTip(log, tip)
		s.mu.Unlock()
		return nil
	}
	s.mu.Unlock()

	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	done, err := s.occupy(ctx, []*journal.Append{{Log: log}})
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

// settle waits until every commit that a read of the space may have seen is
// durable.
func (s *Store) settle(ctx context.Context, log string, space journal.Space) error {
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
	s.notices = append(slices.Clip(s.notices), &changed)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = slices.DeleteFunc(slices.Clone(s.notices), func(f *func(string)) bool { return f == &changed })
	}
}
