package client_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stepkeep/stepkeep/client"
)

// failingOnce returns a body that fails the first time that it runs.
func failingOnce(c *counter, err error) func(context.Context) error {
	return func(context.Context) error {
		if c.Add(1) == 1 {
			return err
		}
		return nil
	}
}

func TestResumeKeepsPaidResultsAndRunsTheFailedStepAgain(t *testing.T) {
	for _, by := range []string{"operator", "option"} {
		t.Run(by, func(t *testing.T) {
			f := start(t)
			var paid, flaky counter
			workflow := func(ctx context.Context) error {
				ok(t, client.Do(ctx, "paid", paid.then(nil)))
				return client.Do(ctx, "flaky", failingOnce(&flaky, errBoom))
			}
			wantSays(t, f.execute(workflow), "boom")
			if by == "operator" {
				must(t, f.resume())
				must(t, f.execute(workflow))
			} else {
				must(t, f.execute(workflow, client.ResumeFailed()))
			}
			paid.want(t, 1)
			flaky.want(t, 2)
		})
	}
}

func TestResumeNeedsTheStepNamedIfAnotherBeganAfterItsFailure(t *testing.T) {
	f := start(t)
	var flaky counter
	workflow := func(ctx context.Context) error {
		if err := client.Do(ctx, "flaky", failingOnce(&flaky, errBoom)); err != nil {
			return errors.Join(err, client.Do(ctx, "compensate", nothing))
		}
		return nil
	}
	wantSays(t, f.execute(workflow), "boom")
	wantSays(t, f.execute(workflow, client.ResumeFailed()), "boom")
	flaky.want(t, 1)

	wantSays(t, f.resume(), "--step flaky")
	must(t, f.resume("flaky"))
	must(t, f.execute(workflow))
	flaky.want(t, 2)
}

func TestResumingAParentRunsOnlyItsFailedDescendants(t *testing.T) {
	f := start(t)
	var fine, flaky counter
	workflow := func(ctx context.Context) error {
		return client.Do(ctx, "top", func(ctx context.Context) error {
			return client.Do(ctx, "middle", func(ctx context.Context) error {
				return errors.Join(client.Do(ctx, "fine", fine.then(nil)), client.Do(ctx, "flaky", failingOnce(&flaky, errBoom)))
			})
		})
	}
	wantSays(t, f.execute(workflow), "boom")
	must(t, f.execute(workflow, client.ResumeFailed()))
	fine.want(t, 1)
	flaky.want(t, 2)
}
