package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// waitsIn waits until these are the agent's waiting steps, in any order.
func (w world) waitsIn(agent *process, steps ...string) {
	w.sidecar.t.Helper()
	agent.await("the workflow", func() bool { return strings.Contains(w.sidecar.stepkeep("list"), workflowID) })
	slices.Sort(steps)
	agent.await(fmt.Sprint("the waits ", steps), func() bool {
		return slices.Equal(slices.Sorted(slices.Values(w.sidecar.stepsIn("waiting"))), steps)
	})
}

var twiceReceivingAgent = defineAgent("twice receiving", func(ctx context.Context, _ []string) (any, error) {
	first, err := client.Receive[string](ctx, "reply", 50*time.Millisecond)
	if errors.Is(err, client.ErrTimeout) {
		first = "timeout"
	} else if err != nil {
		return nil, err
	}
	second, err := client.Receive[string](ctx, "reply", 0)
	return []string{first, second}, err
})

func TestReplayGivesTheTimeoutAndThenThePayload(t *testing.T) {
	w := newWorld(t)
	agent := w.start(twiceReceivingAgent)
	w.waitsIn(agent, "reply#2")
	agent.signal(syscall.SIGSTOP) // so that it never sees the reply
	w.sidecar.stepkeep("signal", workflowID, "reply", `"payload"`)
	agent.kill()

	wantEqual(t, "the result", w.start(twiceReceivingAgent).exits(0), `["timeout","payload"]`)
	wantEqual(t, "queued signals", w.sidecar.workflow().GetQueuedSignals(), 0)
}

func TestSignalSentWithNoAgentRunningSurvivesARestart(t *testing.T) {
	w := newWorld(t)
	w.sidecar.stepkeep("start", "listen", workflowID)
	w.sidecar.stepkeep("signal", workflowID, "reply", `"early"`)
	w.sidecar.kill()
	w.sidecar.serve()
	w.start(listeningWorker)

	wantEqual(t, "the result", w.sidecar.settles(workflowID, completed).GetResult().GetJson(), `"early"`)
	w.sidecar.cli("signal", workflowID, "reply", `"late"`).fails(1, "completed")
}

const waitLength = 10 * time.Second

var timedWaits = []string{"sleep", "signal", "approval"}

// waitingAgent has its three waits at once, and an effect after each.
var waitingAgent = defineAgent("waiting", func(ctx context.Context, _ []string) (any, error) {
	return client.Map(ctx, "waits", timedWaits, len(timedWaits), func(ctx context.Context, kind string) (string, error) {
		var err, want error
		switch kind {
		case "sleep":
			err = client.Sleep(ctx, kind, waitLength)
		case "signal":
			_, err = client.Receive[string](ctx, kind, waitLength)
			want = client.ErrTimeout
		default:
			_, err = client.RequestApproval(ctx, kind, "go on", client.ExpiresIn(waitLength))
			want = client.ErrExpired
		}
		if !errors.Is(err, want) {
			return "", errors.Join(fmt.Errorf("the %s did not run out of time", kind), err)
		}
		return client.Run(ctx, "after", act)
	})
})

// That a wait does not start over is shown by its one event with its one due time. That it then
// ends on time is tested on a fake clock, in package client.
func TestWaitsKeepTheirDeadlinesAcrossARestartOfEverything(t *testing.T) {
	for name, backAt := range map[string]time.Duration{"back at once": 0, "down past the deadline": waitLength} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			steps := []string{"waits/0/sleep", "waits/1/signal", "waits/2/approval"}
			agent := w.start(waitingAgent)
			w.waitsIn(agent, steps...)
			began := w.sidecar.workflow().GetUpdateTime().AsTime()
			w.sidecar.kill()
			agent.kill()
			time.Sleep(time.Until(began.Add(backAt)))
			w.sidecar.serve()
			w.start(waitingAgent).exits(0)

			wantEqual(t, "effects after the waits", len(w.destination.all()), len(steps))
			history := w.sidecar.history()
			for _, step := range steps {
				var begins, ends []time.Time
				for _, event := range history {
					if waiting := event.GetChange().GetStepWaiting(); waiting.GetClaim().GetStepId() == step {
						begins = append(begins, event.GetTime().AsTime())
						wantEqual(t, "the length of "+step, waiting.GetDueTime().AsTime().Sub(begins[0]), waitLength)
					} else if event.GetChange().GetStepFinished().GetClaim().GetStepId() == step {
						ends = append(ends, event.GetTime().AsTime())
					}
				}
				if len(begins) != 1 || len(ends) != 1 {
					t.Fatalf("%s began at %v and ended at %v, want once each", step, begins, ends)
				}
				if ends[0].Before(begins[0].Add(waitLength)) {
					t.Errorf("%s ended early, after %v", step, ends[0].Sub(begins[0]))
				}
			}
		})
	}
}
