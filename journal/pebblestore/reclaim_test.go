package pebblestore

import (
	"fmt"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func (s *testStore) drop(logs ...string) {
	s.t.Helper()
	for _, log := range logs {
		head, err := s.Head(s.t.Context(), log)
		ok(s.t, err)
		ok(s.t, s.Append(s.t.Context(), &journal.Append{Log: log, Expect: head, Drop: true}))
	}
}

// tableBytes goes by the files, and not by what Pebble says.
func tableBytes(t *testing.T, disk *faultdisk.Disk) (n int64) {
	for _, path := range disk.Files(t, dataDir, ".sst") {
		if info, err := disk.Stat(path); err == nil { // it may just have gone
			n += info.Size()
		}
	}
	return n
}

// fill writes logs of one size, and returns their names once they are at rest in tables.
func (s *testStore) fill(n, size int) (logs []string) {
	for i := range n {
		logs = append(logs, fmt.Sprintf("%05d", i))
		s.put(logs[i], random(size))
	}
	ok(s.t, s.db.Compact(s.t.Context(), []byte{0}, []byte{0xff}, false))
	return logs
}

func TestAnIdleStoreGivesBackTheSpaceOfScatteredLogs(t *testing.T) {
	t.Parallel()
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			t.Parallel()
			disk := faultdisk.New()
			s := open(t, disk)
			logs := s.fill(1000, 2<<10)
			s.put("kept", []byte("kept"))
			before := tableBytes(t, disk)
			for i, log := range logs {
				if i%4 != 0 {
					s.drop(log)
				}
			}
			if restart {
				ok(t, s.Close())
				s = open(t, disk)
			}
			// A compaction shortly before the last drop leaves less than is worth another.
			poll.Until(t, "the tables shrink", func() bool { return tableBytes(t, disk) < before/3+minGain })
			s.want("kept", []byte("kept"))
		})
	}
}

func TestSpaceThatASnapshotHeldComesBackWhenItCloses(t *testing.T) {
	t.Parallel()
	disk := faultdisk.New()
	s := open(t, disk)
	logs := s.fill(8, 256<<10)
	backup, err := s.Snapshot(t.Context())
	ok(t, err)
	s.drop(logs[1:]...)
	ok(t, s.db.Compact(t.Context(), []byte{0}, []byte{0xff}, false))
	_, err = backup.Get(t.Context(), logs[1], journal.Entries, "k")
	backup.Close()
	ok(t, err)
	poll.Until(t, "the tables shrink", func() bool { return tableBytes(t, disk) < 512<<10 })
}

func TestASmallGainRewritesNothing(t *testing.T) {
	t.Parallel()
	s := open(t, faultdisk.New())
	s.reclaimer.stop() // its rounds are run by hand, so that they are known to be over
	s.drop(s.fill(100, 64<<10)[40:45]...)
	before := s.db.Metrics()
	s.flushDropped(t.Context())
	if got := s.db.Metrics().Flush.Count; got != before.Flush.Count {
		t.Errorf("it flushed %d times", got-before.Flush.Count)
	}
	ok(t, s.db.Flush())
	poll.Until(t, "the garbage is known", func() bool { return s.db.Metrics().Table.Garbage.RangeDeletionsBytesEstimate >= minGain })
	s.compactGarbage(t.Context())
	if got := s.db.Metrics().Total().TableBytesCompacted - before.Total().TableBytesCompacted; got > 0 {
		t.Errorf("it rewrote %d bytes", got)
	}
}
