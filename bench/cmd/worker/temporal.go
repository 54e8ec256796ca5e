package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

const (
	// temporalAddr matches servers/temporal.sh.
	temporalAddr = "127.0.0.1:17233"
	// activityTimeout sets how soon a crash is noticed. Temporal has no default.
	activityTimeout = 5 * time.Second
	// Local activities are recorded only when the workflow task ends. An ordinary
	// one after this many ends it, so that replay has a history. No other
	// workload is that long.
	localRun = 2000
)

func openTemporalDefault() (runFunc, error) { return openTemporal(false, worker.Options{}) }
func openTemporalLocal() (runFunc, error)   { return openTemporal(true, worker.Options{}) }

func openTemporalTuned() (runFunc, error) {
	return openTemporal(false, worker.Options{MaxConcurrentWorkflowTaskPollers: 16, MaxConcurrentActivityTaskPollers: 16})
}

// temporalWorkflows has the workflows. Their steps are local activities if local is set.
type temporalWorkflows struct{ local bool }

func (t temporalWorkflows) parent(ctx workflow.Context, s spec) error {
	ctx = withActivityTimeouts(ctx)
	switch s.Shape {
	case inParallel:
		return fan(s, func(i int) (future, error) { return t.startStep(ctx, s, i), nil })
	case inChildren:
		return fan(s, func(i int) (future, error) {
			return temporalFuture(ctx, workflow.ExecuteChildWorkflow(ctx, "Child", i)), nil
		})
	default:
		return body(s, func(i int) (string, error) {
			wait := t.startStep(ctx, s, i)
			return wait()
		})
	}
}

func (t temporalWorkflows) child(ctx workflow.Context, i int) (string, error) {
	wait := t.startStep(withActivityTimeouts(ctx), spec{}, i)
	return wait()
}

func (t temporalWorkflows) startStep(ctx workflow.Context, s spec, i int) future {
	if t.local && (i+1)%localRun != 0 {
		return temporalFuture(ctx, workflow.ExecuteLocalActivity(ctx, step, s, i))
	}
	return temporalFuture(ctx, workflow.ExecuteActivity(ctx, step, s, i))
}

func withActivityTimeouts(ctx workflow.Context) workflow.Context {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: activityTimeout})
	return workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{StartToCloseTimeout: activityTimeout})
}

func temporalFuture(ctx workflow.Context, running workflow.Future) future {
	return func() (out string, err error) {
		err = running.Get(ctx, &out)
		return out, err
	}
}

func openTemporal(local bool, options worker.Options) (runFunc, error) {
	logs := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})
	c, err := client.Dial(client.Options{HostPort: temporalAddr, Logger: log.NewStructuredLogger(slog.New(logs))})
	if err != nil {
		return nil, err
	}
	w := worker.New(c, "bench", options)
	workflows := temporalWorkflows{local: local}
	w.RegisterWorkflowWithOptions(workflows.parent, workflow.RegisterOptions{Name: "Bench"})
	w.RegisterWorkflowWithOptions(workflows.child, workflow.RegisterOptions{Name: "Child"})
	w.RegisterActivity(step)
	return func(id string, s spec) error {
		ctx := context.Background()
		run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{ID: id, TaskQueue: "bench"}, "Bench", s)
		if err != nil {
			return err
		}
		return run.Get(ctx, nil)
	}, w.Start()
}
