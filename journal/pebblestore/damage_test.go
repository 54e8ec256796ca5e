package pebblestore

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/record"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func TestAFlippedBitInTheNewestWALIsRefused(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	for i := range 200 {
		s.put("log", append(fmt.Appendf(nil, "value %d.", i), random(1000)...))
	}
	crashed := disk.AfterPowerLoss()
	crashed.Rot(t, dataDir, ".log", []byte("value 100."))
	for range 2 {
		wantRefusal(t, dataDir, crashed, "the journal is damaged")
	}
}

// storeWithTable returns a closed store whose one table holds the logs "0" to "9".
func storeWithTable(t *testing.T) (disk *faultdisk.Disk, values [10][]byte) {
	disk = faultdisk.New()
	s := open(t, disk)
	for i := range values {
		values[i] = random(8 << 10)
		s.put(fmt.Sprint(i), values[i])
	}
	ok(t, s.Close())
	return disk, values
}

func TestABadBlockFailsOnlyTheReadsThatTouchIt(t *testing.T) {
	disk, values := storeWithTable(t)
	disk.Rot(t, dataDir, ".sst", values[5][100:120])
	s := open(t, disk)

	for range 3 {
		wantError(t, errorOf(s.Get(t.Context(), "5", journal.Entries, "k")), journal.ErrDamaged)
	}
	var scanned error
	for _, err := range s.Scan(t.Context(), journal.Range{Log: "5", Space: journal.Entries}) {
		scanned = err
	}
	wantError(t, scanned, journal.ErrDamaged)
	if has, err := s.Has(t.Context(), "5", journal.Entries, []string{"k"}); err != nil || has[0] {
		t.Errorf("Has gave %v, %v for a damaged key", has, err)
	}
	s.want("3", values[3])
	s.want("7", values[7])
	if n := s.timesLogged("a file of the store is damaged"); n != 1 {
		t.Errorf("the damage was logged %d times", n)
	}
}

func TestWritesOutlastCompactionsThatMeetABadBlock(t *testing.T) {
	disk, values := storeWithTable(t)
	disk.Rot(t, dataDir, ".sst", values[5][100:120])
	s := open(t, disk)

	// Each table spans the damaged one, so none can be compacted without it.
	// Pebble would stop taking writes at the twelfth.
	began := time.Now()
	for range 20 {
		s.put("new", []byte("value"))
		ok(t, s.db.Flush())
	}
	poll.Until(t, "a compaction fails", func() bool { return s.timesLogged("background work is failing") > 0 })
	for range 10 {
		s.put("new", []byte("value"))
		ok(t, s.db.Flush())
	}
	s.want("new", []byte("value"))
	s.want("7", values[7])
	wantError(t, errorOf(s.Get(t.Context(), "5", journal.Entries, "k")), journal.ErrDamaged)

	rests := int64(time.Since(began) / compactionBackoff)
	if failed := s.db.Metrics().Compact.FailedCount; failed < 1 || failed > 1+rests {
		t.Errorf("%d compactions failed", failed)
	}
	if n := int64(s.timesLogged("\n")); n > 2+rests {
		t.Errorf("%d lines were logged", n)
	}
}

func TestDamageToTheFormatStampIsNotTakenForANewStore(t *testing.T) {
	disk, _ := storeWithTable(t)
	disk.Rot(t, dataDir, ".sst", []byte("rocksdb."))
	wantRefusal(t, dataDir, disk, "the journal is damaged")
}

func TestAFlippedBitInTheManifestIsRefused(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("first", []byte("paid"))
	ok(t, s.db.Flush())
	s.put("second", []byte("paid"))
	ok(t, s.Close())
	desc, err := pebble.Peek(dataDir, disk)
	ok(t, err)
	info, err := disk.Stat(desc.ManifestFilename)
	ok(t, err)

	for at := range info.Size() {
		ok(t, disk.Flip(desc.ManifestFilename, at))
		wantRefusal(t, dataDir, disk, "the journal is damaged")
		ok(t, disk.Flip(desc.ManifestFilename, at))
	}
	open(t, disk).want("second", []byte("paid"))
}

func TestATornWriteToTheManifestIsNoDamage(t *testing.T) {
	var manifest bytes.Buffer
	w := record.NewWriter(&manifest)
	ok(t, errorOf(w.WriteRecord(random(400))))
	ok(t, w.Flush())
	synced := manifest.Len()
	ok(t, errorOf(w.WriteRecord(random(1200))))
	ok(t, w.Close())

	for end := synced; end <= manifest.Len(); end++ {
		if manifestDamaged(manifest.Bytes()[:end]) {
			t.Fatalf("a write cut off at byte %d is taken for damage", end)
		}
	}
	for start := 0; start < manifest.Len(); start += sectorSize {
		torn := bytes.Clone(manifest.Bytes())
		clear(torn[max(start, synced):min(start+sectorSize, len(torn))])
		if manifestDamaged(torn) {
			t.Errorf("a write that lost the sector at %d is taken for damage", start)
		}
	}
}
