// Package peer asks the kernel about the other end of a connection on this machine: which
// user owns it, and whether a process holds it or has died.
package peer

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strconv"
	"time"
)

// ErrGone means that the other end of a connection has been closed, or is not on this machine.
var ErrGone = errors.New("the connection's other end is no established socket of this machine")

// A Socket is the other end of a local connection.
type Socket struct {
	UID int
	// Of a TCP socket the kernel gives the inode, and of a unix one the process that made it.
	inode uint64
	pid   int
}

// IsLocal reports whether a connection from an address comes from this machine.
func IsLocal(remote net.Addr) bool {
	tcp, ok := remote.(*net.TCPAddr)
	return !ok || tcp.IP.IsLoopback()
}

// IsOwnOrRoots reports whether the socket's user is this process's, or root.
func (s Socket) IsOwnOrRoots() bool { return s.UID == os.Geteuid() || s.UID == 0 }

// UserName returns a user's name, or "uid N" for one who has none.
func UserName(uid int) string {
	found, err := user.LookupId(strconv.Itoa(uid))
	if err != nil {
		found = &user.User{}
	}
	return cmp.Or(found.Username, "uid "+strconv.Itoa(uid))
}

// Process returns the process of this machine that an execution's owner names, as
// the SDKs do with "pid 42 on HOST".
func Process(owner string) (pid int, ok bool) {
	var named string
	if _, err := fmt.Sscanf(owner, "pid %d on %s", &pid, &named); err != nil || pid <= 0 {
		return 0, false
	}
	host, _ := os.Hostname() // Without it, no owner matches.
	return pid, named == host
}

// Dies reports whether a process has died, or does so within a second. Its sockets are
// closed a moment before that shows.
func Dies(pid int) bool {
	for delay := time.Millisecond; IsAlive(pid); delay *= 2 {
		if delay >= time.Second {
			return false
		}
		time.Sleep(delay)
	}
	return true
}
