package faultdisk

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
)

// Hook returns a file system that calls hook before each operation on fs. The operation fails
// with the error that hook returns.
func Hook(fs vfs.FS, hook func(errorfs.Op) error) vfs.FS {
	return hookedFS{errorfs.Wrap(fs, errorfs.InjectorFunc(hook)), hook}
}

type hookedFS struct {
	vfs.FS
	hook func(errorfs.Op) error
}

// ReuseForWrite hooks the operations on a recycled write-ahead log, which errorfs leaves out.
func (fs hookedFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.ReuseForWrite(oldname, newname, category)
	if err != nil {
		return nil, err
	}
	return errorfs.WrapFile(f, errorfs.InjectorFunc(func(op errorfs.Op) error {
		op.Path = newname
		return fs.hook(op)
	})), nil
}
