//go:build linux || darwin

package supervisor

import (
	"errors"
	"io"
	"os"
	"syscall"
	"time"
)

// maxPipeSize is the most that a pipe holds, unless root has raised the limit.
const maxPipeSize = 1 << 20

// A relay passes one of the command's outputs to stepkeep. Once it is cut, or stepkeep
// has gone, it discards the rest, so that no writer blocks or dies of SIGPIPE.
type relay struct {
	from, to *os.File
	// closed is closed when no process has the output open.
	closed chan struct{}
}

func startRelay(from, to *os.File) *relay {
	r := &relay{from: from, to: to, closed: make(chan struct{})}
	go r.run()
	return r
}

func (r *relay) run() {
	defer close(r.closed)
	// The wrappers keep the copy to plain reads and writes, which honour the deadline.
	_, err := io.Copy(struct{ io.Writer }{r.to}, struct{ io.Reader }{r.from})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		r.flush()
	}
	_ = r.to.Close()
	for err != nil {
		_ = r.from.SetReadDeadline(time.Time{})
		_, err = io.Copy(io.Discard, r.from)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}

// flush passes on what is in the pipe now, which a slow reader may have left there.
func (r *relay) flush() {
	conn, err := r.from.SyscallConn()
	if err != nil {
		return
	}
	rest := make([]byte, maxPipeSize)
	n := 0
	_ = conn.Control(func(fd uintptr) { n, _ = syscall.Read(int(fd), rest) }) // The pipe does not block.
	_, _ = r.to.Write(rest[:max(n, 0)])
}

// cut stops the relay after the output that the command has written so far.
func (r *relay) cut() { _ = r.from.SetReadDeadline(time.Now()) }

func (r *relay) isOpen() bool {
	select {
	case <-r.closed:
		return false
	default:
		return true
	}
}
