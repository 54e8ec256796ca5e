// Package slowsync adds a delay to each fsync and fdatasync of a command and its descendants.
//
// A seccomp filter stops those calls in the kernel, and this process lets each go on after
// the delay. So the delay is the same for a program in any language, however it is linked.
// Calls that overlap wait side by side, as they do on a network volume. Reads and writes are
// not slowed, nor are the other ways to sync: O_SYNC, O_DSYNC, msync and io_uring.
package slowsync

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Delay is what each call takes on top of the disk's own time.
const Delay = time.Millisecond

// Go never discards the main thread, so that thread must not be the one that gets the filter.
// Locking it during initialization reserves it for the main goroutine.
func init() { runtime.LockOSThread() }

// A Command is one whose syncs are being delayed.
type Command struct {
	cmd     *exec.Cmd
	done    chan struct{} // closed once the fields below are final
	delayed int
	err     error
}

// Start starts cmd. Its syncs fail if this process ends before it does.
// The error wraps [errors.ErrUnsupported] if the kernel cannot stop them.
func Start(cmd *exec.Cmd) (*Command, error) {
	var l listener
	started := make(chan error)
	go func() {
		// A filter belongs to one thread, and to the processes that it starts. It cannot be
		// removed, so the thread stays locked and Go discards it when this goroutine ends.
		runtime.LockOSThread()
		var err error
		l, err = startFiltered(cmd)
		started <- err
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	c := &Command{cmd: cmd, done: make(chan struct{})}
	go func() {
		defer close(c.done)
		defer l.close()
		c.err = c.delayCalls(l)
	}()
	return c, nil
}

func startFiltered(cmd *exec.Cmd) (listener, error) {
	l, err := filterThread()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		l.close()
		return 0, err
	}
	return l, nil
}

// Wait waits for the command and its descendants to end. It returns how many calls were delayed, and the command's error.
func (c *Command) Wait() (delayed int, err error) {
	err = c.cmd.Wait()
	<-c.done
	return c.delayed, errors.Join(err, c.err)
}

// A heldCall is a sync that waits in the kernel.
type heldCall struct {
	id  uint64
	due time.Time
}

// delayCalls returns once no process has the filter any more.
func (c *Command) delayCalls(l listener) error {
	// By default the kernel may let a thread's timers run 50 µs late.
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("setting the timer slack: %w", err)
	}
	// Every call has the same delay, so the first is always the next that is due.
	var held []heldCall
	for {
		for len(held) > 0 && time.Until(held[0].due) <= 0 {
			if err := l.release(held[0].id); err != nil {
				return err
			}
			held = held[1:]
			c.delayed++
		}
		var deadline time.Time
		if len(held) > 0 {
			deadline = held[0].due
		}
		id, err := l.next(deadline)
		switch {
		case err == nil:
			held = append(held, heldCall{id: id, due: time.Now().Add(Delay)})
		case errors.Is(err, errNoProcess):
			return nil
		case !errors.Is(err, errNoCall):
			return err
		}
	}
}
