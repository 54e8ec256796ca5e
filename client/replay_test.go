package client_test

import (
	"context"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

// items runs n steps with a result of the given size, some at a time.
func items(ctx context.Context, t *testing.T, count *counter, n, size, parallel int) error {
	_, err := client.Map(ctx, "items", make([]int, n), parallel, func(ctx context.Context, _ int) (any, error) {
		got, err := client.Run(ctx, "item", giving(count, make([]byte, size)))
		equal(t, "the size of a result", len(got), size)
		return nil, err
	})
	return err
}

// replayWithin checks that a replay of workflow makes no more than most calls.
func (f *fixture) replayWithin(most int, workflow func(context.Context) error) {
	f.t.Helper()
	f.partly(func(ctx context.Context) { ok(f.t, workflow(ctx)) })
	var calls counter
	must(f.t, execute(f.t.Context(), f.dial(counting(&calls)), workflow, client.LeaseTTL(day)))
	f.t.Log(calls.Load(), "calls")
	if int(calls.Load()) > most {
		f.t.Errorf("the replay made %d calls, want at most %d", calls.Load(), most)
	}
}

func TestAReplayMakesNoCallPerStep(t *testing.T) {
	var count counter
	start(t).replayWithin(10, func(ctx context.Context) error {
		wantSays(t, client.Do(ctx, "failed", count.then(errBoom)), "boom")
		return items(ctx, t, &count, 2000, 100, 64)
	})
	count.want(t, 2001)
}

// This many results of this size are more than the SDK reads ahead, and make 80 pages.
const manyResults, resultSize = 640, 32 << 10

func TestAReplayReadsOnPastOutcomesThatTheCodeNeverAsksFor(t *testing.T) {
	var nested, later counter
	start(t).replayWithin(100, func(ctx context.Context) error {
		ok(t, client.Do(ctx, "parent", func(ctx context.Context) error { return items(ctx, t, &nested, manyResults, resultSize, 8) }))
		return items(ctx, t, &later, 200, 10, 8)
	})
	nested.want(t, manyResults)
	later.want(t, 200)
}

func TestAnOutcomeThatNoPageCarriesDoesNotCostTheReplayWhatItHasReadAhead(t *testing.T) {
	var count counter
	start(t).replayWithin(100, func(ctx context.Context) error {
		_, err := client.Run(ctx, "large", giving(&count, noise(100<<10)))
		ok(t, err)
		return items(ctx, t, &count, manyResults, resultSize, 1)
	})
	count.want(t, manyResults+1)
}

func TestANewStepRunsWhileTheReplayHasNoRoomToReadOn(t *testing.T) {
	f := start(t)
	var old, added counter
	f.partly(func(ctx context.Context) { ok(t, items(ctx, t, &old, manyResults, resultSize, 8)) })
	must(t, f.execute(func(ctx context.Context) error {
		ok(t, client.Do(ctx, "added", added.then(nil)))
		return items(ctx, t, &old, manyResults, resultSize, 8)
	}))
	added.want(t, 1)
	old.want(t, manyResults)
}
