package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// chargingAgent has a lease that outlasts any test, so a successor gets the
// workflow only because the sidecar sees that its owner has died.
var chargingAgent = defineAgent("charging", func(ctx context.Context, args []string) (any, error) {
	return client.Run(ctx, "charge", act, guard(args[0])...)
}, client.LeaseTTL(time.Hour))

func TestSidecarRestartDuringTheBodyDoesNotRerunIt(t *testing.T) {
	for _, kind := range []string{"plain", "guarded"} {
		for signal, status := range map[syscall.Signal]int{syscall.SIGKILL: -1, syscall.SIGTERM: 0} {
			t.Run(kind+" "+signal.String(), func(t *testing.T) {
				w := newWorld(t)
				w.destination.holdFirstAttempts()
				agent := w.startUntil("charge", 1, chargingAgent, kind)
				w.sidecar.signal(signal)
				w.sidecar.exits(status)
				close(w.destination.release)
				agent.says("waiting for the Stepkeep sidecar")
				w.sidecar.serve()

				wantEqual(t, "the result", agent.exits(0), `"charge attempt 1"`)
				wantEqual(t, "attempts", w.destination.attempts("charge"), []int{1})
				wantEqual(t, "crashes", w.sidecar.workflow().GetCrashes(), 0)
			})
		}
	}
}

func TestPlainStepKilledBeforeItsRecordRunsAgainWithTheSameKey(t *testing.T) {
	w := newWorld(t)
	w.destination.holdFirstAttempts()
	w.startUntil("charge", 1, chargingAgent, "plain").kill()

	wantEqual(t, "the result", w.start(chargingAgent, "plain").exits(0), `"charge attempt 2"`)
	wantEqual(t, "attempts", w.destination.attempts("charge"), []int{1, 2})
	if e := w.destination.effects("charge"); e[0].IdempotencyKey == "" || e[0].IdempotencyKey != e[1].IdempotencyKey {
		t.Errorf("the idempotency keys are %q and %q", e[0].IdempotencyKey, e[1].IdempotencyKey)
	}
}

func TestGuardedStepKilledBeforeItsRecordIsUncertainUntilResolved(t *testing.T) {
	for _, c := range []struct {
		decision []string
		status   int
		output   string
		attempts []int
	}{
		{[]string{"--done", `"found by hand"`}, 0, `"found by hand"`, []int{1}},
		{[]string{"--retry"}, 0, `"charge attempt 2"`, []int{1, 2}},
		{[]string{"--fail", "refunded"}, 1, `step "charge" failed: refunded`, []int{1}},
	} {
		t.Run(c.decision[0], func(t *testing.T) {
			w := newWorld(t)
			w.destination.holdFirstAttempts()
			w.startUntil("charge", 1, chargingAgent, "guarded").kill()
			for range 2 {
				w.start(chargingAgent, "guarded").fails(1, "is ErrUncertain", "stepkeep resolve job charge")
			}
			wantEqual(t, "attempts while uncertain", w.destination.attempts("charge"), []int{1})
			wantEqual(t, "uncertain steps", w.sidecar.stepsIn("uncertain"), []string{"charge"})
			wantText(t, w.sidecar.stepkeep("list", "--state", "parked"), workflowID)
			wantText(t, w.sidecar.stepkeep("steps", workflowID, "charge"), w.destination.effects("charge")[0].IdempotencyKey)

			w.sidecar.stepkeep(append([]string{"resolve", workflowID, "charge"}, c.decision...)...)
			resumed := w.start(chargingAgent, "guarded")
			resumed.exits(c.status)
			wantText(t, resumed.output(), c.output)
			wantEqual(t, "attempts", w.destination.attempts("charge"), c.attempts)
		})
	}
}

func TestGuardedStepIsUncertainWhenTheSidecarIsKilledToo(t *testing.T) {
	w := newWorld(t)
	w.destination.holdFirstAttempts()
	w.crash(w.startUntil("charge", 1, chargingAgent, "guarded"))

	w.start(chargingAgent, "guarded").fails(1, "is ErrUncertain")
	wantEqual(t, "attempts", w.destination.attempts("charge"), []int{1})
}

const fanOut = 50

