//go:build !linux

package peer

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Supported says whether [Of] works on this system.
const Supported = false

// Of returns the other end of a local connection.
func Of(net.Conn) (Socket, error) { return Socket{}, errors.ErrUnsupported }

// IsHeldBy reports whether a process has the socket open. Here that is known only of this one.
func (Socket) IsHeldBy(pid int) bool { return pid == os.Getpid() }

// IsAlive reports whether a process exists.
func IsAlive(pid int) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer process.Release()
	return !errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
