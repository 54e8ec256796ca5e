package sidecartest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

func TestCheckCrashesResolvesAndPinsResultsThatWereSentAsDeltas(t *testing.T) {
	runs := 0
	report, _ := check(t, func(ctx context.Context, b *bank) (string, error) {
		runs++
		// The first result differs from run to run, so a later run lacks the base of the pinned one.
		transcript := strings.Repeat("A line of a long transcript. ", 1000)
		_, err := client.Run(ctx, "first", func(context.Context) (string, error) { return fmt.Sprint(transcript, runs), nil })
		if err != nil {
			return "", err
		}
		pinned, err := client.Run(ctx, "now", func(context.Context) (string, error) { return fmt.Sprint(transcript, "at ", runs), nil })
		if err != nil {
			return "", err
		}
		return client.Run(ctx, "pay", func(ctx context.Context) (string, error) {
			receipt, err := b.pay("ann")(ctx)
			return pinned + receipt, err
		}, client.AtMostOnce())
	})
	if report != "" {
		t.Errorf("%.500s", report)
	}
}
