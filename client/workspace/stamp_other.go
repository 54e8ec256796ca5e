//go:build !linux && !darwin

package workspace

import "io/fs"

// identity has only the time of the last write on these systems.
func identity(info fs.FileInfo) (ctime int64, inode uint64) { return info.ModTime().UnixNano(), 0 }
