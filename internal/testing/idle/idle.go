// Package idle lets a test wait until its process has nothing left to do. It stands in for
// synctest.Wait where a test uses sockets, and so cannot run in a bubble.
//
// A test that something does not happen needs it. Waiting for a while proves nothing, because
// on a stalled machine the while passes before the code under test has run.
package idle

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// Wait returns once every other goroutine of the process is blocked at the same moment.
// The test must not be parallel.
//
// A goroutine that reads from a socket is blocked, even if bytes are on their way to it. The
// caller rules that out with a round trip on the socket, or with expectsReply, which is given
// the stack of each blocked goroutine and returns true for one that counts as busy.
func Wait(t testing.TB, expectsReply func(stack string) bool) {
	t.Helper()
	var busy string
	allBlocked := poll.Holds(func() bool {
		for _, stack := range otherStacks() {
			if !blocked(stack) || expectsReply(stack) {
				busy = stack
				return false
			}
		}
		return true
	})
	if !allBlocked {
		t.Fatalf("gave up waiting until the process is idle; the last goroutine at work was:\n%s", busy)
	}
}

// otherStacks returns the stack of each goroutine but the caller's. The runtime stops them all to take it.
func otherStacks() []string {
	for size := 1 << 20; ; size *= 2 {
		dump := make([]byte, size)
		if n := runtime.Stack(dump, true); n < size {
			return strings.Split(string(dump[:n]), "\n\n")[1:]
		}
	}
}

// blocked reads the state from a stack's first line, such as "goroutine 7 [chan receive, 2 minutes]:".
func blocked(stack string) bool {
	_, state, _ := strings.Cut(stack, "[")
	for _, waiting := range []string{"chan ", "select", "sync.", "IO wait", "sleep", "coroutine"} {
		if strings.HasPrefix(state, waiting) {
			return true
		}
	}
	// These two system calls last until a child process ends or a signal arrives.
	return strings.Contains(stack, "os.(*Process).Wait") || strings.Contains(stack, "signal.signal_recv")
}
