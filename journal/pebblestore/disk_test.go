package pebblestore

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (s *testStore) awaitRoom(want error) {
	s.t.Helper()
	poll.Until(s.t, fmt.Sprint("Room returns ", want), func() bool { return errors.Is(s.Room(), want) })
}

func TestADiskFilledAtAStrokeStillTakesEventsButNoUploads(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	disk.Leave(0)
	s.awaitRoom(journal.ErrNoSpace)

	value := random(1 << 20)
	head := s.put("log", value)
	upload := journal.NewAppend("log", head)
	wantError(t, s.Append(t.Context(), upload), journal.ErrNoSpace)
	s.want("log", value)

	disk.Leave(500 << 20)
	s.awaitRoom(nil)
	ok(t, s.Append(t.Context(), upload))
	if len(disk.Files(t, dataDir, reserveFile)) != 1 {
		t.Error("the reserve was not taken again")
	}
}

func TestDroppingALogOnAFullDiskGivesItsSpaceBack(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("kept", []byte("kept"))
	head := s.put("large", random(1<<20))
	ok(t, s.db.Flush())
	disk.Leave(0)
	s.awaitRoom(journal.ErrNoSpace)

	ok(t, s.Append(t.Context(), &journal.Append{Log: "large", Expect: head, Drop: true}))
	poll.Until(t, "the tables shrink", func() bool { return s.db.Metrics().Total().TablesSize < 100<<10 })
	s.want("kept", []byte("kept"))
}

func TestAFlushOnAFullDiskIsRetriedQuietly(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	value := random(64 << 10)
	s.put("log", value)
	var tries atomic.Int64
	disk.Before(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpCreate && strings.HasSuffix(op.Path, ".sst") {
			disk.Leave(0)
			tries.Add(1)
		}
		return nil
	})
	began := time.Now()
	flushed, err := s.db.AsyncFlush()
	ok(t, err)
	poll.Until(t, "the flush has failed a few times", func() bool { return tries.Load() > 5 })
	if took := time.Since(began); took < 5*retryPause {
		t.Errorf("six tries came within %v", took)
	}
	s.want("log", value)
	if n := s.timesLogged("no space left on device"); n != 1 {
		t.Errorf("the failure was logged %d times", n)
	}

	disk.Before(nil)
	poll.Until(t, "the flush succeeds", func() bool {
		disk.Leave(500 << 20)
		select {
		case <-flushed:
			return true
		default:
			return false
		}
	})
}

func TestAFullDiskNeitherHangsCloseNorOpen(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	value := random(64 << 10)
	s.put("log", value)
	disk.Leave(0)
	s.awaitRoom(journal.ErrNoSpace)
	disk.Leave(0) // the other program takes the reserve too
	wantError(t, s.Close(), syscall.ENOSPC)

	wantRefusal(t, dataDir, disk, "the disk is nearly full")
	disk.Leave(reserveSize)
	open(t, disk).want("log", value)
}

func TestTheReserveOfAKilledProcessLetsTheNextOneOpen(t *testing.T) {
	files := faultdisk.New()
	s := open(t, files)
	s.put("log", []byte("value"))
	ok(t, s.Close())
	(&disk{fs: files, dir: dataDir}).reserve()
	files.Leave(0)
	open(t, files).want("log", []byte("value"))
}
