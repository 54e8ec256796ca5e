package workflow

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// maxJitter is the largest share of a delay that jitter takes off. Jitter only shortens a delay,
// so that max_delay stays the longest.
const maxJitter = 0.2

// retryDelay returns how long to wait after a number of failures. key names what is retried.
//
// A growing delay gets jitter, so that the steps which failed in one outage do not all come back at
// once. A fixed delay is exact, since that is how an SDK passes on a destination's Retry-After.
func retryDelay(policy *pb.RetryPolicy, failures uint32, key string) time.Duration {
	first := policy.GetInitialDelay().AsDuration()
	if first == 0 {
		return 0
	}
	multiplier := cmp.Or(policy.GetMultiplier(), 2)
	longest := min(cmp.Or(policy.GetMaxDelay().AsDuration(), maxDelay), maxDelay)
	delay := min(float64(first)*math.Pow(multiplier, float64(failures-1)), float64(longest))
	if multiplier > 1 {
		delay -= delay * maxJitter * fractionOf(key+txn.Number(uint64(failures)))
	}
	return time.Duration(delay)
}

// fractionOf hashes a seed to a number from 0 to 1. The rules have no source of randomness.
func fractionOf(seed string) float64 {
	sum := sha256.Sum256([]byte(seed))
	return float64(binary.BigEndian.Uint32(sum[:])) / math.MaxUint32
}
