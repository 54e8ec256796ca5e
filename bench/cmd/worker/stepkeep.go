package main

import (
	"context"
	"errors"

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
	return func(id string, s spec) error {
		_, err := client.Execute(context.Background(), c, id, func(ctx context.Context) (bool, error) {
			return true, body(s, func(i int) (string, error) {
				return client.Run(ctx, "step", func(context.Context) (string, error) { return step(s, i) }, options(i)...)
			})
		}, append([]client.WorkflowOption{client.WorkflowInput(s)}, workflow...)...)
		if errors.Is(err, client.ErrUncertain) || errors.Is(err, client.ErrParked) {
			return errors.Join(errParked, err)
		}
		return err
	}
}
