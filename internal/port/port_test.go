package port_test

import (
	"errors"
	"net"
	"syscall"
	"testing"

	"github.com/stepkeep/stepkeep/internal/port"
)

func listenOnce(t *testing.T, addr string) string {
	t.Helper()
	l, err := net.Listen("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	return l.Addr().String()
}

func TestAHeldPortRefusesCallsAndGoesOnlyToAServerThatNamesIt(t *testing.T) {
	held := map[string]bool{}
	for range 50 {
		addr, release, err := port.Hold()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(release)
		held[listenOnce(t, addr)] = true
		listenOnce(t, addr)
		if _, err := net.Dial("tcp", addr); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("a call to %s: %v", addr, err)
		}
	}
	// Of ports that were merely closed, Linux would hand out some dozens again.
	for range 5000 {
		if addr := listenOnce(t, "127.0.0.1:0"); held[addr] {
			t.Fatalf("%s was handed out", addr)
		}
	}
}
