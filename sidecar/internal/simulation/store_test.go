package simulation

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

var errInjected = errors.New("injected IO error")

// A faultyStore fails one call at the journal's seam. Faults there strike at the
// same place in every run of a seed, whatever Pebble has in its cache.
type faultyStore struct {
	journal.Store
	reader faultyReader
	disk   *disk

	// countdown is the number of the call that is to fail, or 0.
	countdown int
	// writesOnly is whether reads are left out of that count.
	writesOnly bool
	// lands is whether an append that fails is applied all the same.
	lands bool
	full  bool
	// struck names the fault, once it has struck.
	struck string
	// dead is whether the log has failed, which ends a real sidecar.
	dead bool
}

func newFaultyStore(store journal.Store, d *disk) *faultyStore {
	s := &faultyStore{Store: store, disk: d}
	s.reader = faultyReader{store, s}
	return s
}

func (s *faultyStore) strike(name string) error {
	if s.dead {
		return errInjected
	}
	if s.writesOnly && name == readFails {
		return nil
	}
	s.countdown--
	if s.countdown != 0 {
		return nil
	}
	s.struck = name
	return errInjected
}

func (s *faultyStore) Append(ctx context.Context, appends ...*journal.Append) (err error) {
	if !s.lands || s.dead {
		if err := s.strike(appendFails); err != nil {
			return err
		}
	}
	s.disk.locked(func() { s.disk.peek = func() []logHead { return s.peek(appends) } })
	defer func() {
		logFailed := false
		s.disk.locked(func() { s.disk.peek, logFailed = nil, s.disk.left != nil })
		if r := recover(); r != nil && !logFailed {
			panic(r)
		} else if r != nil { // Fatal, or Pebble's own panic if it was closing the log
			s.dead, err = true, errInjected
		}
	}()
	if err := s.Store.Append(ctx, appends...); err != nil || !s.lands {
		return err
	}
	return s.strike(appendLands)
}

// peek is a reader who comes while a commit is not yet synced, and will not wait.
func (s *faultyStore) peek(appends []*journal.Append) (shown []logHead) {
	runtime.Gosched() // Pebble applies the batch while it syncs
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	readers := []journal.Reader{s.Store}
	if snapshot, err := s.Store.Snapshot(impatient); err == nil {
		defer snapshot.Close()
		readers = append(readers, snapshot)
	}
	for _, r := range readers {
		for _, a := range appends {
			if head, err := r.Head(impatient, a.Log); err == nil && !a.Drop {
				shown = append(shown, logHead{a.Log, head})
			}
		}
	}
	return shown
}

func (s *faultyStore) Renew(ctx context.Context, log string, seen journal.Tip, expiry time.Time) error {
	if err := s.strike(renewalFails); err != nil {
		return err
	}
	return s.Store.Renew(ctx, log, seen, expiry)
}

func (s *faultyStore) Tip(ctx context.Context, log string) (journal.Tip, error) {
	if err := s.strike(readFails); err != nil {
		return journal.Tip{}, err
	}
	return s.Store.Tip(ctx, log)
}

func (s *faultyStore) Room() error {
	if s.full {
		s.struck = diskFull
		return journal.ErrNoSpace
	}
	return s.Store.Room()
}

func (s *faultyStore) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	if err := s.strike(readFails); err != nil {
		return nil, err
	}
	snapshot, err := s.Store.Snapshot(ctx)
	return faultySnapshot{faultyReader{snapshot, s}, snapshot}, err
}

func (s *faultyStore) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	return s.reader.Get(ctx, log, space, key)
}

func (s *faultyStore) Has(ctx context.Context, log string, space journal.Space, keys []string) ([]bool, error) {
	return s.reader.Has(ctx, log, space, keys)
}

func (s *faultyStore) Scan(ctx context.Context, r journal.Range) iter.Seq2[journal.Pair, error] {
	return s.reader.Scan(ctx, r)
}

type faultySnapshot struct {
	faultyReader
	snapshot journal.Snapshot
}

func (s faultySnapshot) Close() { s.snapshot.Close() }

type faultyReader struct {
	journal.Reader
	store *faultyStore
}

func (r faultyReader) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	if err := r.store.strike(readFails); err != nil {
		return nil, err
	}
	return r.Reader.Get(ctx, log, space, key)
}

func (r faultyReader) Has(ctx context.Context, log string, space journal.Space, keys []string) ([]bool, error) {
	if err := r.store.strike(readFails); err != nil {
		return nil, err
	}
	return r.Reader.Has(ctx, log, space, keys)
}

func (r faultyReader) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		if r.store.dead {
			yield(journal.Pair{}, errInjected)
			return
		}
		for pair, err := range r.Reader.Scan(ctx, span) {
			if err := r.store.strike(readFails); err != nil {
				yield(journal.Pair{}, err)
				return
			}
			if !yield(pair, err) {
				return
			}
		}
	}
}
