package pebblestore

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal"
)

func TestHasTellsManyKeysFromMissingDeletedAndDamagedOnes(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	write := func(a *journal.Append) { ok(t, s.Append(t.Context(), a)) }
	keys := []string{"missing", "1 and more"}
	want := []bool{false, false}
	stored := &journal.Append{Log: "log"}
	for i := 30; i > 0; i-- {
		keys = append(keys, fmt.Sprint(i))
		want = append(want, true)
		stored.Writes = append(stored.Writes, journal.Write{Space: journal.Chunks, Key: fmt.Sprint(i), Value: random(8 << 10)})
	}
	check := func(when string) {
		t.Helper()
		if got, err := s.Has(t.Context(), "log", journal.Chunks, keys); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %v, %v; want %v", when, got, err, want)
		}
	}
	write(stored)
	check("in memory")

	ok(t, s.Close())
	s = open(t, disk)
	write(&journal.Append{Log: "log", Writes: []journal.Write{{Space: journal.Chunks, Key: "30", Delete: true}}})
	want[slices.Index(keys, "30")] = false
	check("in a table")

	ok(t, s.Close())
	rotten := stored.Writes[15]
	disk.Rot(t, dataDir, ".sst", rotten.Value[100:120])
	s = open(t, disk)
	want[slices.Index(keys, rotten.Key)] = false
	check("after damage")

	write(&journal.Append{Log: "log", Drop: true})
	clear(want)
	check("after a drop")
}
