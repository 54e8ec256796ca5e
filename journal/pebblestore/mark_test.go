package pebblestore

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

const markPath = dataDir + "/" + datadir.MarkFile

// afterKill returns what a killed process leaves: all that it wrote, synced or not.
func afterKill(t *testing.T, disk *faultdisk.Disk) *faultdisk.Disk {
	t.Helper()
	left := faultdisk.New()
	ok(t, datadir.Make(left, dataDir))
	for _, path := range disk.Files(t, dataDir, "") {
		if err := vfs.CopyAcrossFS(disk, path, left, path); !errors.Is(err, os.ErrNotExist) {
			ok(t, err)
		}
	}
	ok(t, datadir.Sync(left, dataDir))
	return left
}

func rewrite(t *testing.T, disk *faultdisk.Disk, path string, edit func([]byte) []byte) {
	t.Helper()
	content, err := readFile(disk, path)
	ok(t, err)
	f, err := disk.Create(path, vfs.WriteCategoryUnspecified)
	ok(t, err)
	ok(t, errorOf(f.Write(edit(content))))
	ok(t, errors.Join(f.Sync(), f.Close(), datadir.Sync(disk, dataDir)))
}

// burst makes a dozen appends, and returns the WAL that has them and where each ends.
func burst(t *testing.T, disk *faultdisk.Disk) (wal string, ends []int64) {
	s := open(t, disk)
	for i := range 12 {
		s.put(fmt.Sprint(i), random(300))
		extents, err := readMark(disk, dataDir, quiet)
		ok(t, err)
		newest := extents[len(extents)-1]
		wal, ends = fmt.Sprintf("%s/%06d.log", dataDir, newest.number), append(ends, newest.length)
	}
	return wal, ends
}

func salvage(t *testing.T, disk *faultdisk.Disk) {
	t.Helper()
	cut, err := PlanCut(disk, dataDir)
	ok(t, err)
	if cut != nil {
		ok(t, cut.Apply("/kept"))
	}
}

// wantLogs checks that of the logs of a burst, exactly the first n are there.
func wantLogs(t *testing.T, disk *faultdisk.Disk, n int) {
	t.Helper()
	s := open(t, disk)
	for i := range 12 {
		head, err := s.Head(t.Context(), fmt.Sprint(i))
		ok(t, err)
		if (head != journal.Head{}) != (i < n) {
			t.Fatalf("log %d has the head %v, and %d logs should be left", i, head, n)
		}
	}
	ok(t, s.Close())
}

func TestDamageToAnyAcknowledgedWriteIsRefusedAndACutKeepsAllBeforeIt(t *testing.T) {
	disk := faultdisk.New()
	wal, ends := burst(t, disk)
	harms := map[string]func(b []byte, at int64) []byte{
		"flipped": func(b []byte, at int64) []byte { b[at] ^= 4; return b },
		"cut":     func(b []byte, at int64) []byte { return b[:at] },
		"zeroed":  func(b []byte, at int64) []byte { clear(b[at:]); return b },
	}
	for name, harm := range harms {
		for _, whole := range []int{1, 6, 11} {
			for _, at := range []int64{ends[whole-1], ends[whole-1] + 5, ends[whole] - 100} {
				t.Run(fmt.Sprint(name, " at ", at), func(t *testing.T) {
					left := afterKill(t, disk)
					rewrite(t, left, wal, func(b []byte) []byte { return harm(b, at) })
					for range 2 {
						wantRefusal(t, dataDir, left, "stepkeep salvage --data "+dataDir)
					}
					salvage(t, left)
					wantLogs(t, left, whole)
					ok(t, errorOf(left.Stat("/kept/"+filepath.Base(wal))))
				})
			}
		}
	}
}

func TestAMissingWALIsRefused(t *testing.T) {
	disk := faultdisk.New()
	wal, _ := burst(t, disk)
	left := afterKill(t, disk)
	ok(t, left.Remove(wal))
	wantRefusal(t, dataDir, left, "is missing")
	salvage(t, left)
	wantLogs(t, left, 0)
}

func TestAGapBeforeTheNewestWALIsRefused(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	disk.Before(func(op errorfs.Op) error {
		if isTable(op.Path) {
			return syscall.EIO
		}
		return nil
	})
	defer disk.Before(nil)
	s.put("0", nil)
	wals := disk.Files(t, dataDir, ".log")
	ok(t, errorOf(s.db.AsyncFlush()))
	s.put("1", nil)

	left := afterKill(t, disk)
	ok(t, left.Remove(wals[len(wals)-1]))
	wantRefusal(t, dataDir, left, "is missing")
	salvage(t, left)
	wantLogs(t, left, 0)
}

