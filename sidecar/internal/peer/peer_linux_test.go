package peer

import (
	"errors"
	"net"
	"os"
	"testing"
)

func connect(t *testing.T) (near, far net.Conn) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	far, dialErr := net.Dial("tcp", l.Addr().String())
	near, err = l.Accept()
	if err := errors.Join(dialErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// The kernel gives root as the user of a socket that its process has closed.
func TestOnlyAnEstablishedSocketHasAUser(t *testing.T) {
	fromTable := func(conn net.Conn) (Socket, error) {
		return readTable(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()))
	}
	for name, of := range map[string]func(net.Conn) (Socket, error){"Of": Of, "the table": fromTable} {
		near, far := connect(t)
		socket, err := of(near)
		if err != nil || socket.UID != os.Geteuid() || !socket.IsHeldBy(os.Getpid()) || socket.IsHeldBy(os.Getppid()) {
			t.Errorf("%s gives %+v, %v for a socket of this process", name, socket, err)
		}
		_ = far.Close()
		if socket, err := of(near); !errors.Is(err, ErrGone) {
			t.Errorf("%s gives %+v, %v for a closed socket", name, socket, err)
		}
	}
}