// fanOutAgent runs its steps all at once, or one by one from the last.
var fanOutAgent = defineAgent("fan-out", func(ctx context.Context, args []string) (any, error) {
	receipts := make([]string, fanOut)
	delays := rand.New(rand.NewPCG(1, 1))
	var g errgroup.Group
	reverse := slices.Contains(args, "reverse")
	if reverse {
		g.SetLimit(1)
	}
	for i := range fanOut {
		delay := time.Duration(delays.IntN(20)) * time.Millisecond
		if reverse {
			i, delay = fanOut-1-i, 0
		}
		g.Go(func() (err error) {
			time.Sleep(delay)
			receipts[i], err = client.Run(ctx, strconv.Itoa(i), act)
			return err
		})
	}
	err := g.Wait()
	return strings.Join(receipts, ","), err
})

func TestParallelStepsKilledHalfwayResumeInReverseOrder(t *testing.T) {
	w := newWorld(t)
	arrived := 0
	w.destination.hold(func(e effect) bool {
		arrived++
		return arrived > fanOut/2 && e.Attempt == 1
	})
	agent := w.start(fanOutAgent)
	var finished []string
	agent.await("every effect", func() bool { return len(w.destination.all()) == fanOut })
	agent.await("half of the records", func() bool {
		finished = w.sidecar.stepsIn("succeeded")
		return len(finished) == fanOut/2
	})
	agent.kill()

	got := w.start(fanOutAgent, "reverse").exits(0)
	var want []string
	for i := range fanOut {
		step, attempts := strconv.Itoa(i), []int{1, 2}
		if slices.Contains(finished, step) {
			attempts = []int{1}
		}
		wantEqual(t, "attempts of step "+step, w.destination.attempts(step), attempts)
		want = append(want, fmt.Sprintf("%s attempt %d", step, len(attempts)))
	}
	wantEqual(t, "the results", strings.Split(strings.Trim(got, `"`), ","), want)
}

var exitingAgent = defineAgent("exiting", func(ctx context.Context, args []string) (any, error) {
	return client.Run(ctx, "poison", func(ctx context.Context) (string, error) {
		receipt, err := act(ctx)
		if !slices.Contains(args, "fixed") {
			os.Exit(7)
		}
		return receipt, err
	})
})

func TestStepThatExitsParksItsWorkflowAfterThreeExecutions(t *testing.T) {
	w := newWorld(t)
	for range 3 {
		w.start(exitingAgent).exits(7)
	}
	w.start(exitingAgent).fails(1, "is ErrParked", `3 executions died in step "poison"`)
	wantEqual(t, "attempts", w.destination.attempts("poison"), []int{1, 2, 3})
	wantEqual(t, "why it is parked", w.sidecar.workflow().GetPark().GetReason(), pb.ParkReason_PARK_REASON_CRASH_LOOP)
	var crashed []uint32
	for _, event := range w.sidecar.history() {
		if interrupted := event.GetChange().GetStepInterrupted(); interrupted.GetCrash() {
			crashed = append(crashed, interrupted.GetAttempt())
		}
	}
	wantEqual(t, "crashed attempts in the history", crashed, []uint32{1, 2, 3})

	w.sidecar.stepkeep("resume", workflowID)
	wantEqual(t, "the result after resume", w.start(exitingAgent, "fixed").exits(0), `"poison attempt 4"`)
}

const ladder = 20

var climbingAgent = defineAgent("climbing", func(ctx context.Context, _ []string) (any, error) {
	for i := range ladder {
		if _, err := client.Run(ctx, strconv.Itoa(i), act); err != nil {
			return nil, err
		}
	}
	return "top", nil
})

func TestWorkflowThatAdvancesBetweenKillsNeverParks(t *testing.T) {
	w := newWorld(t)
	w.destination.holdFirstAttempts()
	for i := range ladder {
		w.startUntil(strconv.Itoa(i), 1, climbingAgent).kill()
	}

	wantEqual(t, "the result", w.start(climbingAgent).exits(0), `"top"`)
	wantEqual(t, "crashes", w.sidecar.workflow().GetCrashes(), ladder)
	for i := range ladder {
		wantEqual(t, fmt.Sprint("attempts of step ", i), w.destination.attempts(strconv.Itoa(i)), []int{1, 2})
	}
}
