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

func temporalWorkflow(local bool) func(workflow.Context, spec) error {
	return func(ctx workflow.Context, s spec) error {
		ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: activityTimeout})
		ctx = workflow.WithLocalActivityOptions(ctx, workflow.LocalActivityOptions{StartToCloseTimeout: activityTimeout})
		return body(s, func(i int) (out string, err error) {
			if local && (i+1)%localRun != 0 {
				err = workflow.ExecuteLocalActivity(ctx, step, s, i).Get(ctx, &out)
			} else {
				err = workflow.ExecuteActivity(ctx, step, s, i).Get(ctx, &out)
			}
			return out, err
		})
	}
}

func openTemporal(local bool, options worker.Options) (runFunc, error) {
	logs := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})
	c, err := client.Dial(client.Options{HostPort: temporalAddr, Logger: log.NewStructuredLogger(slog.New(logs))})
	if err != nil {
		return nil, err
	}
	w := worker.New(c, "bench", options)
	w.RegisterWorkflowWithOptions(temporalWorkflow(local), workflow.RegisterOptions{Name: "Bench"})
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
