package pebblestore

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/journal"
)

const (
	defaultMinFree = 512 << 20
	reserveFile    = "RESERVE"
	reserveSize    = 16 << 20
	measureEvery   = 5 * time.Millisecond
	// flushRoom is enough for a new WAL and the tables of two memtables.
	flushRoom = 14 << 20
)

// A disk keeps Pebble from a full volume, which is fatal to its WAL.
//
// When free space falls below the floor, room refuses new work, and work that is under way is
// still recorded. Below a quarter of the floor, admit refuses uploads too. Another program can
// fill the volume at any moment, so some space is held in a reserve file. That file is deleted
// when free space falls below the floor.
type disk struct {
	fs      vfs.FS
	dir     string
	minFree uint64

	mu          sync.Mutex
	measured    time.Time
	free, floor uint64
	reserved    bool
}

// measure returns the free space and the floor, as of at most maxAge ago.
func (d *disk) measure(maxAge time.Duration) (free, floor uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if maxAge > 0 && time.Since(d.measured) < maxAge {
		return d.free, d.floor
	}
	d.measured = time.Now()
	usage, err := d.fs.GetDiskUsage(d.dir)
	if err != nil {
		return d.free, d.floor // A file system that cannot report its space has no floor.
	}
	defaultFloor := max(min(defaultMinFree, usage.TotalBytes/10), 2*reserveSize)
	d.free = usage.AvailBytes
	d.floor = cmp.Or(d.minFree, defaultFloor)
	if d.free < d.floor {
		d.release()
	} else if !d.reserved && d.free-d.floor > 2*reserveSize {
		d.reserve()
	}
	return d.free, d.floor
}

// reserve and release ignore errors: without a reserve there is still the floor.
func (d *disk) reserve() {
	d.reserved = true
	f, err := d.fs.Create(d.fs.PathJoin(d.dir, reserveFile), vfs.WriteCategoryUnspecified)
	if err == nil {
		_ = f.Preallocate(0, reserveSize)
		_ = f.Close()
	}
}

func (d *disk) release() {
	d.reserved = false
	_ = d.fs.Remove(d.fs.PathJoin(d.dir, reserveFile))
}

func (d *disk) releaseReserve() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.release()
}

func (d *disk) room() error {
	if free, floor := d.measure(measureEvery); free < floor {
		return d.full(free, floor)
	}
	return nil
}

// canFlush refuses a flush that might not fit. Pebble panics if it cannot begin
// the next WAL, and tries a failed flush again for ever.
func (d *disk) canFlush() error {
	usage, err := d.fs.GetDiskUsage(d.dir)
	if err == nil && usage.AvailBytes < flushRoom {
		return d.full(usage.AvailBytes, flushRoom)
	}
	return nil
}

// Space returns the bytes that the store takes, those free on its volume, and the
// floor below which no new work begins.
func (s *Store) Space() (used, free, floor uint64) {
	if err := s.enter(); err != nil {
		return 0, 0, 0
	}
	defer s.users.Done()
	free, floor = s.disk.measure(measureEvery)
	return s.db.Metrics().DiskSpaceUsage(), free, floor
}

// admit refuses an upload, which is an append with no event, when the space
// that is left is needed for outcomes.
func (d *disk) admit(appends []*journal.Append) error {
	free, floor := d.measure(measureEvery)
	for _, a := range appends {
		isUpload := a.Head == a.Expect && !a.Drop
		if isUpload && free < floor/4 {
			return d.full(free, floor)
		}
	}
	return nil
}

func (d *disk) full(free, floor uint64) error {
	return fmt.Errorf("%w: %q has %d MiB free and needs %d MiB", journal.ErrNoSpace, d.dir, free>>20, floor>>20)
}
