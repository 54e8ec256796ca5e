package pgstore

import (
	"errors"
	"fmt"
	"net"
	"os/user"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// setUserTimeout ends a connection whose data has gone unacknowledged for so many milliseconds.
func setUserTimeout(conn *net.TCPConn, milliseconds int) error {
	return onSocket(conn, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, milliseconds)
	})
}

// requirePeer fails unless the server runs as the user with this name.
func requirePeer(conn *net.UnixConn, name string) error {
	wanted, err := user.Lookup(name)
	if err != nil {
		return fmt.Errorf("requirepeer: %w", err)
	}
	return onSocket(conn, func(fd int) error {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err != nil {
			return err
		}
		if strconv.FormatUint(uint64(peer.Uid), 10) != wanted.Uid {
			return fmt.Errorf("requirepeer names %q, but the server runs as user %d", name, peer.Uid)
		}
		return nil
	})
}

func onSocket(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) { failure = use(int(fd)) })
	return errors.Join(err, failure)
}
