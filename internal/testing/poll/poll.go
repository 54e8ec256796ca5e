// Package poll lets a test wait for a condition that nothing signals, such as a row in a
// database or a line in the output of another process. A test that can wait on a channel,
// or run under testing/synctest, does that instead.
package poll

import (
	"testing"
	"time"
)

// Patience is how long a test waits for something that must happen. It is far longer than
// any such thing takes, so that a slow machine fails no test.
const Patience = time.Minute

// The pause between two checks starts short and grows, because a check may cost a query or a process.
const (
	firstPause   = time.Millisecond
	longestPause = 25 * time.Millisecond
)

// Until calls holds until it returns true, and fails the test if that takes longer than
// [Patience]. The failure reads "gave up waiting until", followed by what. Like t.Fatal,
// Until must be called from the goroutine that runs the test.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !Holds(holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// Holds is [Until] for a caller that reports the failure itself, for instance with what it
// saw last. It returns false if the condition did not hold within [Patience].
func Holds(condition func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := firstPause; ; pause = min(pause+pause/4, longestPause) {
		// The clock is read first, so that a test that was stalled past its deadline checks once more.
		late := time.Now().After(deadline)
		if condition() {
			return true
		}
		if late {
			return false
		}
		time.Sleep(pause)
	}
}
