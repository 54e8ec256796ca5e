package pebblestore

import (
	"hash/crc32"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// A watchedFS follows the syncs of the WALs and the manifest. After each one it
// advances the mark, and checks that the file is still where a restart would look.
type watchedFS struct {
	vfs.FS
	mark   *mark
	anchor *anchor
}

func (w watchedFS) Unwrap() vfs.FS { return w.FS }

func (w watchedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := w.FS.Create(name, category)
	return w.watch(name, f, err)
}

func (w watchedFS) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := w.FS.ReuseForWrite(old, name, category)
	return w.watch(name, f, err)
}

func (w watchedFS) watch(path string, f vfs.File, err error) (vfs.File, error) {
	if err != nil {
		w.anchor.checkAll()
	}
	id, ok := parseFileID(w.PathBase(path))
	switch {
	case id.kind == walKind && w.anchor.lost() != nil:
		// Pebble panics if it cannot begin a WAL. No write to this one will be acknowledged.
		if err == nil {
			_ = f.Close()
		}
		return vfs.NewMem().Create("discarded", vfs.WriteCategoryUnspecified)
	case err != nil || !ok:
		return f, err
	}
	return &watchedFile{File: f, fs: w, pin: w.anchor.pin(path), written: extent{fileID: id}}, nil
}

func parseFileID(name string) (fileID, bool) {
	if number, _, ok := wal.ParseLogFilename(name); ok {
		return fileID{walKind, uint64(number)}, true
	}
	digits, ok := strings.CutPrefix(name, "MANIFEST-")
	number, err := strconv.ParseUint(digits, 10, 64)
	return fileID{manifestKind, number}, ok && err == nil
}

// A watchedFile is written and synced by one goroutine at a time.
type watchedFile struct {
	vfs.File
	fs      watchedFS
	pin     *pin
	written extent
	// failed is set after a write or a sync has failed. The file may then lack data, even if a later sync succeeds.
	failed bool
}

func (f *watchedFile) Write(p []byte) (int, error) {
	// The checksum comes first, since a file is allowed to change p.
	f.written.checksum = crc32.Update(f.written.checksum, castagnoli, p)
	f.written.length += int64(len(p))
	n, err := f.File.Write(p)
	if err != nil {
		f.failed = true
	}
	return n, err
}

func (f *watchedFile) Sync() error     { return f.synced(f.File.Sync()) }
func (f *watchedFile) SyncData() error { return f.synced(f.File.SyncData()) }

// synced takes the result of a sync. It returns no error for a file that has been moved or removed,
// since Pebble would end the process. The store asks the anchor before it acknowledges a write.
func (f *watchedFile) synced(err error) error {
	if err != nil {
		f.failed = true
	}
	if !f.failed {
		f.fs.mark.advance(f.written)
	}
	f.fs.anchor.check(f.pin)
	return err
}

func (f *watchedFile) Close() error {
	f.fs.anchor.unpin(f.pin)
	return f.File.Close()
}
