package simulation

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
)

// A promise is what a failure is a breach of.
type promise string

const (
	durable    promise = "acknowledged is durable"
	recorded   promise = "a recorded step never runs again"
	oneOwner   promise = "one owner"
	neverBlind promise = "a guarded step is never repeated blindly"
	appendOnly promise = "history is append-only"
	derived    promise = "everything else is derived from events"
	lean       promise = "memory holds only workflows in use"
	onTime     promise = "a timer fires once, and never early"
	inOrder    promise = "each signal is taken once, in order"
	consent    promise = "only a standing yes passes"
	kinship    promise = "a child starts once, and follows its parent"
	accounted  promise = "spending is counted once, and stops at its limit"
	served     promise = "a ready workflow reaches a worker that accepts it"
	notified   promise = "the webhook hears of all that is committed, and of nothing else"
	resumable  promise = "a checkpoint comes back as it was saved"
	earned     promise = "only an audit earns trust"
	undone     promise = "a rewind takes back what came after its checkpoint, and no effect"
	faithful   promise = "a fork is its original up to the checkpoint"
	remembered promise = "each write to memory is one version, and commits with its step"
	givenUp    promise = "a step is cut off only on its workflow's word, and with no effect hidden"
	onCourse   promise = "a replay that strays has no new effect"
	permitted  promise = "a permit stands for a BeginStep, and hides no attempt"
	protocol   promise = "a reply means what the API says"
)

var quiet = slog.New(slog.DiscardHandler)

// A world is one run: a sidecar, its callers, and the model.
type world struct {
	ctx    context.Context
	bytes  *rand.ChaCha8
	random *rand.Rand
	now    time.Time
	// latest is the furthest that the clock has been.
	latest time.Time
	// turn counts the operations performed, and so orders what the model learns.
	turn int
	// upsets counts the events that may cost a live owner its lease.
	upsets int
	// calm is whether faults are held off.
	calm bool
	// cutOff is whether the next call's second append is to fail.
	cutOff bool
	// costly is whether the run has long uploads and failures of the log. A store
	// cannot be closed after one, as its process would have ended, so each leaks.
	costly bool

	// checksWrites is whether each write is a crash point.
	checksWrites bool
	// survivals are the percentages of unsynced data that a crash point may keep.
	survivals []int
	mount     func(vfs.FS) vfs.FS
	// recovered is given the sidecar that starts at each crash point, and its clock.
	recovered func(*engine.Engine, *time.Time)

	// sidecars is how many share the store.
	sidecars int

	disk    *disk
	store   *faultyStore
	engines []*engine.Engine
	// engine is the one that new streams, unary calls and rounds of timers go to.
	engine *engine.Engine
	// dismiss ends the call of the worker that stands by.
	dismiss func()
	// streams are the open sessions, each with its sidecar.
	streams map[*engine.Session]*engine.Engine

	// ids are the workflows that callers pick from, and holders those that may hold a write to memory.
	ids, holders []string

	lives map[string]*life
	parts parts
	seen  tally
	trace []remark
}

// A remark is a line of the trace. Few are ever read, so it is formatted late.
type remark struct {
	turn   int
	now    time.Time
	format string
	args   []any
}

// tell returns the last n lines of the trace.
func (w *world) tell(n int) string {
	var b strings.Builder
	for _, r := range w.trace[max(0, len(w.trace)-n):] {
		fmt.Fprintf(&b, "%5d %s %.240s\n", r.turn, r.now.Format("15:04:05.000"), fmt.Sprintf(r.format, r.args...))
	}
	return b.String()
}

func everyWrite(w *world) { w.checksWrites = true }

func newWorld(seed uint64, options ...func(*world)) *world {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	w := &world{
		ctx:       context.Background(),
		bytes:     rand.NewChaCha8(key),
		now:       time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		survivals: []int{0, 0, 50, 90},
		mount:     func(fs vfs.FS) vfs.FS { return fs },
		recovered: func(*engine.Engine, *time.Time) {},
		ids:       []string{childID, forkID, "order", "order-1", "注文"}, // one is a prefix of another
		sidecars:  1,
		dismiss:   func() {},
		lives:     map[string]*life{},
		parts:     parts{},
		costly:    seed%8 == 2,
		seen:      tally{},
	}
	w.random = rand.New(w.bytes)
	for _, id := range w.logs() {
		w.lives[id] = newLife(id)
	}
	for _, option := range options {
		option(w)
	}
	return w
}

func (w *world) workflows() []string { return slices.Concat(w.ids, w.holders) }

func (w *world) logs() []string { return append(w.workflows(), memory.ID(namespace)) }

type breach struct{ error }

func (w *world) fail(p promise, format string, args ...any) {
	panic(breach{fmt.Errorf("%s: %s\nafter:\n%s", p, fmt.Sprintf(format, args...), w.tell(60))})
}

