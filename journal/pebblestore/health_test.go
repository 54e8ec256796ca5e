package pebblestore

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

func openWith(t *testing.T, dir string, opts Options) *testStore {
	t.Helper()
	s := &testStore{t: t}
	opts.Logger, opts.MinFree = slog.New(slog.NewTextHandler(s, nil)), 1
	var err error
	s.Store, err = Open(dir, opts)
	ok(t, err)
	t.Cleanup(func() { ok(t, s.Close()) })
	return s
}

func removeAll(pattern string) error {
	paths, err := filepath.Glob(pattern)
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	return err
}

func wantLost(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "was removed, moved or replaced") {
		t.Fatalf("got %v, want to hear that the directory is gone", err)
	}
}

func TestNothingIsAcknowledgedOnceTheDirectoryIsGone(t *testing.T) {
	harms := map[string]func(dir string) error{
		"removed":     os.RemoveAll,
		"emptied":     func(dir string) error { return removeAll(dir + "/*") },
		"with no WAL": func(dir string) error { return removeAll(dir + "/*.log") },
		"renamed":     func(dir string) error { return os.Rename(dir, dir+".old") },
		"replaced by a copy": func(dir string) error {
			return errors.Join(os.Rename(dir, dir+".old"), os.CopyFS(dir, os.DirFS(dir+".old")))
		},
	}
	// The larger write makes Pebble begin another WAL.
	for _, size := range []int{10, 3 << 20} {
		for name, harm := range harms {
			t.Run(name, func(t *testing.T) {
				dir := filepath.Join(t.TempDir(), "data")
				s := openWith(t, dir, Options{MaxStall: time.Hour}) // The watchdog never looks.
				s.disk.releaseReserve()
				s.put("log", nil)
				ok(t, harm(dir))

				wantLost(t, s.Append(t.Context(), change("new", journal.Head{}, random(size))))
				wantLost(t, errorOf(s.Head(t.Context(), "new")))
				wantLost(t, s.Health())
				if n := s.timesLogged("the store has stopped serving"); n != 1 {
					t.Errorf("it was logged %d times", n)
				}
			})
		}
	}
}

func TestAnIdleStoreNoticesThatItsManifestIsGone(t *testing.T) {
	dir := t.TempDir()
	s := openWith(t, dir, Options{})
	ok(t, removeAll(dir+"/MANIFEST-*"))
	poll.Until(t, "the store is unhealthy", func() bool { return s.Health() != nil })
	wantLost(t, s.Health())
}

func TestAStoreThatWasMovedHarmsNeitherItselfNorTheOneInItsPlace(t *testing.T) {
	root := t.TempDir()
	dir, moved, other := root+"/data", root+"/moved", root+"/other"
	s, successor := openWith(t, dir, Options{}), openWith(t, other, Options{})
	s.put("log", []byte("mine"))
	successor.put("log", []byte("theirs"))
	ok(t, successor.Close())
	ok(t, errors.Join(os.Rename(dir, moved), os.Rename(other, dir)))
	before, _ := filepath.Glob(dir + "/*")

	ok(t, errorOf(s.db.AsyncFlush()))
	poll.Until(t, "the flush fails", func() bool { return s.timesLogged("background work is failing") > 0 })
	ok(t, s.Close())

	if after, _ := filepath.Glob(dir + "/*"); strings.Join(after, " ") != strings.Join(before, " ") {
		t.Errorf("the other store's files went from %q to %q", before, after)
	}
	openWith(t, dir, Options{}).want("log", []byte("theirs"))
	openWith(t, moved, Options{}).want("log", []byte("mine"))
}

func TestAHungDiskIsUnhealthyUntilItAnswers(t *testing.T) {
	hangs := map[string]func(errorfs.Op) bool{
		"in a commit": faultdisk.SyncsWAL,
		"after one":   func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileSyncData && op.Path == markPath },
	}
	for name, hangsAt := range hangs {
		t.Run(name, func(t *testing.T) {
			disk := faultdisk.New()
			s := openWith(t, dataDir, Options{FS: disk, MaxStall: 100 * time.Millisecond})
			gate := make(chan struct{})
			release := sync.OnceFunc(func() { close(gate) })
			defer release()
			disk.Before(func(op errorfs.Op) error {
				if hangsAt(op) {
					<-gate
				}
				return nil
			})
			appended := make(chan error, 1)
			go func() { appended <- s.Append(t.Context(), change("log", journal.Head{}, nil)) }()
			poll.Until(t, "it is unhealthy and has said so", func() bool {
				return s.Health() != nil && s.timesLogged("has not answered") > 0
			})

			release()
			ok(t, <-appended)
			poll.Until(t, "it is healthy and has said so", func() bool { return s.Health() == nil && s.timesLogged("serving again") > 0 })
		})
	}
}
