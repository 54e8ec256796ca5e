package pebblestore

import (
	"bufio"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const tableBuffer = 256 << 10

// A bufferedFS writes new tables in large pieces. Pebble's own buffer has 4 KiB, which costs a
// flush or a compaction a system call or two for each block. Pebble reads a table only after it has synced it.
type bufferedFS struct{ vfs.FS }

func (b bufferedFS) Unwrap() vfs.FS { return b.FS }

func (b bufferedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := b.FS.Create(name, category)
	if err != nil || !isTable(name) {
		return f, err
	}
	return &bufferedFile{File: f, buffer: bufio.NewWriterSize(f, tableBuffer)}, nil
}

// A bufferedFile fails every sync after a write has failed, because its buffer keeps that error.
type bufferedFile struct {
	vfs.File
	buffer *bufio.Writer
}

func (f *bufferedFile) Write(p []byte) (int, error) { return f.buffer.Write(p) }

func (f *bufferedFile) Sync() error {
	if err := f.buffer.Flush(); err != nil {
		return err
	}
	return f.File.Sync()
}

func (f *bufferedFile) SyncData() error {
	if err := f.buffer.Flush(); err != nil {
		return err
	}
	return f.File.SyncData()
}

func (f *bufferedFile) SyncTo(length int64) (fullSync bool, _ error) {
	if err := f.buffer.Flush(); err != nil {
		return false, err
	}
	return f.File.SyncTo(length)
}

func (f *bufferedFile) Close() error { return errors.Join(f.buffer.Flush(), f.File.Close()) }
