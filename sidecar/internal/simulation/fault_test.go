package simulation

import (
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
)

const (
	readFails    = "fault: a read fails"
	renewalFails = "fault: a renewal fails"
	appendFails  = "fault: an append fails"
	appendLands  = "fault: an append fails but is applied"
	diskFull     = "fault: the disk is full"
	logFails     = "fault: a write to the log fails"
	tableFails   = "fault: a write to a table fails"
	powerCut     = "fault: power is lost during a commit"
)

func init() {
	register(feature{
		operations: []operation{
			{"time passes", 60, func(w *world) bool {
				w.now = w.now.Add(pick(w, time.Millisecond, 30*time.Millisecond, 150*time.Millisecond, time.Second))
				return w.chance(20) || w.tick() // a timer can be late
			}},
			{"fault: the clock jumps forward", 8, func(w *world) bool {
				w.jump(pick(w, 5*time.Second, time.Minute, time.Hour))
				return w.tick()
			}},
			{"fault: the clock jumps back", 4, func(w *world) bool {
				w.upsets++
				w.jump(-pick(w, time.Second, time.Minute, time.Hour))
				return w.tick()
			}},
			{"fault: power is lost between calls", 2, func(w *world) bool {
				w.crash(pick(w, 0, 100))
				return true
			}},
			{"the sidecar catches up", 8, func(w *world) bool {
				w.catchUp(5 * time.Second) // what has failed is tried again by then
				return true
			}},
			{"the sidecar restarts in good order", 2, (*world).restart},
		},
		expects: []string{readFails, renewalFails, appendFails, appendLands, diskFull, logFails, tableFails, powerCut},
	})
}

func (w *world) jump(d time.Duration) { w.now = w.now.Add(d) }

func (w *world) tick() bool {
	w.fire()
	return true
}

// fire runs one round of timers and errands, and returns when the next is due.
func (w *world) fire() (next time.Time) {
	w.note("a tick")
	if w.perform("", func() { next = w.engine.Tick(w.ctx) }).crashed {
		w.audit()
	}
	return next
}

// A result is how an operation went, apart from what it returned.
type result struct {
	// faulted is whether the store failed it, and crashed whether the sidecar died
	// before it could answer.
	faulted, crashed bool
}

// perform runs act against the engine, with whatever faults are due. Then it
// checks the crash points on the way, and reads what the histories have gained.
// deleting names a workflow that act may delete.
func (w *world) perform(deleting string, act func()) result {
	w.turn++
	if w.now.After(w.latest) {
		w.latest = w.now
	}
	var p plan
	switch store := w.store; {
	case w.cutOff:
		w.cutOff, store.countdown, store.writesOnly, store.lands = false, 2, true, false
	case w.fault(50):
		store.countdown, store.writesOnly = 1+w.random.IntN(4), false
	case w.fault(40):
		store.countdown, store.writesOnly, store.lands = 1, true, w.chance(50)
	case w.fault(30):
		store.full = true
	case w.fault(8):
		// All or nothing survives, so that the seed decides how the run goes on.
		p = plan{cut: true, survival: pick(w, 0, 100)}
	case w.costly && w.fault(12):
		p = plan{fail: true, failSync: w.chance(50), survival: pick(w, 0, 100)}
	}
	w.disk.locked(func() { w.disk.plan = p })

	act()

	var left *faultdisk.Memory
	w.disk.locked(func() { left, w.disk.plan = w.disk.left, plan{} })
	r := result{faulted: w.store.struck != "", crashed: left != nil}
	if r.faulted {
		w.suffer(w.store.struck)
	}
	w.store.countdown, w.store.full, w.store.struck = 0, false, ""
	if r.crashed {
		if p.fail && !w.store.dead {
			w.fail(durable, "the store went on after a write to its log had failed")
		}
		if p.fail {
			w.suffer(logFails)
		} else {
			w.suffer(powerCut)
		}
		w.reboot(left, deleting)
	}
	w.checkCrashPoints(deleting)
	w.observe(deleting, r.crashed)
	return r
}

func (w *world) suffer(fault string) {
	w.saw(fault)
	w.note("%s", fault)
}

// reboot goes on from what a crash has left.
func (w *world) reboot(left *faultdisk.Memory, deleting string) {
	w.abandon()
	w.checkCrashPoints(deleting)
	w.disk = w.newDisk(left)
	w.start()
}

func (w *world) crash(survival int) {
	w.note("power is lost, and %d%% of unsynced data survives", survival)
	var left *faultdisk.Memory
	w.disk.locked(func() { left = w.disk.clone(survival) })
	w.reboot(left, "")
	w.checkCrashPoints("")
	w.observe("", true)
	w.audit()
}

func (w *world) restart() bool {
	w.note("the sidecar restarts")
	w.dismiss()
	for _, e := range w.engines {
		e.Close(w.ctx)
	}
	w.disk.locked(func() { w.disk.tableFaults = w.random.IntN(2) })
	w.must(durable, w.store.Close())
	w.disk.locked(func() {
		w.seen[tableFails] += w.disk.tableFaulted
		w.disk.tableFaults, w.disk.tableFaulted = 0, 0
	})
	w.start()
	w.checkCrashPoints("")
	w.observe("", true)
	w.audit()
	return true
}
