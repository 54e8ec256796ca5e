package pebblestore

import (
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/stepkeep/stepkeep/internal/datadir"
)

// An anchor notices that the data directory has been removed, moved or replaced.
//
// Writes to an open file succeed even after the file has been unlinked, but the next process
// will not find them. So the anchor pins the directory and the files that are being written:
// each of their paths must go on leading to the same inode. Once a path does not, the store
// is lost, and it refuses every call until it is closed.
type anchor struct {
	dir    string
	onDisk bool
	log    *slog.Logger
	root   *pin
	loss   atomic.Pointer[error]

	mu   sync.Mutex
	pins map[*pin]bool
}

// A pin is a path and the file that it led to. A file in memory has a nil pin.
type pin struct {
	path string
	file fs.FileInfo
}

func newAnchor(files vfs.FS, dir string, log *slog.Logger) *anchor {
	a := &anchor{dir: dir, onDisk: datadir.OnDisk(files), log: log, pins: map[*pin]bool{}}
	a.root = a.pin(dir)
	return a
}

// pin notes which file a path leads to. The caller keeps the file open, so that its inode cannot be reused.
func (a *anchor) pin(path string) *pin {
	if !a.onDisk {
		return nil
	}
	file, err := os.Stat(path)
	if err != nil {
		a.lose(err)
		return nil
	}
	p := &pin{path, file}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pins[p] = true
	return p
}

func (a *anchor) unpin(p *pin) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.pins, p)
}

func (a *anchor) check(p *pin) {
	if p == nil || a.lost() != nil {
		return
	}
	file, err := os.Stat(p.path)
	if err == nil && os.SameFile(file, p.file) {
		return
	}
	if err == nil {
		err = fmt.Errorf("%s is another file now", p.path)
	}
	a.mu.Lock()
	pinned := a.pins[p] // Pebble may have closed and removed it meanwhile.
	a.mu.Unlock()
	if pinned {
		a.lose(err)
	}
}

func (a *anchor) checkAll() {
	a.mu.Lock()
	pins := slices.Collect(maps.Keys(a.pins))
	a.mu.Unlock()
	for _, p := range pins {
		a.check(p)
	}
}

func (a *anchor) lose(cause error) {
	err := fmt.Errorf("the data directory %q was removed, moved or replaced while in use (%s); "+
		"stop the sidecar, put the directory back or restore a backup, and start it again", a.dir, cause.Error())
	if a.loss.CompareAndSwap(nil, &err) {
		a.log.Error("the store has stopped serving", "error", err)
	}
}

// lost returns why the store is lost, as of the last check. It does not touch the disk.
func (a *anchor) lost() error {
	if err := a.loss.Load(); err != nil {
		return *err
	}
	return nil
}

// An anchoredFS creates, opens, renames and removes no file once the store is lost. By then
// the path may lead to another store, whose files have the same names as this store's.
type anchoredFS struct {
	vfs.FS
	anchor *anchor
}

func (a anchoredFS) Unwrap() vfs.FS { return a.FS }

func (a anchoredFS) checkRoot() error {
	a.anchor.check(a.anchor.root)
	return a.anchor.lost()
}

func (a anchoredFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := a.checkRoot(); err != nil {
		return nil, err
	}
	return a.FS.Create(name, category)
}

func (a anchoredFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if err := a.checkRoot(); err != nil {
		return nil, err
	}
	return a.FS.ReuseForWrite(old, name, category)
}

// Open is refused too, because a compaction could merge another store's table into this store.
func (a anchoredFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if err := a.checkRoot(); err != nil {
		return nil, err
	}
	return a.FS.Open(name, options...)
}

func (a anchoredFS) Rename(old, name string) error {
	if err := a.checkRoot(); err != nil {
		return err
	}
	return a.FS.Rename(old, name)
}

func (a anchoredFS) Remove(name string) error {
	if err := a.checkRoot(); err != nil {
		return err
	}
	return a.FS.Remove(name)
}
