package datadir

import "io/fs"

// isOwn leaves it to the access lists of Windows to keep users apart.
func isOwn(fs.FileInfo) bool { return true }
