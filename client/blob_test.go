package client_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

// noise returns bytes that do not compress or repeat.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

// carries checks that v survives as a step's and a workflow's result, and its first
// inputSize bytes as the input, which is slow to hash under the race detector.
func carries[T string | []byte](f *fixture, c *client.Client, v T, inputSize int) {
	t := f.t
	var count counter
	step := func(ctx context.Context) (T, error) {
		got, err := client.Run(ctx, "large", giving(&count, v), client.AtMostOnce())
		if err != nil || !bytes.Equal([]byte(got), []byte(v)) {
			t.Errorf("the step gave %d bytes and %v; want the same %d", len(got), err, len(v))
		}
		return got, err
	}
	input := client.WorkflowInput(v[:inputSize])
	f.partly(func(ctx context.Context) { _, _ = step(ctx) }, input)
	f.Restart()
	for range 2 {
		got, err := client.Execute(t.Context(), c, id, step, input)
		if err != nil || !bytes.Equal([]byte(got), []byte(v)) {
			t.Errorf("the workflow gave %d bytes and %v; want the same %d", len(got), err, len(v))
		}
	}
	count.want(t, 1)
}

func TestALargeValueAsResultInputAndWorkflowResult(t *testing.T) {
	t.Parallel()
	t.Run("bytes, over gRPC's limit for a message", func(t *testing.T) {
		f := start(t)
		carries(f, f.Client(), noise(5_000_000), 600_000)
		equal(t, "the size of the input", len(f.get().GetInput().GetData()), 600_000)
		equal(t, "the size of the result", f.get().GetResult().GetBlob().GetSize(), 5_000_000)
		wantIs(t, f.execute(forbidden(t), client.WorkflowInput(noise(600_001))), client.ErrConflict)
	})
	t.Run("JSON", func(t *testing.T) {
		f := start(t)
		carries(f, f.Client(), strings.Repeat("né€\n", 1<<20/7), 7*80_000) // two parts
	})
}

func TestValuesAroundTheSizeThatLeavesTheSharedStream(t *testing.T) {
	f := start(t)
	f.twice(func(ctx context.Context) {
		for _, size := range []int{512 << 10, 512<<10 + 1, 1 << 20, 1<<20 + 1} {
			got, err := client.Run(ctx, "edge", giving(new(counter), noise(size)))
			if err != nil || !bytes.Equal(got, noise(size)) {
				t.Errorf("%d bytes came back as %d, with %v", size, len(got), err)
			}
		}
	})
}

func TestATransferThatBreaksStartsAgain(t *testing.T) {
	f := start(t)
	var parts counter
	// The input has one part and the result two: 1 is the input's upload, and 4 the end of the download that follows.
	carries(f, f.dial(wire{part: func() bool { n := parts.Add(1); return n == 1 || n == 4 }}.option()), noise(1<<20+1), 600_000)
	if parts.Load() < 10 {
		t.Errorf("only %d parts went by", parts.Load())
	}
}

func TestAValueAtTheLimitIsKeptAndOneByteMoreIsRefused(t *testing.T) {
	if os.Getenv("STEPKEEP_LONG") == "" {
		t.Skip("it moves several GiB; set STEPKEEP_LONG=1 to run it")
	}
	const limit = 256 << 20
	f := start(t)
	over := noise(limit + 1)
	var count counter
	f.twice(func(ctx context.Context) {
		_, err := client.Run(ctx, "over", giving(&count, over), quickly)
		wantSays(t, err, `step "over"`, "268435457", "268435456")
		equal(t, "the code", as[*client.StepError](t, err).Code, "too_large")
	})
	count.want(t, 1)
	_, err := client.Execute(t.Context(), f.Client(), "result", giving(&count, over))
	equal(t, "the code", as[*client.WorkflowError](t, err).Code, "too_large")
	_, err = client.Execute(t.Context(), f.Client(), "input", giving(&count, 0), client.WorkflowInput(over))
	wantIs(t, err, client.ErrInvalid, "268435457", "268435456")

	t.Run("at the limit", func(t *testing.T) {
		f := start(t)
		carries(f, f.Client(), over[:limit], limit)
	})
}
