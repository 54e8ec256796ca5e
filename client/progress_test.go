package client_test

import (
	"context"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func TestAWatcherSeesProgressWhileAStepRuns(t *testing.T) {
	f := start(t)
	must(t, f.execute(func(ctx context.Context) error {
		watch, err := f.Operator().WatchWorkflow(ctx, &pb.WatchWorkflowRequest{WorkflowId: id})
		must(t, err)
		return client.Do(ctx, "long", func(ctx context.Context) error {
			for _, done := range []int{40, 41} {
				ok(t, client.Progress(ctx, done, 60, "caf\xe9"))
				var seen *pb.Progress
				for seen.GetDone() != uint64(done) {
					news, err := watch.Recv()
					must(t, err)
					seen = news.GetWorkflow().GetProgress()
				}
				equal(t, "the total", seen.GetTotal(), 60)
				equal(t, "the note", seen.GetNote(), "caf\uFFFD")
			}
			return nil
		})
	}))
}

func TestOfManyQuickReportsTheLastIsRecorded(t *testing.T) {
	f := start(t)
	const reports = 10_000
	var calls counter
	must(t, execute(t.Context(), f.dial(counting(&calls)), func(ctx context.Context) error {
		for i := range reports {
			ok(t, client.Progress(ctx, i+1, -1, "two\nlines"))
		}
		return nil
	}))
	equal(t, "the progress", f.workflow().GetProgress().GetDone(), reports)
	if calls.Load() > reports/10 {
		t.Errorf("%d reports took %d calls", reports, calls.Load())
	}
}

func TestAReplayDoesNotMoveProgressBack(t *testing.T) {
	f := start(t)
	upTo := func(ctx context.Context, n int) {
		for i := range n {
			ok(t, client.Do(ctx, "work", nothing))
			ok(t, client.Progress(ctx, i+1, 10, ""))
		}
	}
	f.partly(func(ctx context.Context) {
		upTo(ctx, 8)
		poll.Until(t, "the report is in", func() bool { return f.workflow().GetProgress().GetDone() == 8 })
	})
	f.partly(func(ctx context.Context) { upTo(ctx, 3) })
	c := f.dial(wire{call: func(c *pb.Call) bool {
		if report := c.GetReportProgress(); report != nil && report.GetProgress().GetDone() < 8 {
			t.Errorf("the replay reported %v", report.GetProgress())
		}
		return false
	}}.option())
	equal(t, "the progress", f.workflow().GetProgress().GetDone(), 8)
	must(t, execute(t.Context(), c, func(ctx context.Context) error {
		upTo(ctx, 10)
		return nil
	}))
	equal(t, "the progress", f.workflow().GetProgress().GetDone(), 10)
}

func TestTheLastReportBeforeAShutdownIsRecorded(t *testing.T) {
	f := start(t)
	f.partly(func(ctx context.Context) {
		for i := range 5 {
			ok(t, client.Progress(ctx, i+1, 10, ""))
		}
	})
	equal(t, "the progress", f.workflow().GetProgress().GetDone(), 5)
}
