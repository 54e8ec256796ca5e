// Package port keeps a port for a test's server while that server is down.
package port

import "net"

// Hold returns an address on loopback where nothing listens. A server can listen there,
// stop and listen again. Until release is called, the system does not hand the port to
// anyone who asks for a free one, because a connection to it has outlived its listener.
func Hold() (addr string, release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	defer listener.Close()
	addr = listener.Addr().String()
	near, err := net.Dial("tcp", addr)
	if err != nil {
		return "", nil, err
	}
	far, err := listener.Accept()
	if err != nil {
		near.Close()
		return "", nil, err
	}
	release = func() {
		far.Close()
		near.Close()
	}
	return addr, release, nil
}
