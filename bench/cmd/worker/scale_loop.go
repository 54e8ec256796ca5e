package main

import (
	"context"
	"errors"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

const (
	fewTurns = 10
	resumes  = 101
)

// loop compares resuming a Loop at turn n with resuming one at turn 10.
func loop(n int) result {
	s := startSidecar("loop")
	reach(s.client, "few", fewTurns)
	reach(s.client, "many", n)
	s.stop()
	s = startSidecar("loop") // with nothing of either in memory
	defer s.stop()
	reach(s.client, "warm", fewTurns)

	var few, many []time.Duration
	for range resumes {
		few, many = append(few, resumeAt(s.client, "few", fewTurns)), append(many, resumeAt(s.client, "many", n))
	}
	r := result{}
	contrast(r, "resume", "ms", percentile(few, 50), percentile(many, 50))
	contrast(r, "first", "ms", few[0], many[0])
	return r
}

// reach runs a loop of one step a turn, and shuts down in the step of the given
// turn. It returns how long that step took to begin, and how many turns were called.
func reach(c *client.Client, id string, turn int) (took time.Duration, turns int) {
	ctx, shutDown := context.WithCancel(context.Background())
	defer shutDown()
	start := time.Now()
	_, err := client.Execute(ctx, c, id, func(ctx context.Context) (int, error) {
		return client.Loop(ctx, "turn", 1, func(ctx context.Context, i int) (int, bool, error) {
			turns++
			_, err := client.Run(ctx, "step", func(ctx context.Context) (string, error) {
				if i < turn {
					return step(spec{}, i)
				}
				took = time.Since(start)
				shutDown()
				return "", ctx.Err()
			})
			return i + 1, false, err
		})
	})
	if !errors.Is(err, context.Canceled) {
		fail("the loop ended with %v", err)
	}
	return took, turns
}

func resumeAt(c *client.Client, id string, turn int) time.Duration {
	took, turns := reach(c, id, turn)
	if turns != 1 {
		fail("the resume went through %d turns", turns)
	}
	return took
}
