package compat

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing/fstest"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// An agent has the workflows that a fixture holds half done. Released fixtures replay
// this code, so a workflow here never changes: add another.
type agent struct {
	dir string
	// ran has the steps whose bodies ran.
	ran []string
}

func returning[T any](a *agent, v T) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		a.ran = append(a.ran, client.Step(ctx).ID)
		return v, nil
	}
}

// repeated is noise that takes little room however long it is.
func repeated(times int) []byte {
	block := make([]byte, 12<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	return bytes.Repeat(block, times)
}

var tree = fstest.MapFS{
	"notes.txt":     {Data: []byte("first draft\r\n")},
	"data/表.bin":    {Data: repeated(2)},
	"data/empty.md": {},
}

func (a *agent) order(ctx context.Context) (string, error) {
	quote, err := client.Run(ctx, "quote", returning(a, 4200), client.Input(map[string]any{"sku": "é-7", "count": 1 << 60, "rate": 0.5}))
	if err != nil {
		return "", err
	}
	// The first is cut into chunks, and the second is too large for a message.
	for _, times := range []int{2, 300} {
		scan, err := client.Run(client.Scope(ctx, "scans/100%"), "scan", returning(a, repeated(times)))
		if err != nil || !bytes.Equal(scan, repeated(times)) {
			return "", errors.Join(err, errors.New("the scan differs"))
		}
	}
	declined := client.Do(ctx, "coupon", func(ctx context.Context) error {
		_, _ = returning(a, 0)(ctx)
		return client.NewError("expired", "the coupon has expired", map[string]int{"days": 3})
	})
	failure, ok := errors.AsType[*client.StepError](declined)
	if !ok {
		return "", fmt.Errorf("the coupon did not fail as a step: %w", declined)
	}
	charge, err := client.Run(ctx, "charge", returning(a, "ch_42"), client.AtMostOnce(), client.Input(quote))
	if err != nil {
		return "", err
	}
	decision, err := client.RequestApproval(ctx, "release", map[string]int{"cents": quote})
	if err != nil {
		return "", err
	}
	address, err := client.Receive[string](ctx, "address", 0)
	if err != nil {
		return "", err
	}
	return client.Run(ctx, "ship", returning(a, fmt.Sprintln(quote, failure.Code, charge, decision.By, address)))
}

func (a *agent) reminders(ctx context.Context) (string, error) {
	sent, err := client.Loop(ctx, "days", 0, func(ctx context.Context, sent int) (int, bool, error) {
		if sent == 2 {
			if err := client.Sleep(ctx, "pause", 48*time.Hour); err != nil {
				return 0, false, err
			}
		}
		sent, err := client.Run(ctx, "send", returning(a, sent+1))
		return sent, sent == 3, err
	})
	return fmt.Sprint(sent), err
}

// harness rewinds itself once, and then waits for an operator to do so again.
func (a *agent) harness(ctx context.Context) (string, error) {
	mark, err := client.Checkpoint(ctx, "clean", "state", client.Workspace(a.dir), client.Evidence("tests", "pass"))
	if err != nil || len(mark.Notes) == 2 {
		return fmt.Sprint(mark.Notes), err
	}
	err = client.Do(ctx, "edit", func(context.Context) error {
		return os.WriteFile(filepath.Join(a.dir, "notes.txt"), []byte("spoiled"), 0o600)
	})
	if err != nil {
		return "", err
	} else if len(mark.Notes) == 0 {
		return "", client.Rewind(ctx, "clean", "tests fail")
	}
	return client.Receive[string](ctx, "never", 0)
}

// payment returns the idempotency key under which it looked for its charge.
func (a *agent) payment(ctx context.Context) (string, error) {
	return client.Run(ctx, "charge", returning(a, "charged again"), client.Reconcile(func(ctx context.Context) (string, bool, error) {
		return client.Step(ctx).IdempotencyKey, true, nil
	}))
}
