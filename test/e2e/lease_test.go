package e2e

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

var silentAgent = defineAgent("silent", func(ctx context.Context, _ []string) (any, error) {
	return client.Run(ctx, "think", act)
}, client.LeaseTTL(3*time.Second))

func TestSilentStepKeepsItsLeaseAndASecondProcessGetsTheResult(t *testing.T) {
	w := newWorld(t)
	w.destination.holdFirstAttempts()
	first := w.startUntil("think", 1, silentAgent)
	second := w.start(silentAgent)
	second.says("waiting for another owner")
	time.Sleep(5 * time.Second) // The silence must outlast the lease on the clocks of other processes.
	close(w.destination.release)

	wantEqual(t, "the first result", first.exits(0), `"think attempt 1"`)
	wantEqual(t, "the second result", second.exits(0), `"think attempt 1"`)
	wantEqual(t, "attempts", w.destination.attempts("think"), []int{1})
	wantEqual(t, "executions", w.sidecar.workflow().GetExecutions(), 1)
}

// frozenAgent stays in its first attempt until the context is done, then reports
// a result all the same, and goes on whatever Run returns.
var frozenAgent = defineAgent("frozen", func(ctx context.Context, args []string) (any, error) {
	one, _ := client.Run(ctx, "one", func(ctx context.Context) (string, error) {
		receipt, err := act(context.WithoutCancel(ctx))
		if client.Step(ctx).Attempt > 1 {
			return receipt, err
		}
		<-ctx.Done()
		fmt.Fprintln(os.Stderr, "the context of step one is done")
		return "late", nil
	}, guard(args[0])...)
	_, err := client.Run(context.WithoutCancel(ctx), "two", act)
	return one, err
}, client.LeaseTTL(time.Second))

func TestFrozenOwnerIsFencedWhenItWakes(t *testing.T) {
	for kind, want := range map[string]string{"plain": `"one attempt 2"`, "reconciled": `"one attempt 1"`} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			frozen := w.startUntil("one", 1, frozenAgent, kind)
			frozen.signal(syscall.SIGSTOP)
			wantEqual(t, "the successor's result", w.start(frozenAgent, kind).exits(0), want)
			frozen.signal(syscall.SIGCONT)

			frozen.fails(1, "the context of step one is done", "is ErrLeaseLost")
			wantEqual(t, "the record of step one", w.sidecar.stepkeep("steps", workflowID, "one", "--result"), want)
			wantEqual(t, "attempts of step two", w.destination.attempts("two"), []int{1})
			if kind != "plain" {
				wantEqual(t, "the late result", w.sidecar.stepkeep("steps", workflowID, "one", "--late-result"), `"late"`)
			}
		})
	}
}

func TestWaitingProcessTakesOverFromAKilledOwner(t *testing.T) {
	w := newWorld(t)
	w.destination.holdFirstAttempts()
	owner := w.startUntil("charge", 1, chargingAgent, "reconciled")
	standby := w.start(chargingAgent, "reconciled")
	standby.says("waiting for another owner")
	owner.kill()

	wantEqual(t, "the result", standby.exits(0), `"charge attempt 1"`)
	wantEqual(t, "attempts", w.destination.attempts("charge"), []int{1})
}
