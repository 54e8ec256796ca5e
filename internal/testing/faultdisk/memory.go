package faultdisk

import (
	"io"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A Memory is Pebble's crashable file system, made safe to clone while it is in use.
//
// Pebble's own ReuseForWrite and Lock each take a read lock twice. A clone that asks for the write
// lock between the two would deadlock with them.
type Memory struct {
	*vfs.MemFS
	cloning sync.Mutex
}

// NewMemory returns an empty file system.
func NewMemory() *Memory { return &Memory{MemFS: vfs.NewCrashableMem()} }

// CrashClone returns what a crash would leave.
func (m *Memory) CrashClone(config vfs.CrashCloneCfg) *Memory {
	m.cloning.Lock()
	defer m.cloning.Unlock()
	return &Memory{MemFS: m.MemFS.CrashClone(config)}
}

// ReuseForWrite implements [vfs.FS].
func (m *Memory) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	m.cloning.Lock()
	defer m.cloning.Unlock()
	return m.MemFS.ReuseForWrite(oldname, newname, category)
}

// Lock implements [vfs.FS].
func (m *Memory) Lock(name string) (io.Closer, error) {
	m.cloning.Lock()
	defer m.cloning.Unlock()
	return m.MemFS.Lock(name)
}