func (w *world) must(p promise, err error) {
	if err != nil {
		w.fail(p, "%v", err)
	}
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, remark{w.turn, w.now, format, args})
}

func (w *world) saw(name string) { w.seen[name]++ }

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

// fault reports whether a fault of the given odds, in a thousand, strikes now.
func (w *world) fault(odds int) bool { return !w.calm && w.random.IntN(1000) < odds }

func pick[T any](w *world, from ...T) T { return from[w.random.IntN(len(from))] }

// unique returns a string that no other request or value has.
func (w *world) unique() string { return fmt.Sprintf("%x", w.random.Uint64()) }

// run starts a sidecar on an empty disk, plays a story, and returns the first breach.
func (w *world) run(story func(*world)) (seen tally, err error) {
	defer func() {
		r := recover()
		if b, ok := r.(breach); ok {
			seen, err = w.seen, b.error
		} else if r != nil {
			panic(r)
		}
		w.abandon()
	}()
	w.disk = w.newDisk(faultdisk.NewMemory())
	w.start()
	story(w)
	w.settle()
	return w.seen, nil
}

func (w *world) wander(n int) {
	for n > 0 {
		if o := choose(w, operations); o.try(w) {
			w.saw(o.name)
			w.moveOn()
			n--
		}
	}
}

// start starts a sidecar on the disk as it is.
func (w *world) start() {
	store, err := pebblestore.Open(dataDir, pebblestore.Options{
		FS: w.disk.mounted(w.mount), Logger: quiet, Now: func() time.Time { return w.now }, Fatal: func(err error) { panic(err) },
	})
	w.must(durable, err)
	w.store = newFaultyStore(store, w.disk)
	w.engines, w.dismiss = nil, func() {}
	for range w.sidecars {
		w.engine, err = engine.New(w.ctx, engine.Config{
			Store:     w.enginesStore(),
			Logger:    quiet,
			Random:    w.bytes,
			Parallel:  1,
			Notify:    w.webhook,
			Contended: func() bool { return w.turn%2 == 0 },
		})
		w.must(durable, err)
		w.engines = append(w.engines, w.engine)
		w.standBy()
	}
	w.streams = map[*engine.Session]*engine.Engine{}
	w.upsets++
}

// abandon ends the sidecar without a word to its engine. Nothing that it writes
// from here on counts.
func (w *world) abandon() {
	w.disk.unplug()
	w.dismiss()
	if w.store != nil && !w.store.dead {
		_ = w.store.Close() // its disk is not looked at again
	}
}

func (w *world) audit() {
	calm := w.calm
	w.calm = true
	for _, id := range w.ids {
		for _, f := range features {
			if f.audit != nil {
				f.audit(w, w.lives[id])
			}
		}
	}
	w.calm = calm
	w.verify(w.engine, w.store.Store)
}

// catchUp holds off faults, and lets the sidecar do all that is due by d after
// the latest time so far.
func (w *world) catchUp(d time.Duration) {
	calm := w.calm
	w.calm = true
	w.note("the sidecar catches up")
	if w.latest.After(w.now) {
		w.now = w.latest
	}
	if w.sidecars > 1 {
		d = max(d, claimTime)
	}
	w.now = w.now.Add(d)
	for _, round := range []func() time.Time{w.fire, w.notify} {
		w.poll()
		for rounds, next := 0, w.now; !next.IsZero() && !next.After(w.now); rounds++ {
			next = round()
			if rounds > 100 {
				w.fail(onTime, "something is still due after %d rounds", rounds)
			}
		}
	}
	w.poll()
	w.serveAll()
	for _, id := range w.workflows() {
		for _, f := range features {
			if f.caughtUp != nil {
				f.caughtUp(w, w.lives[id])
			}
		}
	}
	w.calm = calm
}

// settle lets every lease run out, and checks what is left.
func (w *world) settle() {
	w.calm = true
	for range 2 { // a lease that is taken up late has its grace to come
		w.catchUp(24 * time.Hour)
	}
	for _, e := range w.engines {
		if e != w.engine {
			w.engine = e
			w.catchUp(24 * time.Hour)
		}
		if n := e.Loaded(); n > 0 {
			w.fail(lean, "%d workflows are loaded with every lease run out", n)
		}
	}
	running, err := w.engine.ListWorkflows(w.ctx, engine.Caller{}, &pb.ListWorkflowsRequest{State: pb.WorkflowState_WORKFLOW_STATE_RUNNING})
	w.must(protocol, err)
	if len(running.GetWorkflows()) > 0 {
		w.fail(protocol, "a lease never ran out: %v", running)
	}
	w.audit()
	w.crash(0)
}
