package main

import (
	"context"
	"errors"
	"sync"

	"github.com/stepkeep/stepkeep/client"
)

// stepkeepAddr matches servers/stepkeep.sh.
const stepkeepAddr = "127.0.0.1:17420"

// stepOptions returns the options of step i.
type stepOptions func(i int) []client.StepOption

func plain(int) []client.StepOption { return nil }

func guarded(i int) []client.StepOption {
	return []client.StepOption{client.AtMostOnce(), client.Input(i)}
}

func openPlain() (runFunc, error)   { return openStepkeep(plain) }
func openGuarded() (runFunc, error) { return openStepkeep(guarded) }

func openStepkeep(options stepOptions) (runFunc, error) {
	if err := listening(stepkeepAddr); err != nil {
		return nil, err
	}
	return onStepkeep(must(client.Dial(stepkeepAddr)), options, client.Name("bench")), nil
}

// onStepkeep records the spec as the workflow's input, as the peers do.
func onStepkeep(c *client.Client, options stepOptions, workflow ...client.WorkflowOption) runFunc {
	// Only a workload that has children pays for a worker.
	startWorker := sync.OnceFunc(func() { serveChildren(c, options) })
	return func(id string, s spec) error {
		if s.Shape == inChildren {
			startWorker()
		}
		_, err := client.Execute(context.Background(), c, id, func(ctx context.Context) (bool, error) {
			return true, stepkeepWorkflow(ctx, s, options)
		}, append([]client.WorkflowOption{client.WorkflowInput(s)}, workflow...)...)
		if errors.Is(err, client.ErrUncertain) || errors.Is(err, client.ErrParked) {
			return errors.Join(errParked, err)
		}
		return err
	}
}

func stepkeepWorkflow(ctx context.Context, s spec, options stepOptions) error {
	durably := func(ctx context.Context, i int) (string, error) {
		return client.Run(ctx, "step", func(context.Context) (string, error) { return step(s, i) }, options(i)...)
	}
	switch s.Shape {
	case inParallel:
		return mapAll(ctx, s, durably)
	case inChildren:
		return mapAll(ctx, s, awaitChild)
	default:
		return body(s, func(i int) (string, error) { return durably(ctx, i) })
	}
}

// mapAll is [fan] as Stepkeep's users write it: a Map whose limit is its number of items.
func mapAll(ctx context.Context, s spec, each func(context.Context, int) (string, error)) error {
	items := make([]int, s.Steps)
	for i := range items {
		items[i] = i
	}
	results, err := client.Map(ctx, "item", items, len(items), each)
	if err != nil {
		return err
	}
	return checkResults(s, results)
}

func awaitChild(ctx context.Context, i int) (string, error) {
	started, err := client.StartChild[string](ctx, "start", "child", i)
	if err != nil {
		return "", err
	}
	return started.Await(ctx)
}

// serveChildren starts a worker that runs the children for as long as the process lasts.
func serveChildren(c *client.Client, options stepOptions) {
	w := client.NewWorker(c)
	client.Register(w, "child", func(ctx context.Context, i int) (string, error) {
		return client.Run(ctx, "step", func(context.Context) (string, error) { return childStep(i) }, options(i)...)
	})
	go func() { check(w.Serve(context.Background())) }()
}
