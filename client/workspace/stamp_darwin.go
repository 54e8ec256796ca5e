package workspace

import (
	"io/fs"
	"syscall"
)

func identity(info fs.FileInfo) (ctime int64, inode uint64) {
	stat := info.Sys().(*syscall.Stat_t)
	return stat.Ctimespec.Nano(), stat.Ino
}
