package pgtest

import (
	"net"
	"strings"
	"sync"
	"testing"
)

// A Fault is how a [Link] treats its connections.
type Fault int

// The faults.
const (
	// None passes everything on.
	None Fault = iota
	// Cut closes every connection, new ones too.
	Cut
	// Stalled holds every byte back, and passes it on when the fault is lifted.
	Stalled
)

// A Link is the network between a sidecar and a server.
type Link struct {
	server   string
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	fault   Fault
	conns   map[net.Conn]bool
	trap    *trap
}

type trap struct {
	text    string
	deliver bool
	sprung  chan struct{}
}

// Link returns a way to the server that a test can break.
func (s *Server) Link(t testing.TB) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &Link{server: s.Addr, listener: listener, conns: map[net.Conn]bool{}}
	l.changed.L = &l.mu
	l.running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.serve(near) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		l.Set(Cut)
		l.running.Wait()
	})
	return l
}

// Through returns one of the server's URLs as it is over the link.
func (l *Link) Through(url string) string {
	return strings.Replace(url, l.server, l.listener.Addr().String(), 1)
}

// Set begins a fault, or with None ends it.
func (l *Link) Set(fault Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
	if fault == Cut {
		for conn := range l.conns {
			_ = conn.Close()
		}
	}
	l.changed.Broadcast()
}

// BreakAt breaks the connection that next sends the server this text: after the server
// has answered if deliver is set, and otherwise before it has got the text. The sender
// hears nothing either way. The channel is closed once that has happened.
func (l *Link) BreakAt(text string, deliver bool) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trap = &trap{text, deliver, make(chan struct{})}
	return l.trap.sprung
}

func (l *Link) serve(near net.Conn) {
	defer near.Close()
	far, err := net.Dial("tcp", l.server)
	if err != nil {
		return
	}
	defer far.Close()
	l.mu.Lock()
	l.conns[near], l.conns[far] = true, true
	l.mu.Unlock()

	var caught *trap // guarded by l.mu
	var both sync.WaitGroup
	relay := func(from, to net.Conn) {
		defer near.Close()
		defer far.Close()
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			l.mu.Lock()
			for l.fault == Stalled {
				l.changed.Wait()
			}
			if from == near && l.trap != nil && strings.Contains(string(buffer[:n]), l.trap.text) {
				caught, l.trap = l.trap, nil
			}
			broken := l.fault == Cut || caught != nil && (from == far || !caught.deliver)
			l.mu.Unlock()
			if err != nil || broken {
				return
			} else if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
	both.Go(func() { relay(near, far) })
	both.Go(func() { relay(far, near) })
	both.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.conns, near)
	delete(l.conns, far)
	if caught != nil {
		close(caught.sprung)
	}
}
