package simulation

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

var sharedRuns = flag.Int("runs", 2, "how many runs have two sidecars on one store")

// Each sidecar remembers what it last saw, and gets no notice of what the other does.
func TestSidecarsThatShareAStore(t *testing.T) {
	for run := range uint64(*sharedRuns) {
		seed := *firstSeed + run
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			seen, err := newWorld(seed, func(w *world) { w.sidecars, w.costly = 2, false }).run(func(w *world) { w.wander(1200) })
			if err != nil {
				t.Fatal(err)
			} else if seen[staleRead] == 0 {
				t.Errorf("this never happened: %s", staleRead)
			}
		})
	}
}

const (
	staleRead = "a sidecar finds that another has written"
	// presenceKey starts the keys of the index in which sidecars post their workers.
	presenceKey = 'k'
	// claimMark starts the name of a log that is a claim on a workflow's outbox.
	claimMark = "\x02"
	// claimTime is how long one lasts that its sidecar has failed to give up.
	claimTime = 20 * time.Second
)

// moveOn perhaps turns to the other sidecar.
func (w *world) moveOn() {
	if w.sidecars == 1 {
		return
	} else if w.chance(40) {
		w.engine = pick(w, w.engines...)
		w.note("sidecar %d is next", slices.Index(w.engines, w.engine))
	}
	if w.chance(10) {
		w.poll()
	}
}

// takesDetour reports whether a stream's call goes as a unary one, perhaps to the other sidecar.
func (w *world) takesDetour() bool { return w.sidecars > 1 && w.chance(10) }

func (w *world) poll() {
	if w.sidecars == 1 {
		return
	}
	w.note("a poll")
	if w.perform("", func() { _ = w.engine.Poll(w.ctx) }).crashed { // the next makes up for one that fails
		w.audit()
	}
}

func (w *world) enginesStore() journal.Store {
	if w.sidecars == 1 {
		return w.store
	}
	return &sharedStore{w.store, w, w.now}
}

// A sharedStore is one sidecar's way to a store that others use too.
type sharedStore struct {
	*faultyStore
	w     *world
	since time.Time
}

func (s *sharedStore) Sharing() journal.Sharing                             { return s }
func (s *sharedStore) Contact() (time.Time, error)                          { return s.since, nil }
func (s *sharedStore) Listen(func(journal.Notice)) (stop func())            { return func() {} }
func (s *sharedStore) Reserve(context.Context, string, time.Duration) error { return nil }

func (s *sharedStore) At(log string, head journal.Head) journal.Reader { return readerAt{s, log, head} }

func (s *sharedStore) Heads(ctx context.Context, logs []string) (heads []journal.Head, _ error) {
	for _, log := range logs {
		tip, err := s.Tip(ctx, log)
		if err != nil {
			return nil, err
		}
		heads = append(heads, tip.Head)
	}
	return heads, nil
}

// Expired has the logs whose lease record Pebble has forgotten in a restart, too.
func (s *sharedStore) Expired(ctx context.Context, now time.Time) (logs []string, _ error) {
	for _, id := range s.w.workflows() {
		for _, log := range []string{id, claimMark + id} {
			tip, err := s.Store.Tip(ctx, log)
			if err != nil {
				return nil, err
			}
			leased := log == id && part[posting](s.w.lives[id].parts).owned || log != id && tip.Head != journal.Head{}
			if leased && !tip.LeaseExpiry.After(now) {
				logs = append(logs, log)
			}
		}
	}
	return logs, nil
}

type readerAt struct {
	*sharedStore
	log  string
	head journal.Head
}

func (r readerAt) check(ctx context.Context) error {
	head, err := r.Head(ctx, r.log)
	if err == nil && head != r.head {
		r.w.saw(staleRead)
		return journal.ErrConflict
	}
	return err
}

func (r readerAt) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	value, err := r.sharedStore.Get(ctx, log, space, key)
	return value, cmp.Or(r.check(ctx), err)
}

func (r readerAt) Has(ctx context.Context, log string, space journal.Space, keys []string) ([]bool, error) {
	has, err := r.sharedStore.Has(ctx, log, space, keys)
	return has, cmp.Or(r.check(ctx), err)
}

func (r readerAt) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	if err := r.check(ctx); err != nil {
		return func(yield func(journal.Pair, error) bool) { yield(journal.Pair{}, err) }
	}
	return r.sharedStore.Scan(ctx, span)
}
