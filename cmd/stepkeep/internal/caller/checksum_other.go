//go:build !linux

package caller

// checksum is 0, since only Linux shows which file a shell is reading.
func checksum() uint32 { return 0 }
