// Package faultdisk is an in-memory disk for tests. It can lose power, stall or
// fail its syncs, fill up and rot.
package faultdisk

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// A Disk is a file system for Pebble.
type Disk struct {
	vfs.FS
	mem   *Memory
	space *volume
	hook  atomic.Pointer[func(errorfs.Op) error]
}

// New returns an empty disk of 1 GiB.
func New() *Disk { return wrap(NewMemory()) }

func wrap(mem *Memory) *Disk {
	d := &Disk{mem: mem, space: &volume{FS: mem, files: map[string]*int64{}}}
	d.FS = Hook(d.space, func(op errorfs.Op) error {
		if hook := d.hook.Load(); hook != nil && *hook != nil {
			return (*hook)(op)
		}
		return nil
	})
	return d
}

// Before has hook called before each operation, which fails with the error that
// it returns. It replaces the hook before it; nil sets none.
func (d *Disk) Before(hook func(errorfs.Op) error) { d.hook.Store(&hook) }

// AfterPowerLoss returns a disk with only what has been synced so far.
func (d *Disk) AfterPowerLoss() *Disk { return wrap(d.mem.CrashClone(vfs.CrashCloneCfg{})) }

// AfterUntidyPowerLoss also keeps a random half of the blocks and names that
// have not been synced.
func (d *Disk) AfterUntidyPowerLoss(random *rand.Rand) *Disk {
	return wrap(d.mem.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: random}))
}

// SyncsWAL reports whether op is the sync of a write-ahead log.
func SyncsWAL(op errorfs.Op) bool {
	return (op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync) && strings.HasSuffix(op.Path, ".log")
}

// HoldSyncs blocks every sync of a write-ahead log until release is called or
// the test ends. held is closed when the first one is waiting.
func (d *Disk) HoldSyncs(t *testing.T) (held <-chan struct{}, release func()) {
	waiting, gate := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(waiting) })
	d.Before(func(op errorfs.Op) error {
		if SyncsWAL(op) {
			arrive()
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	return waiting, release
}

// Files returns the paths in dir that end in suffix, in order.
func (d *Disk) Files(t *testing.T, dir, suffix string) []string {
	t.Helper()
	names, err := d.mem.List(dir)
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		if strings.HasSuffix(name, suffix) {
			paths = append(paths, d.PathJoin(dir, name))
		}
	}
	return paths
}

// Rot flips a bit of marker in the first file of dir that ends in suffix and
// holds it. Tables are compressed, so a marker in one should be random bytes.
func (d *Disk) Rot(t *testing.T, dir, suffix string, marker []byte) {
	t.Helper()
	for _, path := range d.Files(t, dir, suffix) {
		f, err := d.mem.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		content, err := io.ReadAll(f)
		at := bytes.Index(content, marker)
		if at >= 0 {
			err = errors.Join(err, d.Flip(path, int64(at)))
		}
		if err := errors.Join(err, f.Close()); err != nil {
			t.Fatal(err)
		} else if at >= 0 {
			return
		}
	}
	t.Fatalf("no %s file holds %q", suffix, marker)
}

// Flip flips a bit of one byte of a file.
func (d *Disk) Flip(path string, offset int64) error {
	f, err := d.mem.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	b := []byte{0}
	_, err = f.ReadAt(b, offset)
	if err == nil {
		_, err = f.WriteAt([]byte{b[0] ^ 1}, offset)
	}
	return errors.Join(err, f.Sync(), f.Close())
}
