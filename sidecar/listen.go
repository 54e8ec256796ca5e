package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stepkeep/stepkeep/internal/address"
)

// listenAddress refuses an address that another machine could reach, unless that is allowed.
func listenAddress(listen string, beyondLoopback bool) (network, addr string, err error) {
	network, addr, err = address.Parse(listen)
	if err != nil {
		return "", "", err
	}
	if network == "unix" {
		addr, err = filepath.Abs(addr)
		return network, addr, err
	}
	host, port, _ := net.SplitHostPort(addr)
	if host == "localhost" {
		return network, net.JoinHostPort("127.0.0.1", port), nil
	}
	if !net.ParseIP(host).IsLoopback() && !beyondLoopback {
		return "", "", fmt.Errorf("cannot listen on %s: other machines could reach it, so it needs TLS and tokens; "+
			"give --tls-cert, --tls-key and --tokens, or say --insecure, "+
			"or use a loopback address such as %s, or unix:///path", listen, address.Default)
	}
	return network, addr, nil
}

// listen opens a listener, and returns it with the address that a client should dial.
func listen(network, addr string, forAnyUser bool) (l net.Listener, dialable string, err error) {
	if network == "unix" {
		l, err = listenUnix(addr, forAnyUser)
	} else {
		l, err = net.Listen(network, addr)
	}
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, "", fmt.Errorf("cannot listen on %s: the address is in use, perhaps by another sidecar; "+
			"stop it or choose another address", addr)
	case err != nil:
		return nil, "", fmt.Errorf("cannot listen on %s: %w", addr, err)
	case network == "unix":
		return l, "unix://" + addr, nil
	}
	return l, l.Addr().String(), nil
}

// maxSocketPath is the longest path of a socket that every system takes.
const maxSocketPath = 103

// listenUnix makes a socket that only its owner can use, unless forAnyUser is set.
func listenUnix(path string, forAnyUser bool) (net.Listener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path is %d bytes, over the limit of %d for a socket", len(path), maxSocketPath)
	}
	if err := removeStaleSocket(path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: restrictSocket}
	l, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	mode := fs.FileMode(0o600)
	if forAnyUser {
		mode = 0o666
	}
	if err := os.Chmod(path, mode); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// removeStaleSocket removes a socket that a killed sidecar has left behind. It refuses any other file at the path.
func removeStaleSocket(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // The path is free, or else listening on it fails with the same cause.
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("a file that is not a socket has that name")
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		return errors.Join(syscall.EADDRINUSE, conn.Close())
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	return err
}
