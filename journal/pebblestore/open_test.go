package pebblestore

import (
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/stepkeep/stepkeep/internal/testing/faultdisk"
	"github.com/stepkeep/stepkeep/journal"
)

var quiet = slog.New(slog.DiscardHandler)

func wantRefusal(t *testing.T, dir string, files vfs.FS, cause string) {
	t.Helper()
	s, err := Open(dir, Options{FS: files, Logger: quiet})
	if err == nil {
		ok(t, s.Close())
		t.Fatal("the store opened")
	}
	if !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), dir) {
		t.Fatalf("got %q, want the directory and %q", err, cause)
	}
}

func TestNewDirectoriesAreOwnerOnly(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new dir", "data")
	s, err := Open(dir+"/", Options{})
	ok(t, err)
	defer s.Close()
	for _, path := range []string{dir, filepath.Dir(dir)} {
		info, err := os.Stat(path)
		ok(t, err)
		if info.Mode().Perm() != 0o700 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestALockedDirectoryIsRefusedUntilItIsClosed(t *testing.T) {
	dir := t.TempDir()
	first, err := Open(dir, Options{})
	ok(t, err)
	wantRefusal(t, dir, nil, "in use by another sidecar")
	ok(t, first.Append(t.Context(), change("log", journal.Head{}, nil)))
	ok(t, first.Close())
	second, err := Open(dir, Options{})
	ok(t, err)
	ok(t, second.Close())
}

func TestAClosedStoreKeepsOneWALAndAllItsRecords(t *testing.T) {
	dir := t.TempDir()
	s, err := Open(dir, Options{})
	ok(t, err)
	logs := []string{"a", "b", "c", "d"}
	for _, log := range logs {
		ok(t, s.db.Flush())
		ok(t, s.Append(t.Context(), change(log, journal.Head{}, nil)))
	}
	ok(t, s.Close())
	if wals, _ := filepath.Glob(dir + "/*.log"); len(wals) != 1 {
		t.Errorf("it keeps %q", wals)
	}
	s, err = Open(dir, Options{})
	ok(t, err)
	defer s.Close()
	for _, log := range logs {
		if head, err := s.Head(t.Context(), log); err != nil || head.Sequence == 0 {
			t.Errorf("log %q has the head %v, %v", log, head, err)
		}
	}
}

// The errors are injected because root may write anywhere.
func TestAnUnwritableDirectoryIsRefused(t *testing.T) {
	disk := faultdisk.New()
	ok(t, disk.MkdirAll(dataDir, 0o500))
	disk.Before(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			return &fs.PathError{Op: "open", Path: op.Path, Err: syscall.EACCES}
		}
		return nil
	})
	wantRefusal(t, dataDir, disk, "cannot write to the data directory")
	wantRefusal(t, dataDir+"/new", disk, "permission denied")
}

func TestAFileIsNoDataDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "notes")
	ok(t, os.WriteFile(file, nil, 0o600))
	wantRefusal(t, file, nil, "it is a file")
	wantRefusal(t, filepath.Join(file, "data"), nil, "it is a file")
}

func TestANewerFormatIsRefusedAndKept(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("log", []byte("kept"))
	ok(t, s.db.Set([]byte(formatKey), []byte("3"), pebble.Sync))
	ok(t, s.Close())
	for range 2 {
		wantRefusal(t, dataDir, disk, `it has format "3" and this release reads format 2`)
	}
}

func TestAStoreOfFormat1IsStampedBeforeItIsUsed(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	ok(t, s.db.Set([]byte(formatKey), []byte("1"), pebble.Sync))
	ok(t, s.Close())

	stamp, err := get(open(t, disk).db, []byte(formatKey))
	ok(t, err)
	if string(stamp) != "2" {
		t.Errorf("it has format %q", stamp)
	}
}

func TestAnotherProgramsDatabaseIsRefusedUnchanged(t *testing.T) {
	for _, version := range []pebble.FormatMajorVersion{pebble.FormatMinSupported, pebble.FormatValueSeparation} {
		disk := faultdisk.New()
		db, err := pebble.Open(dataDir, &pebble.Options{FS: disk, FormatMajorVersion: version, Logger: logger{log: quiet}})
		ok(t, err)
		ok(t, db.Set([]byte("theirs"), nil, pebble.Sync))
		ok(t, db.Close())

		wantRefusal(t, dataDir, disk, "not Stepkeep's")
		desc, err := pebble.Peek(dataDir, disk)
		ok(t, err)
		if desc.FormatMajorVersion != version {
			t.Errorf("its Pebble format went from %v to %v", version, desc.FormatMajorVersion)
		}
	}
}

func TestTablesWithNoManifestAreNotTakenForAnEmptyStore(t *testing.T) {
	disk := faultdisk.New()
	s := open(t, disk)
	s.put("log", []byte("paid"))
	ok(t, s.Close())
	tables := disk.Files(t, dataDir, ".sst")
	for _, path := range disk.Files(t, dataDir, "") {
		if strings.Contains(path, "marker.manifest") {
			ok(t, disk.Remove(path))
		}
	}
	wantRefusal(t, dataDir, disk, "damaged")
	if left := disk.Files(t, dataDir, ".sst"); !slices.Equal(left, tables) {
		t.Errorf("of the tables %v, %v are left", tables, left)
	}
}