func TestATornLastWriteRecoversByItself(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("0", random(300))
	held, release := disk.HoldSyncs(t)
	value := random(300)
	appended := make(chan error)
	go func() { appended <- s.Append(t.Context(), change("1", journal.Head{}, value)) }()
	<-held
	left := afterKill(t, disk)
	release()
	ok(t, <-appended)

	left.Rot(t, dataDir, ".log", value[200:])
	wantLogs(t, left, 1)
}

func TestAWALThatTablesHoldIsNotNeeded(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("0", nil)
	ok(t, s.db.Flush())
	killed := afterKill(t, disk)
	ok(t, s.Close())
	for _, left := range []*faultdisk.Disk{killed, disk} {
		for _, wal := range left.Files(t, dataDir, ".log") {
			ok(t, left.Remove(wal))
		}
		wantLogs(t, left, 1)
	}
}

func TestAStoreWithNoMarkOrADamagedOneOpensAndGetsOne(t *testing.T) {
	disk := faultdisk.New()
	burst(t, disk)
	unmarked, damaged := afterKill(t, disk), afterKill(t, disk)
	ok(t, unmarked.Remove(markPath))
	ok(t, damaged.Flip(markPath, 20))
	for _, left := range []*faultdisk.Disk{unmarked, damaged} {
		wantLogs(t, left, 12)
		value := random(100)
		open(t, left).put("later", value)
		again := afterKill(t, left)
		again.Rot(t, dataDir, ".log", value)
		wantRefusal(t, dataDir, again, "stepkeep salvage")
	}
}

// An earlier release opens the database before it refuses the format, and knows of no mark.
func TestAMarkThatAnotherProgramHasOutdatedRefusesNothing(t *testing.T) {
	disk := faultdisk.New()
	burst(t, disk)
	left := afterKill(t, disk)
	for range 3 {
		db, err := pebble.Open(dataDir, &pebble.Options{FS: left, Logger: logger{log: quiet}})
		ok(t, err)
		ok(t, db.Close())
	}
	wantLogs(t, left, 12)
}

func TestAManifestThatIsCutShortIsRefused(t *testing.T) {
	disk, _ := storeWithTable(t)
	desc, err := pebble.Peek(dataDir, disk)
	ok(t, err)
	rewrite(t, disk, desc.ManifestFilename, func(b []byte) []byte { return b[:len(b)-10] })
	wantRefusal(t, dataDir, disk, "stepkeep restore")
}

func TestTheMarkOutlastsAPowerLossOnceItIsSynced(t *testing.T) {
	disk := faultdisk.New()
	value := random(100)
	open(t, disk).put("log", value)
	poll.Until(t, "damage after a power loss is noticed", func() bool {
		left := disk.AfterPowerLoss()
		left.Rot(t, dataDir, ".log", value)
		cut, err := PlanCut(left, dataDir)
		return err == nil && cut != nil
	})
}

// Several writers go through new and recycled WALs, and the power fails before each write.
func TestTheMarkIsNeverAheadOfWhatIsDurable(t *testing.T) {
	disk, luck := faultdisk.New(), rand.New(rand.NewPCG(1, 2))
	var mu sync.Mutex
	var crashes []*faultdisk.Disk
	var recycled atomic.Bool
	s := open(t, disk)
	disk.Before(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpReuseForWrite {
			recycled.Store(true)
		}
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && !isTable(op.Path) {
			mu.Lock()
			defer mu.Unlock()
			crashes = append(crashes, disk.AfterUntidyPowerLoss(luck))
		}
		return nil
	})
	for round := 0; round < 3 || !recycled.Load(); round++ {
		var writers sync.WaitGroup
		for i := range 3 {
			writers.Go(func() { s.put(fmt.Sprint(i), random(5000)) })
		}
		writers.Wait()
		ok(t, s.db.Flush())
	}
	ok(t, s.Close())
	for _, left := range crashes {
		ok(t, open(t, left).Close())
	}
}

func TestACutThatIsInterruptedCanBeFinished(t *testing.T) {
	disk := faultdisk.New()
	wal, ends := burst(t, disk)
	left := afterKill(t, disk)
	ok(t, left.Flip(wal, ends[5]+40))
	var crashes []*faultdisk.Disk
	luck := rand.New(rand.NewPCG(1, 3))
	left.Before(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite && !strings.HasPrefix(op.Path, "/kept") {
			crashes = append(crashes, left.AfterPowerLoss(), left.AfterUntidyPowerLoss(luck))
		}
		return nil
	})
	salvage(t, left)
	for _, crashed := range crashes {
		salvage(t, crashed)
		wantLogs(t, crashed, 6)
	}
}
