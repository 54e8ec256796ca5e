package simulation

import (
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal"
)

const dataDir = "data"

func isLog(path string) bool   { return strings.HasSuffix(path, ".log") }
func isTable(path string) bool { return strings.HasSuffix(path, ".sst") }

// A crashPoint is the disk as a power loss would have left it.
type crashPoint struct {
	fs *faultdisk.Memory
	// before is the write that was about to be made.
	before errorfs.Op
	// survival is the percentage of unsynced blocks and names that it kept.
	survival int
	// shown holds what readers were shown while a commit waited for that write.
	shown []logHead
}

type logHead struct {
	log  string
	head journal.Head
}

// A plan is what goes wrong with the disk during one operation.
type plan struct {
	// cut takes the power away just before the log is synced.
	cut bool
	// fail fails a write to the log or, with failSync, its sync.
	fail, failSync bool
	survival       int
}

// A disk is a file system that is watched at every write. Pebble's goroutines
// call it at times of their own, so it has its own randomness.
type disk struct {
	mem       *faultdisk.Memory
	survivals []int

	mu       sync.Mutex
	random   *rand.Rand
	watching bool
	points   []crashPoint
	plan     plan
	// left is what the planned power loss has left, once it has struck.
	left *faultdisk.Memory
	// peek reads the logs that are being appended to, without waiting.
	peek func() []logHead
	// tableFaults is how many writes to tables are still to fail.
	tableFaults, tableFaulted int
}

func (w *world) newDisk(mem *faultdisk.Memory) *disk {
	return &disk{mem: mem, survivals: w.survivals, random: rand.New(rand.NewPCG(w.random.Uint64(), 0)), watching: w.checksWrites}
}

func (d *disk) mounted(mount func(vfs.FS) vfs.FS) vfs.FS {
	return errorfs.Wrap(mount(d.mem), errorfs.InjectorFunc(d.before))
}

func (d *disk) locked(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
}

func (d *disk) unplug() { d.locked(func() { d.watching = false }) }

func (d *disk) before(op errorfs.Op) error {
	switch op.Kind {
	case errorfs.OpFileClose, errorfs.OpFileFlush, errorfs.OpFilePreallocate, errorfs.OpLock:
		return nil // these change nothing that a crash could show
	default:
		if op.Kind.ReadOrWrite() == errorfs.OpIsRead {
			return nil
		}
	}
	isWrite, isSync := op.Kind == errorfs.OpFileWrite, op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData

	var peek func() []logHead
	d.locked(func() {
		if d.watching && isLog(op.Path) && isSync {
			peek = d.peek
		}
	})
	point := crashPoint{before: op}
	if peek != nil {
		point.shown = peek()
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.watching {
		point.survival = d.survivals[d.random.IntN(len(d.survivals))]
		point.fs = d.clone(point.survival)
		d.points = append(d.points, point)
	}
	switch {
	case isTable(op.Path) && isWrite && d.tableFaults > 0:
		d.tableFaults--
		d.tableFaulted++
		return errorfs.ErrInjected
	case !isLog(op.Path):
	case d.plan.cut && isSync:
		d.left, d.plan = d.clone(d.plan.survival), plan{}
	case d.plan.fail && (isSync || isWrite && !d.plan.failSync):
		d.left, d.plan = d.clone(d.plan.survival), plan{}
		return errorfs.ErrInjected
	}
	return nil
}

func (d *disk) clone(survival int) *faultdisk.Memory {
	return d.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: survival, RNG: d.random})
}
