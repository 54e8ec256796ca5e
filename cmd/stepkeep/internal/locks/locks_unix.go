//go:build unix

package locks

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// file is shared by all of a user's processes. It stays empty, since each lock covers one byte
// beyond its end. It is never closed, because that would drop every lock of this process.
var file = sync.OnceValue(func() *os.File {
	name := fmt.Sprintf("stepkeep-%d.lock", os.Geteuid())
	// The first place is fixed, since two runs of a script may differ in $TMPDIR.
	for _, dir := range []string{"/tmp", os.TempDir(), os.Getenv("HOME")} {
		f, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
		if err != nil {
			continue
		}
		if isOwn(f) {
			return f
		}
		_ = f.Close()
	}
	// No directory is writable. Linux can lock /dev/null instead. If that fails too, no lock is ever held.
	f, _ := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	return f
})

func isOwn(f *os.File) bool {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(f.Fd()), &stat)
	return err == nil && int(stat.Uid) == os.Geteuid()
}

func (l Lock) control(command int, kind int16) (syscall.Flock_t, error) {
	sum := sha256.Sum256([]byte(l))
	offset := int64(binary.BigEndian.Uint64(sum[:]) >> 2)
	region := syscall.Flock_t{Type: kind, Whence: io.SeekStart, Start: offset, Len: 1}
	err := syscall.FcntlFlock(file().Fd(), command, &region)
	return region, err
}

// TryLock takes the lock for this process alone. It returns false if another holds it.
func (l Lock) TryLock() bool {
	_, err := l.control(syscall.F_SETLK, syscall.F_WRLCK)
	return !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EACCES)
}

// Share holds the lock along with any others that share it.
func (l Lock) Share() { _, _ = l.control(syscall.F_SETLK, syscall.F_RDLCK) }

// Unlock lets go of the lock, if this process holds it.
func (l Lock) Unlock() { _, _ = l.control(syscall.F_SETLK, syscall.F_UNLCK) }

// Held reports whether another process holds the lock.
func (l Lock) Held() bool {
	region, err := l.control(syscall.F_GETLK, syscall.F_WRLCK)
	return err == nil && region.Type != syscall.F_UNLCK
}
