package workflow

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestJitterSpreadsAGrowingDelayBelowItsLengthAndLeavesAFixedOneExact(t *testing.T) {
	for _, c := range []struct {
		multiplier        float64
		failures          uint32
		shortest, longest time.Duration
	}{
		{2, 1, 8 * time.Second, 10 * time.Second},
		{0, 3, 32 * time.Second, 40 * time.Second},
		{2, 5000, 48 * time.Second, time.Minute},
		{1, 3, 10 * time.Second, 10 * time.Second},
	} {
		policy := &pb.RetryPolicy{
			InitialDelay: durationpb.New(10 * time.Second),
			MaxDelay:     durationpb.New(time.Minute),
			Multiplier:   c.multiplier,
		}
		var delays []time.Duration
		for step := range 1000 {
			delays = append(delays, retryDelay(policy, c.failures, fmt.Sprint(step)))
		}
		shortest, longest := slices.Min(delays), slices.Max(delays)
		inRange := shortest >= c.shortest && longest <= c.longest
		fillsRange := longest-shortest >= (c.longest-c.shortest)*9/10
		if !inRange || !fillsRange {
			t.Errorf("%+v: the delays are from %v to %v", c, shortest, longest)
		}
	}
}
