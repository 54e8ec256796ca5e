// Package address reads the address of a sidecar, the same way for listening
// and for dialling.
package address

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// Default is where a sidecar listens unless it is told otherwise.
const Default = "127.0.0.1:7420"

// TLS starts the address of a sidecar that serves TLS.
const TLS = "tls://"

// Parse returns the network and address for package net. It takes host:port,
// :port for the loopback address, and unix:///path or unix:path.
func Parse(addr string) (network, address string, err error) {
	addr = strings.TrimSpace(addr)
	path, isUnix := strings.CutPrefix(addr, "unix:")
	path = strings.TrimPrefix(path, "//")
	if isUnix && path != "" {
		return "unix", path, nil
	}
	host, port, err := net.SplitHostPort(addr)
	_, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || strings.ContainsAny(host, "/, \t") {
		return "", "", malformed(addr)
	}
	return "tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), nil
}

func malformed(addr string) error {
	return fmt.Errorf("%q is not an address; use host:port, as in %s, or unix:///path", addr, Default)
}
