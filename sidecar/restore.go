package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/records"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

// Restored says how far a restore is.
type Restored struct {
	// Done of Total workflows and namespaces have been gone through.
	Done, Total uint64
	// Missing are those that the backup lacks, because they were damaged.
	Missing []*pb.LogDamaged
}

// Restore makes a data directory from a backup, and calls progress, unless it is nil,
// after each workflow. dir must be absent or empty. No sidecar will open it until all
// has been verified, and after a failure Restore can be called again.
//
// The world has moved on since the backup, so every workflow that had not ended is
// parked, and its next guarded steps count as uncertain.
func Restore(ctx context.Context, dir string, backup io.Reader, progress func(Restored)) (r Restored, err error) {
	unfinished := filepath.Join(dir, restoringName)
	if err := emptyForRestore(dir); err != nil {
		return r, err
	}
	store, err := pebblestore.Open(unfinished, pebblestore.Options{FS: unsyncedFS{vfs.Default}})
	if err != nil {
		return r, err
	}
	e, err := engine.New(ctx, engine.Config{Store: store, Logger: slog.Default()})
	if err == nil {
		err = e.Restore(ctx, records.Read(backup), func(total uint64, log *pb.Record) {
			if r.Done, r.Total = r.Done+1, total; log.GetDamaged() != nil {
				r.Missing = append(r.Missing, log.GetDamaged())
			}
			if progress != nil {
				progress(r)
			}
		})
		e.Close(ctx)
	}
	if err := cmp.Or(err, store.Close()); err != nil {
		return r, errors.Join(err, os.RemoveAll(unfinished))
	}
	return r, moveUp(unfinished)
}

// restoringName is where, inside a data directory, a restore builds the store. The
// directory itself may be a mount point, which cannot be renamed.
const restoringName = "restoring"

func isRestoring(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, restoringName))
	return err == nil
}

// emptyForRestore refuses a directory with anything in it but a restore that was cut off.
func emptyForRestore(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == "lost+found" || name == restoringName:
		case isRestoring(dir):
			return fmt.Errorf("a restore into %q was cut off as it put its files in place; empty the directory, or give it a new one", dir)
		default:
			return fmt.Errorf("%q is not empty, and a restore overwrites nothing; give it a new directory", dir)
		}
	}
	if !isRestoring(dir) {
		return nil
	}
	// Only the lock is taken, since what a killed restore left may be no store that opens.
	unfinished := filepath.Join(dir, restoringName)
	lock, err := pebble.LockDirectory(unfinished, vfs.Default)
	if err != nil {
		return fmt.Errorf("another restore into %q may be under way: %w", dir, err)
	} else if err := lock.Close(); err != nil {
		return err
	}
	// The directory stays, and keeps a sidecar out meanwhile.
	entries, err = os.ReadDir(unfinished)
	for _, entry := range entries {
		err = cmp.Or(err, os.Remove(filepath.Join(unfinished, entry.Name())))
	}
	return err
}

// An unsyncedFS spares a restore its fsyncs, of which each workflow would cost a few.
// Nothing that it writes counts until moveUp has synced it.
type unsyncedFS struct{ vfs.FS }

func (u unsyncedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return unsynced(u.FS.Create(name, category))
}

func (u unsyncedFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return unsynced(u.FS.ReuseForWrite(from, to, category))
}

func unsynced(f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return unsyncedFile{f}, nil
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error     { return nil }
func (unsyncedFile) SyncData() error { return nil }

// moveUp syncs a directory's files and moves them to its parent, and removes it once
// that is durable.
func moveUp(dir string) error {
	parent := filepath.Dir(dir)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := syncFile(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if err := os.Rename(filepath.Join(dir, entry.Name()), filepath.Join(parent, entry.Name())); err != nil {
			return err
		}
	}
	if err := syncDir(parent); err != nil {
		return err
	}
	return cmp.Or(os.Remove(dir), syncDir(parent))
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func syncDir(dir string) error {
	f, err := vfs.Default.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
