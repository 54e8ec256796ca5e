package sidecar

import (
	"errors"
	"syscall"
)

// restrictSocket sets the mode that the socket's file is created with, so that
// there is no moment at which another user could connect.
func restrictSocket(_, _ string, conn syscall.RawConn) error {
	var chmodErr error
	err := conn.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
	return errors.Join(err, chmodErr)
}
