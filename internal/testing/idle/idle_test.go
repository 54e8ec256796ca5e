package idle_test

import (
	"crypto/sha256"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/idle"
)

func TestWaitOutlastsAGoroutineAtWork(t *testing.T) {
	var finished atomic.Bool
	go func() {
		var sum [sha256.Size]byte
		for range 200_000 {
			sum = sha256.Sum256(sum[:])
		}
		finished.Store(true)
		<-t.Context().Done()
	}()
	idle.Wait(t, func(string) bool { return false })
	if !finished.Load() {
		t.Error("Wait returned while a goroutine was at work")
	}
}

func awaitReply(reply <-chan struct{}) { <-reply }

func TestWaitOutlastsAGoroutineThatExpectsAReply(t *testing.T) {
	reply := make(chan struct{})
	go awaitReply(reply)
	sightings := 0
	idle.Wait(t, func(stack string) bool {
		if !strings.Contains(stack, "awaitReply") {
			return false
		}
		sightings++
		if sightings == 3 {
			close(reply)
		}
		return true
	})
	if sightings < 3 {
		t.Error("Wait returned before the reply")
	}
}
