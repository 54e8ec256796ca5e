package pebblestore

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"

	"github.com/stepkeep/stepkeep/journal"
)

var witnessed = Options{MinFree: 1, Logger: slog.New(slog.DiscardHandler)}

// visit opens a directory, records an event of each size in it, and closes it.
func visit(t *testing.T, dir string, sizes ...int) {
	t.Helper()
	s, err := Open(dir, witnessed)
	ok(t, err)
	defer func() { ok(t, s.Close()) }()
	for _, size := range sizes {
		head, err := s.Head(t.Context(), "log")
		ok(t, err)
		a := &journal.Append{Log: "log", Expect: head, Head: journal.Head{Sequence: head.Sequence + 1}}
		a.Writes = []journal.Write{{Space: journal.Events, Key: "k", Value: make([]byte, size)}}
		ok(t, s.Append(t.Context(), a))
	}
}

// save copies a directory, and returns a function that puts the copy in its place.
func save(t *testing.T, dir string) (putBack func()) {
	saved := t.TempDir()
	ok(t, os.CopyFS(saved, os.DirFS(dir)))
	return func() {
		ok(t, os.RemoveAll(dir))
		ok(t, os.CopyFS(dir, os.DirFS(saved)))
	}
}

func wantOlderCopy(t *testing.T, dir string) {
	t.Helper()
	for range 2 { // The second finds the seal.
		s, err := Open(dir, witnessed)
		if err == nil {
			ok(t, s.Close())
		}
		if err == nil || !strings.Contains(err.Error(), "older copy") {
			t.Fatalf("opening it gave %v", err)
		}
	}
}

func TestAnOlderCopyIsRefusedUntilTheNewerIsBack(t *testing.T) {
	for name, size := range map[string]int{"a small write": 1, "a write that Pebble takes for large": 3 << 20} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			visit(t, dir, 1)
			older := save(t, dir)
			visit(t, dir, size)
			newer := save(t, dir)
			older()
			wantOlderCopy(t, dir)
			newer()
			visit(t, dir, 1)
		})
	}
}

func TestACopyFromBeforeTheUpgradeIsRefusedOnceItIsBehind(t *testing.T) {
	made, dir := t.TempDir(), filepath.Join(t.TempDir(), "store")
	visit(t, made, 1)
	db, err := pebble.Open(made, &pebble.Options{Logger: logger{log: witnessed.Logger}})
	ok(t, err)
	ok(t, db.Delete([]byte(lineageKey), pebble.Sync))
	ok(t, db.Set([]byte(formatKey), []byte("1"), pebble.Sync))
	ok(t, db.Close())
	ok(t, os.Rename(made, dir))

	older := save(t, dir)
	visit(t, dir)
	visit(t, dir)
	older()
	visit(t, dir, 1)
	older()
	wantOlderCopy(t, dir)
}

func TestADirectoryThatLacksNothingOpens(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "moved")
	visit(t, dir, 1, 1, 1)
	current := save(t, dir)
	visit(t, dir)
	current()
	visit(t, dir, 1)

	ok(t, os.Rename(dir, elsewhere))
	visit(t, elsewhere, 1)
	visit(t, dir, 1) // This is a new store at the old path.
	ok(t, os.RemoveAll(dir))
	ok(t, os.Rename(elsewhere, dir))
	visit(t, dir, 1)
}
