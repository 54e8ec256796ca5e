package workspace

import (
	"os"
	"time"
)

// SetFault has fault asked before each write to the directory. An error from it
// takes the place of the write.
func (d *Dir) SetFault(fault func(op, path string) error) { d.fault = fault }

// HasStableStamp reports whether a file is old enough for a snapshot to trust its stamp.
func HasStableStamp(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && statusOf(info).isStable(time.Now())
}
