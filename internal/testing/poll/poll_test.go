package poll_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func TestUntilReturnsOnceTheConditionHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checks := 0
		poll.Until(t, "the third check", func() bool {
			checks++
			return checks == 3
		})
		if checks != 3 {
			t.Errorf("checked %d times, want 3", checks)
		}
	})
}

func TestHoldsGivesUpAfterItsPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		if poll.Holds(func() bool { return false }) {
			t.Error("a false condition held")
		}
		if waited := time.Since(began); waited < poll.Patience {
			t.Errorf("gave up after %v", waited)
		}
	})
}

func TestAStalledCheckIsNotTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := false
		poll.Until(t, "the stall is over", func() bool {
			if stalled {
				return true
			}
			time.Sleep(2 * poll.Patience)
			stalled = true
			return false
		})
	})
}
