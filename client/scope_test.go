package client_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/stepkeep/stepkeep/client"
)

func TestARepeatedNameIsNumberedAndCannotBeForged(t *testing.T) {
	f := start(t)
	var count counter
	f.twice(func(ctx context.Context) {
		for i, name := range []string{"llm", "llm#2", "llm", "llm"} {
			got, err := client.Run(ctx, name, giving(&count, i))
			must(t, err)
			equal(t, "the result", got, i)
		}
	})
	count.want(t, 4)
	equal(t, "the steps", f.stepIDs(), []string{"llm", "llm%232", "llm#2", "llm#3"})
}

func TestABadNameIsRefusedBeforeTheBody(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		for name, says := range map[string]string{
			"": "empty", "a\x00b": "control character", "\xff": "UTF-8", strings.Repeat("x", 2049): "2048", strings.Repeat("/", 700): "2048",
		} {
			wantIs(t, client.Do(ctx, name, forbidden(t)), client.ErrInvalid, says)
			wantIs(t, client.Do(client.Scope(client.Scope(ctx, name), "fine"), "step", forbidden(t)), client.ErrInvalid, says)
		}
		return client.Do(ctx, strings.Repeat("x", 2048), nothing)
	}))
}

func TestStepsInGoroutinesKeepTheirResultsWhenResumedInAnotherOrder(t *testing.T) {
	f := start(t)
	const steps = 50
	var runs, finished [steps]counter
	random := rand.New(rand.NewPCG(1, 2))
	run := func(ctx context.Context, i int, before func(context.Context) error) error {
		got, err := client.Run(ctx, fmt.Sprint("step-", i), func(ctx context.Context) (int, error) {
			runs[i].Add(1)
			return i, before(ctx)
		})
		if err == nil {
			equal(t, "a result", got, i)
		}
		return err
	}
	f.crash(func(ctx context.Context, die func()) error {
		var all sync.WaitGroup
		var done counter
		// The bodies end in a random order: each waits until the step before it has returned.
		previous := make(chan struct{})
		close(previous)
		for _, i := range random.Perm(steps) {
			mayEnd, returned := previous, make(chan struct{})
			previous = returned
			all.Go(func() {
				defer close(returned)
				err := run(ctx, i, func(context.Context) error {
					<-mayEnd
					return nil
				})
				if err != nil {
					return
				}
				finished[i].Add(1)
				if done.Add(1) == steps/2 {
					die()
				}
			})
		}
		all.Wait()
		return nil
	})
	must(t, f.execute(func(ctx context.Context) error {
		for i := steps - 1; i >= 0; i-- {
			ok(t, run(ctx, i, nothing))
			if finished[i].Load() > 0 {
				runs[i].want(t, 1)
			}
		}
		return nil
	}))
}

func TestNowAndNewIDAreTheSameOnAReplay(t *testing.T) {
	f := start(t)
	before := time.Now()
	var times []time.Time
	var ids []string
	f.twice(func(ctx context.Context) {
		for range 2 {
			now, err := client.Now(ctx)
			must(t, err)
			fresh, err := client.NewID(ctx)
			must(t, err)
			must(t, uuid.Validate(fresh))
			times, ids = append(times, now), append(ids, fresh)
		}
	})
	equal(t, "the replayed times", times[2:], times[:2])
	equal(t, "the replayed IDs", ids[2:], ids[:2])
	if ids[0] == ids[1] || times[0].Before(before) || !times[1].After(times[0]) || times[0].Location() != time.UTC {
		t.Errorf("the IDs are %v and the times %v; want distinct IDs, and rising times in UTC from %v", ids, times, before)
	}
}
