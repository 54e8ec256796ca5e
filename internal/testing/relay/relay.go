// Package relay gives a test another loopback address for a server, which it can
// cut, stall or slow down.
package relay

import (
	"math"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Relay passes TCP connections on to one server.
type Relay struct {
	listener net.Listener
	// allowance is how many more bytes pass, in both directions together.
	allowance atomic.Int64
	perByte   atomic.Int64 // nanoseconds

	mu    sync.Mutex
	cut   bool
	conns []net.Conn
}

// Start runs a relay to the TCP address target until the test ends.
func Start(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{listener: listener}
	r.Mend()
	var running sync.WaitGroup
	running.Go(func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far := r.admit(near, target); far != nil {
				running.Go(func() { r.pass(near, far) })
				running.Go(func() { r.pass(far, near) })
			}
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		r.Cut()
		running.Wait()
	})
	return r
}

func (r *Relay) admit(near net.Conn, target string) (far net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.cut {
		if far, err := net.Dial("tcp", target); err == nil {
			r.conns = append(r.conns, near, far)
			return far
		}
	}
	_ = near.Close()
	return nil
}

func (r *Relay) pass(from, to net.Conn) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if r.allowance.Add(-int64(n)) < 0 {
			return // and leave both open
		} else if err == nil {
			time.Sleep(time.Duration(int64(n) * r.perByte.Load()))
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			_, _ = from.Close(), to.Close()
			return
		}
	}
}

// Addr returns the address to dial.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Cut closes every connection, and each new one until Mend is called.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.cut, r.conns = true, nil
}

// StallAfter lets so many more bytes pass. The relay is then like a frozen process:
// it accepts connections, and neither reads nor closes them.
func (r *Relay) StallAfter(bytes int) { r.allowance.Store(int64(bytes)) }

// Stalled reports whether the relay has held back any bytes.
func (r *Relay) Stalled() bool { return r.allowance.Load() < 0 }

// Slow holds each direction of each connection to a rate.
func (r *Relay) Slow(bytesPerSecond int) { r.perByte.Store(int64(time.Second) / int64(bytesPerSecond)) }

// Mend lets new connections through again.
func (r *Relay) Mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = false
	r.allowance.Store(math.MaxInt64)
}
