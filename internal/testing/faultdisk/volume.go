package faultdisk

import (
	"io/fs"
	"sync"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"
)

const capacity = 1 << 30

// A volume counts the space of the files created through it, and fails a write
// that needs more than is left.
type volume struct {
	vfs.FS

	mu      sync.Mutex
	files   map[string]*int64 // the bytes allocated to each
	foreign int64             // taken by other programs
}

// Leave has another program take or give back space, so that free bytes are left.
func (d *Disk) Leave(free int64) {
	d.space.mu.Lock()
	defer d.space.mu.Unlock()
	d.space.foreign += d.space.free() - free
}

func (v *volume) free() int64 {
	free := capacity - v.foreign
	for _, size := range v.files {
		free -= *size
	}
	return free
}

func (v *volume) GetDiskUsage(string) (vfs.DiskUsage, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	free := uint64(v.free())
	return vfs.DiskUsage{AvailBytes: free, TotalBytes: capacity, UsedBytes: capacity - free}, nil
}

func (v *volume) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := v.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	return &file{File: f, volume: v, name: name, allocated: v.move("", name)}, nil
}

func (v *volume) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := v.FS.ReuseForWrite(oldname, newname, category)
	if err != nil {
		return nil, err
	}
	return &file{File: f, volume: v, name: newname, allocated: v.move(oldname, newname)}, nil
}

func (v *volume) Rename(oldname, newname string) error {
	v.move(oldname, newname)
	return v.FS.Rename(oldname, newname)
}

func (v *volume) Remove(name string) error {
	v.mu.Lock()
	delete(v.files, name)
	v.mu.Unlock()
	return v.FS.Remove(name)
}

// move gives newname the space of oldname, if that has any.
func (v *volume) move(oldname, newname string) *int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	allocated := v.files[oldname]
	if allocated == nil {
		allocated = new(int64)
	}
	delete(v.files, oldname)
	v.files[newname] = allocated
	return allocated
}

type file struct {
	vfs.File
	volume    *volume
	name      string
	allocated *int64
	offset    int64
}

func (f *file) Preallocate(offset, length int64) error {
	f.volume.mu.Lock()
	defer f.volume.mu.Unlock()
	if offset+length-*f.allocated > f.volume.free() {
		return &fs.PathError{Op: "write", Path: f.name, Err: syscall.ENOSPC}
	}
	*f.allocated = max(*f.allocated, offset+length)
	return nil
}

func (f *file) Write(p []byte) (int, error) {
	if err := f.Preallocate(f.offset, int64(len(p))); err != nil {
		return 0, err
	}
	f.offset += int64(len(p))
	return f.File.Write(p)
}
