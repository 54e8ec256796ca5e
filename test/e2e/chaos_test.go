package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	lanes      = 4
	payTimeout = 400 * time.Millisecond
)

// payingAgent pays in parallel lanes until the destination wants no more, and
// returns every receipt.
var payingAgent = defineAgent("paying", func(ctx context.Context, _ []string) (any, error) {
	byLane, err := client.Map(ctx, "lane", make([]int, lanes), lanes, func(ctx context.Context, _ int) (receipts []string, err error) {
		for final := false; !final; {
			e, err := client.Run(ctx, "pay", pay, client.Input(len(receipts)), client.Reconcile(findPayment), client.Timeout(payTimeout),
				client.Retry(client.RetryPolicy{MaxAttempts: 100, InitialDelay: time.Millisecond, MaxDelay: time.Second}))
			if err != nil {
				return nil, err
			}
			receipts, final = append(receipts, e.receipt()), e.Final
		}
		return receipts, nil
	})
	return slices.Concat(byLane...), err
}, client.MaxCrashes(math.MaxInt32))

func pay(ctx context.Context) (*effect, error) {
	e, err := callDestination(ctx, "/act")
	if e == nil && err == nil {
		return nil, client.NotDone(errors.New("the request came too late"))
	}
	return e, err
}

// findPayment outlasts the timeout, so that a slow machine does not park the workflow.
func findPayment(ctx context.Context) (*effect, bool, error) {
	e, err := callDestination(context.WithoutCancel(ctx), "/find")
	return e, e != nil, err
}

func setting(t *testing.T, variable string, fallback uint64) uint64 {
	t.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s is %q, not a whole number", variable, text)
	}
	return n
}

func upTo(r *rand.Rand, d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }

// The seed fixes the victims and the delays. Where each kill lands is up to the scheduler.
func TestRandomKillsLeaveEveryEffectDoneOnce(t *testing.T) {
	kills, seed := setting(t, "STEPKEEP_KILLS", 20), setting(t, "STEPKEEP_SEED", 1)
	w := newWorld(t)
	random, network := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1))
	// A slow request can land after its sender's successor has started, or miss its deadline.
	w.destination.locked(func() {
		w.destination.transit = func() time.Duration {
			if network.IntN(16) == 0 {
				return upTo(network, payTimeout*3/2)
			}
			return upTo(network, 2*time.Millisecond)
		}
	})

	agent := w.start(payingAgent)
	victims := map[string]int{}
	for range kills {
		// Most kills land among steps, and the rest in the recovery from the kill before.
		if before := len(w.destination.all()); random.IntN(4) > 0 {
			agent.await("another payment", func() bool { return len(w.destination.all()) > before })
		}
		time.Sleep(upTo(random, 50*time.Millisecond))
		victim := []string{"agent", "agent", "sidecar", "sidecar", "both"}[random.IntN(5)]
		victims[victim]++
		switch victim {
		case "sidecar":
			w.sidecar.kill()
			w.sidecar.serve()
			continue
		case "agent":
			agent.kill()
		default:
			w.crash(agent)
		}
		agent = w.start(payingAgent)
	}
	w.destination.locked(func() { w.destination.final = true })

	var recorded, done []string
	check(t, json.Unmarshal([]byte(agent.exits(0)), &recorded))
	for _, e := range w.destination.all() {
		done = append(done, e.receipt())
	}
	slices.Sort(recorded)
	slices.Sort(done)
	// The workflow has one receipt for each step, so a repeated effect is one too many.
	wantEqual(t, "effects at the destination, against the workflow's receipts", done, recorded)
	wantText(t, w.sidecar.stepkeep("verify"), "checked 1 workflow: no damage")

	var happened, notDone int
	for _, event := range w.sidecar.history() {
		if change := event.GetChange(); change.GetStepFinished().GetReconciled() {
			happened++
		} else if change.GetStepResolved().GetResolution() == pb.Resolution_RESOLUTION_NOT_DONE {
			notDone++
		}
	}
	t.Logf("seed %d, kills %v: %d effects; of the attempts cut off, %d had happened and %d had not",
		seed, victims, len(done), happened, notDone)
	if happened+notDone == 0 {
		t.Error("no kill cut an attempt off, so nothing was tested")
	}
}
