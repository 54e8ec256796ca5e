// Package zerofill makes the syncs of Pebble's write-ahead log cheaper.
package zerofill

import (
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// stride is how far a new WAL file is filled with zeros ahead of its records.
const stride = 128 << 10

var zeros [stride]byte

// An FS writes zeros ahead of the records of a new WAL file.
//
// A sync after a write that grows a file must commit the file system's own
// journal too, and takes about twice as long as one after an overwrite. Pebble
// gets overwrites by recycling WAL files, but only once it has filled a few since
// it was opened, which a quiet sidecar may never do. It reads zeros after the last
// record as the end of the log.
type FS struct{ vfs.FS }

// Create implements [vfs.FS].
func (z FS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := z.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".log") {
		return f, err
	}
	return &file{File: f}, nil
}

// Unwrap implements [vfs.FS].
func (z FS) Unwrap() vfs.FS { return z.FS }

type file struct {
	vfs.File
	written, length int64
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.File.Write(p)
	f.written += int64(n)
	if err == nil && f.written > f.length {
		// The zeros only save time, so a disk too full for them is no error.
		filled, _ := f.WriteAt(zeros[f.written%stride:], f.written)
		f.length = f.written + int64(filled)
	}
	return n, err
}
