package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
)

// A directory is the [place] of a store on Pebble. It is filled where it stands, since it
// may be a mount point, which cannot be renamed.
type directory struct {
	*pebble.Lock
	path string
}

func isContent(name string) bool { return !datadir.IsFixture(name) }

func openDirectory(path string, create bool) (place, error) {
	// A directory that is none of ours is left as it is, without even a lock file.
	names, err := vfs.Default.List(path)
	ours := slices.ContainsFunc(names, func(name string) bool {
		return name == datadir.SealFile || strings.HasPrefix(name, "marker.manifest.")
	})
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return nil, err
	case !ours && !create:
		return nil, errNoJournal
	case !ours && slices.ContainsFunc(names, isContent):
		return nil, fmt.Errorf("it %w", errNotEmpty)
	}
	if err := datadir.Make(vfs.Default, path); err != nil {
		return nil, err
	}
	lock, err := pebble.LockDirectory(path, vfs.Default)
	if errors.As(err, new(*fs.PathError)) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("it is in use: a sidecar, a move or another restore has it open; stop that first (%w)", err)
	}
	return directory{lock, path}, nil
}

func (d directory) Sealed(context.Context) (string, error) {
	return datadir.Sealed(vfs.Default, d.path)
}

// has notices an operator who has lifted the seal meanwhile.
func (d directory) has(seal string) error {
	found, err := datadir.Sealed(vfs.Default, d.path)
	if err == nil && found != seal {
		return errors.New("somebody else has changed its seal")
	}
	return err
}

func (d directory) Reseal(_ context.Context, old, seal string) error {
	if err := d.has(old); err != nil {
		return err
	}
	return datadir.Seal(datadir.Default, d.path, seal)
}

func (d directory) Erase(_ context.Context, seal string) error {
	if err := d.has(seal); err != nil {
		return err
	}
	return d.eachFile(os.Remove)
}

// eachFile changes each of the store's files, and then syncs the directory.
func (d directory) eachFile(change func(path string) error) error {
	names, err := vfs.Default.List(d.path)
	for _, name := range names {
		if err == nil && datadir.IsStoreFile(name) {
			err = change(filepath.Join(d.path, name))
		}
	}
	return cmp.Or(err, datadir.Sync(vfs.Default, d.path))
}

func (d directory) vacant(context.Context) (bool, error) {
	names, err := vfs.Default.List(d.path)
	return !slices.ContainsFunc(names, isContent), err
}

func (d directory) lend(opts pebblestore.Options, f func(journal.Store) error) error {
	opts.FS = heldFS{opts.FS}
	store, err := pebblestore.Open(d.path, opts)
	if err != nil {
		return err
	}
	return cmp.Or(f(store), store.Close())
}

func (d directory) read(f func(journal.Store) error) error {
	return d.lend(pebblestore.Options{FS: datadir.Default}, f)
}

func (d directory) assess() (loss, error) {
	cut, err := pebblestore.PlanCut(datadir.Default, d.path)
	if err != nil || cut != nil {
		return loss{found: true, cut: cut}, err
	}
	older, err := pebblestore.IsOlderCopy(heldFS{datadir.Default}, d.path)
	return loss{found: older}, err
}

func (d directory) amend(_ context.Context, _ string, f func(journal.Store) error) error {
	return d.lend(pebblestore.Options{FS: datadir.Default, NewLineage: true}, f)
}

func (d directory) write(f func(journal.Store) error) error {
	if err := d.lend(pebblestore.Options{FS: unsyncedFS{datadir.Default}}, f); err != nil {
		return err
	}
	return d.eachFile(func(path string) error {
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		return errors.Join(f.Sync(), f.Close())
	})
}

func (d directory) remedies() (unseal, vacate string) {
	path := filepath.Clean(d.path)
	return "rm " + shell.Quote(filepath.Join(path, datadir.SealFile)), "mv " + shell.Quote(path) + " " + shell.Quote(path+".old")
}

// A heldFS lets the holder of a directory open its store: it hides the lock and the seal.
type heldFS struct{ vfs.FS }

func (h heldFS) Unwrap() vfs.FS { return h.FS }

func (heldFS) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (h heldFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if filepath.Base(name) == datadir.SealFile {
		return nil, fs.ErrNotExist
	}
	return h.FS.Open(name, options...)
}

// An unsyncedFS spares a fill its fsyncs, of which each workflow would cost a few.
// Nothing that it writes counts until the files have been synced.
type unsyncedFS struct{ vfs.FS }

func (u unsyncedFS) Unwrap() vfs.FS { return u.FS }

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
