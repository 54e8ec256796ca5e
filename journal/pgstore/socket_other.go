//go:build !linux

package pgstore

import (
	"errors"
	"net"
)

// setUserTimeout does nothing, as in libpq on a system that lacks the option.
func setUserTimeout(*net.TCPConn, int) error { return nil }

func requirePeer(*net.UnixConn, string) error {
	return errors.New("stepkeep supports requirepeer only on Linux; remove it")
}
