//go:build !linux

package sidecar

import "syscall"

// restrictSocket does nothing: here a socket has a mode only once it has a file.
func restrictSocket(_, _ string, _ syscall.RawConn) error { return nil }
