package workspace

import (
	"io/fs"
	"time"
)

// A stamp, together with a file's size, shows whether the file has changed without reading it.
type stamp struct {
	mtime, ctime int64 // in Unix nanoseconds
	inode        uint64
}

// A status is what stat says of a file.
type status struct {
	stamp
	size int64
	mode fs.FileMode
}

func statusOf(info fs.FileInfo) status {
	ctime, inode := identity(info)
	return status{stamp{info.ModTime().UnixNano(), ctime, inode}, info.Size(), info.Mode()}
}

// describes reports whether info is of the same file, unchanged. A ctime of zero matches any.
func (s status) describes(info fs.FileInfo) bool {
	now := statusOf(info)
	if s.ctime == 0 {
		now.ctime = 0
	}
	return now == s
}

// isStable reports whether any write after now is sure to change the stamp. A write in the same
// tick of the file system's clock as the previous write would not change it. A file that is so new
// is therefore read again next time. The clocks of some file systems tick only every two seconds.
func (s stamp) isStable(now time.Time) bool {
	tick := 50 * time.Millisecond
	if s.ctime%int64(time.Second) == 0 {
		tick += 2 * time.Second
	}
	return max(s.mtime, s.ctime) < now.Add(-tick).UnixNano()
}
