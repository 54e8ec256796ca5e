//go:build linux || darwin

package pipeline

import (
	"time"

	"golang.org/x/sys/unix"
)

// hasInput waits until standard input has data or has ended, and reads none of it.
func hasInput(timeout time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	return ready > 0
}
