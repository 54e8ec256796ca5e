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

// A Schedule says how often a condition is checked, and for how long.
type Schedule struct {
	Patience time.Duration
	// LongestPause bounds the pause between two checks, which starts at a millisecond and grows.
	LongestPause time.Duration
}

// longestRest bounds the extra pause after a slow check. A check may cost a query or a process,
// and resting for as long as it took leaves the CPU to whatever the test is waiting for.
const longestRest = 100 * time.Millisecond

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
	return Schedule{Patience: Patience, LongestPause: 25 * time.Millisecond}.Holds(condition)
}

// Holds is like the function [Holds], on this schedule.
func (s Schedule) Holds(condition func() bool) bool {
	deadline := time.Now().Add(s.Patience)
	for pause := time.Millisecond; ; pause = min(pause+pause/4, s.LongestPause) {
		// The clock is read first, so that a test that was stalled past its deadline checks once more.
		began := time.Now()
		if condition() {
			return true
		}
		if began.After(deadline) {
			return false
		}
		time.Sleep(max(pause, min(time.Since(began), longestRest)))
	}
}
