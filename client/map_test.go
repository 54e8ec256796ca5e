package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestMapScopesEachItemAndKeepsTheirOrder(t *testing.T) {
	f := start(t)
	var count counter
	f.twice(func(ctx context.Context) {
		for _, scope := range []string{"a%2Fb", "a%2Fb#2"} {
			got, err := client.Map(ctx, "a/b", []string{"x", "y", "x"}, 2, func(ctx context.Context, item string) (string, error) {
				return client.Run(ctx, "read", func(ctx context.Context) (string, error) {
					count.Add(1)
					return item + " " + client.Step(ctx).ID, nil
				})
			})
			must(t, err)
			equal(t, "the results", got, []string{"x " + scope + "/0/read", "y " + scope + "/1/read", "x " + scope + "/2/read"})
		}
	})
	count.want(t, 6)
}

func TestMapRunsAsManyAtOnceAsItsLimitAndNoMore(t *testing.T) {
	f := start(t)
	const limit = 4
	var active counter
	var full sync.WaitGroup
	full.Add(limit)
	must(t, f.execute(func(ctx context.Context) error {
		_, err := client.Map(ctx, "m", []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, limit, func(ctx context.Context, i int) (any, error) {
			defer active.Add(-1)
			if n := active.Add(1); n > limit {
				t.Errorf("%d items at once", n)
			}
			if i < limit {
				full.Done()
				full.Wait()
			}
			return nil, client.Do(ctx, "work", nothing)
		})
		return err
	}))
}

func TestMapFinishesItemsUnderWayAndReturnsTheEarliestError(t *testing.T) {
	f := start(t)
	var started counter
	secondFailed := make(chan struct{})
	err := f.execute(func(ctx context.Context) error {
		_, err := client.Map(ctx, "m", []int{0, 1, 2, 3}, 2, func(ctx context.Context, i int) (any, error) {
			started.Add(1)
			if i == 1 {
				defer close(secondFailed)
			} else {
				<-secondFailed
				ok(t, client.Do(ctx, "paid", nothing))
			}
			return nil, fmt.Errorf("item %d", i)
		})
		return err
	})
	wantSays(t, err, "item 0")
	started.want(t, 2)
	f.wantStep("m/0/paid", pb.StepState_STEP_STATE_SUCCEEDED)
}

func TestResumeGoesOnWithAMapWhoseItemFailed(t *testing.T) {
	f := start(t)
	var runs [5]counter
	workflow := func(ctx context.Context) error {
		_, err := client.Map(ctx, "m", []int{0, 1, 2, 3, 4}, 1, func(ctx context.Context, i int) (any, error) {
			if i == 2 {
				return nil, client.Do(ctx, "work", failingOnce(&runs[i], errBoom))
			}
			return nil, client.Do(ctx, "work", runs[i].then(nil))
		})
		return err
	}
	wantSays(t, f.execute(workflow), "m/2/work")
	must(t, f.execute(workflow, client.ResumeFailed()))
	for i, want := range []int{1, 1, 2, 1, 1} {
		runs[i].want(t, want)
	}
}

func TestMapPassesOnAPanicWithItsStack(t *testing.T) {
	f := start(t)
	p := recovered(func() {
		_ = f.execute(func(ctx context.Context) error {
			_, err := client.Map(ctx, "m", []int{0, 1}, 2, func(context.Context, int) (any, error) { panic("bug") })
			return err
		})
	})
	if text := fmt.Sprint(p); !strings.HasPrefix(text, "bug") || !strings.Contains(text, "map_test.go") {
		t.Errorf("the panic is %s", text)
	}
	f.wantState(pending)
}

func TestMapTakesNoItemsButRefusesNoLimit(t *testing.T) {
	f := start(t)
	never := func(ctx context.Context, _ int) (int, error) { return 0, forbidden(t)(ctx) }
	must(t, f.execute(func(ctx context.Context) error {
		_, err := client.Map(ctx, "m", []int{1}, 0, never)
		wantIs(t, err, client.ErrInvalid, "limit")
		got, err := client.Map(ctx, "m", nil, 1, never)
		equal(t, "the results", got, []int{})
		return err
	}))
}

func TestAReplayOfAFailedMapStartsNoItemUntilItIsResumed(t *testing.T) {
	f := start(t)
	var items, flaky counter
	workflow := func(ctx context.Context) error {
		return errOf(client.Map(ctx, "all", []int{0, 1, 2}, 1, func(ctx context.Context, n int) (any, error) {
			items.Add(1)
			if n == 1 {
				return nil, client.Do(ctx, "pay", failingOnce(&flaky, errDeclined))
			}
			return nil, client.Do(ctx, "pay", nothing)
		}))
	}
	f.partly(func(ctx context.Context) { wantIs(t, workflow(ctx), errDeclined, "all/1/pay") })
	wantIs(t, f.execute(workflow), errDeclined, "all/1/pay")
	items.want(t, 2)
	must(t, f.execute(workflow, client.ResumeFailed()))
	flaky.want(t, 2)
	equal(t, "the attempts of the first item", f.step("all/0/pay").GetStep().GetAttempt(), 1)
}

func TestARetryReArmsFailedStepsThroughAMapThatSucceeded(t *testing.T) {
	var flaky counter
	must(t, start(t).execute(func(ctx context.Context) error {
		return client.Do(ctx, "outer", func(ctx context.Context) error {
			errs, err := client.Map(ctx, "all", []int{0}, 1, func(ctx context.Context, _ int) (error, error) {
				return client.Do(ctx, "pay", failingOnce(&flaky, errBoom)), nil
			})
			return errors.Join(append(errs, err)...)
		}, quickly)
	}))
	flaky.want(t, 2)
}
