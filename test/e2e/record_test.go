package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

// measuringAgent stops at the step "gate" before it acts on what "measure" returned.
var measuringAgent = defineAgent("measuring", func(ctx context.Context, args []string) (any, error) {
	v, failure := client.Run(ctx, "measure", func(ctx context.Context) (any, error) {
		_, err := act(ctx)
		return map[string]any{"NaN": math.NaN(), "channel": make(chan int), "text": "tall"}[args[0]], err
	})
	if _, err := client.Run(ctx, "gate", act); err != nil {
		return nil, err
	}
	return v, failure
})

func holdTheGate(e effect) bool { return e.ID == "gate" }

func TestResultThatCannotBeEncodedIsAnErrorThatSurvivesARestart(t *testing.T) {
	for value, cause := range map[string]string{"NaN": "NaN", "channel": "chan int"} {
		t.Run(value, func(t *testing.T) {
			w := newWorld(t)
			w.destination.hold(holdTheGate)
			w.crash(w.startUntil("gate", 1, measuringAgent, value))
			close(w.destination.release)

			w.start(measuringAgent, value).fails(1, `step "measure" failed`, cause)
			wantEqual(t, "attempts", w.destination.attempts("measure"), []int{1})
		})
	}
}

var retypedAgent = defineAgent("retyped", func(ctx context.Context, _ []string) (any, error) {
	return client.Run(ctx, "measure", func(ctx context.Context) (int, error) {
		_, err := act(ctx)
		return 1, err
	})
})

func TestReplayIntoAnotherTypeParksUntilTheOldCodeIsBack(t *testing.T) {
	w := newWorld(t)
	w.destination.hold(holdTheGate)
	w.crash(w.startUntil("gate", 1, measuringAgent, "text"))
	close(w.destination.release)

	w.start(retypedAgent).fails(1, "is ErrMismatch", `step "measure"`)
	wantEqual(t, "the old code's result", w.start(measuringAgent, "text").exits(0), `"tall"`)
	wantEqual(t, "attempts", w.destination.attempts("measure"), []int{1})
}

const askedDelay = 5 * time.Second

// throttledAgent has two parallel steps that always fail, at first with a delay.
var throttledAgent = defineAgent("throttled", func(ctx context.Context, _ []string) (any, error) {
	var g errgroup.Group
	for step, attempts := range map[string]int{"twice": 2, "thrice": 3} {
		g.Go(func() error {
			return client.Do(ctx, step, func(ctx context.Context) error {
				_, err := act(ctx)
				err = errors.Join(errors.New("slow down"), err)
				if client.Step(ctx).Attempt == 1 {
					return client.RetryAfter(err, askedDelay)
				}
				return err
			}, client.Retry(client.RetryPolicy{MaxAttempts: attempts, InitialDelay: time.Millisecond}))
		})
	}
	return nil, g.Wait()
})

func TestRetryDelayAndCountSurviveARestart(t *testing.T) {
	w := newWorld(t)
	agent := w.startUntil("twice", 1, throttledAgent)
	agent.await("both failures", func() bool { return len(w.sidecar.stepsIn("retrying")) == 2 })
	w.crash(agent)

	w.start(throttledAgent).fails(1, "slow down")
	for step, want := range map[string][]int{"twice": {1, 2}, "thrice": {1, 2, 3}} {
		wantEqual(t, "attempts of step "+step, w.destination.attempts(step), want)
		if e := w.destination.effects(step); len(e) > 1 && e[1].Time.Sub(e[0].Time) < askedDelay {
			t.Errorf("step %s ran again after %v, want at least %v", step, e[1].Time.Sub(e[0].Time), askedDelay)
		}
	}
}

// secretiveAgent takes the Input of a step, and then its result.
var secretiveAgent = defineAgent("secretive", func(ctx context.Context, args []string) (any, error) {
	for _, kind := range []string{"plain", "guarded"} {
		body := func(context.Context) (string, error) { return args[1], nil }
		if _, err := client.Run(ctx, kind, body, append(guard(kind), client.Input(map[string]string{"token": args[0]}))...); err != nil {
			return nil, err
		}
	}
	return client.Run(ctx, "gate", act)
})

func TestInputOfAStepIsInNoStoreFileOrLog(t *testing.T) {
	w := newWorld(t)
	input, otherInput, result := rand.Text(), rand.Text(), rand.Text()
	w.destination.hold(holdTheGate)
	first := w.startUntil("gate", 1, secretiveAgent, input, result)
	first.kill()
	second := w.start(secretiveAgent, otherInput, result)
	second.fails(1, "is ErrMismatch")

	places := map[string]string{"the agents' output": first.output() + second.output()}
	for _, args := range [][]string{{"history", workflowID}, {"status", workflowID}, {"steps", workflowID, "plain"},
		{"steps", workflowID, "guarded"}} {
		places["stepkeep "+strings.Join(args, " ")] = w.sidecar.stepkeep(append(args, "--json")...)
	}
	// A kill leaves the write-ahead log as it is, where a flush would compress it.
	w.sidecar.kill()
	places["the sidecar's log"] = w.sidecar.output()
	resultIsOnDisk := false
	check(t, filepath.WalkDir(w.sidecar.data, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places[path] = readFile(t, path)
			resultIsOnDisk = resultIsOnDisk || strings.Contains(places[path], result)
		}
		return err
	}))

	if !resultIsOnDisk {
		t.Fatal("the search does not find a step's result, so it would not find its input either")
	}
	for place, content := range places {
		if strings.Contains(content, input) || strings.Contains(content, otherInput) {
			t.Errorf("an input is in %s", place)
		}
	}
}
