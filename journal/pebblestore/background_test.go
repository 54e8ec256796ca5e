package pebblestore

import (
	"context"
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// A lateScheduler grants nothing until the test registers it, like one that rests.
type lateScheduler struct{ pebble.CompactionScheduler }

func (lateScheduler) Register(int, pebble.DBForCompaction) {}

func TestACompactionThatIsGivenUpBeforeItsTurnHarmsNoOther(t *testing.T) {
	options := &pebble.Options{FS: vfs.NewMem(), DisableAutomaticCompactions: true}
	paceFailures(options, slog.New(slog.DiscardHandler))
	scheduler := options.Experimental.CompactionScheduler
	options.Experimental.CompactionScheduler = lateScheduler{scheduler}
	db, err := pebble.Open("", options)
	ok(t, err)
	defer db.Close()
	ok(t, db.Set([]byte("b"), nil, pebble.Sync))
	ok(t, db.Flush())

	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, db.Compact(canceled, []byte("a"), []byte("c"), false), context.Canceled)
	scheduler.Register(1, db)
	ok(t, db.Compact(t.Context(), []byte("a"), []byte("c"), false))
	if left := db.Metrics().Levels[0].TablesCount; left != 0 {
		t.Errorf("%d tables were not compacted", left)
	}
}
