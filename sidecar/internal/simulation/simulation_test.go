// Package simulation drives the real engine and Pebble, on a file system that
// can lose power, against a model of what callers were promised:
//
//  1. Acknowledged is durable.
//  2. A recorded step never runs again.
//  3. One owner.
//  4. A guarded step is never repeated blindly.
//  6. History is append-only, and everything else can be rebuilt from it.
//
// It holds timers, signals, approvals, children, budgets, workers, the outbox,
// checkpoints, rewinds, forks, memory, cut-offs, permits and the guard against a stray replay
// to their promises too. That nothing is left undone is checked each time the faults
// let up and the sidecar has caught up.
//
// The proof of the first has two halves. The model finds whatever a reply shows
// in the history, and every crash point must hold that history up to its hash.
//
// A seed decides every call, fault and reply of a run. It does not decide when
// Pebble's own goroutines write, nor which unsynced blocks survive, so a failure
// at one crash point can take a few tries to see again.
//
//	go test ./sidecar/internal/simulation -run TestSimulation -v -seed 7
//	go test ./sidecar/internal/simulation -run TestSimulation -v -timeout 0 -points 100000
//	go test ./sidecar/internal/simulation -run TestSidecarsThatShare -v -timeout 0 -runs 1000
//
// A feature of the sidecar adds one file, which registers a [feature].
package simulation

import (
	"flag"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sync/errgroup"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first run; later runs count up from it")
	wantPoints = flag.Int("points", 50, "go on until this many crash points have been checked")
)

// A crash point costs as much as many operations. So a run with an odd seed is short
// and checks a crash at each write, and one with an even seed goes deep into the rules.
func runSeed(seed uint64) (tally, error) {
	if seed%2 == 1 {
		return newWorld(seed, everyWrite).run(func(w *world) { w.wander(shortRun()) })
	}
	return newWorld(seed).run(func(w *world) { w.wander(1200) })
}

// shortRun is the number of operations in a short run, which has about as many crash points.
func shortRun() int { return max(1, min(*wantPoints, 400)) }

func TestSimulation(t *testing.T) {
	var mu sync.Mutex
	total, runs, next := tally{}, 0, *firstSeed
	play := func(n int, stride uint64) {
		var g errgroup.Group
		g.SetLimit(runtime.GOMAXPROCS(0))
		for ; n > 0 && !t.Failed(); n-- {
			seed := next
			next += stride
			runs++
			g.Go(func() error {
				seen, err := runSeed(seed)
				if err != nil {
					t.Errorf("-seed %d -points %d: %v", seed, *wantPoints, err)
				}
				mu.Lock()
				defer mu.Unlock()
				total.add(seen)
				return nil
			})
		}
		_ = g.Wait() // none returns an error
	}

	t.Logf("first seed %d", *firstSeed)
	start := time.Now()
	for total[crashPoints] < *wantPoints && !t.Failed() {
		play(max(2, (*wantPoints-total[crashPoints])/shortRun()), 1)
	}
	// Rare things get some more deep runs to happen in.
	for spare := 15; spare > 0 && len(total.missing()) > 0; spare-- {
		next += next % 2
		play(2, 2)
	}

	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d  %s", total[name], name)
	}
	t.Logf("%d runs, %d crash points, %.0f a second", runs, total[crashPoints], float64(total[crashPoints])/time.Since(start).Seconds())
	if missing := total.missing(); len(missing) > 0 && !t.Failed() {
		t.Errorf("these never happened: %s", strings.Join(missing, "; "))
	}
}

func TestASeedRepeatsItsRun(t *testing.T) {
	var traces [2]string
	for i := range traces {
		w := newWorld(*firstSeed)
		if _, err := w.run(func(w *world) { w.wander(200) }); err != nil {
			t.Fatal(err)
		}
		traces[i] = w.tell(len(w.trace))
	}
	if traces[0] != traces[1] {
		t.Errorf("two runs of seed %d differ", *firstSeed)
	}
}

func TestSimulationFailsWithoutSync(t *testing.T) {
	noSync := func(w *world) { w.mount = func(fs vfs.FS) vfs.FS { return unsyncedFS{fs} } }
	_, err := newWorld(*firstSeed, everyWrite, noSync).run(func(w *world) { w.wander(100) })
	if err == nil || !strings.HasPrefix(err.Error(), string(durable)) {
		t.Fatalf("got %v, want a breach of %q", err, durable)
	}
}

// An unsyncedFS only pretends to sync the write-ahead log.
type unsyncedFS struct{ vfs.FS }

func (fs unsyncedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	if err != nil || !isLog(name) {
		return f, err
	}
	return unsyncedFile{f}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error     { return nil }
func (unsyncedFile) SyncData() error { return nil }
