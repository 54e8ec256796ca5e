package sidecartest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const checkedID = "check-crashes"

// CheckCrashes fails the test unless a workflow has the same result, error and
// effects however it is crashed. It runs the workflow undisturbed, and then once
// for each crash point of that run: before each step begins, before its body,
// between its body and the record of its outcome, while it waits, before each
// checkpoint and rewind, between a restore and its record, and before the workflow's
// own outcome is recorded. It reports the first point that makes a difference.
//
// setup is called for each run. It makes a fresh world, such as a fake payment
// service, and returns the workflow that acts on it and a function that reports
// what has been done to it. Leave out of both what differs between two good runs:
// idempotency keys, the order of parallel effects, and calls that are harmless to
// repeat. [client.Now] and [client.NewID] give the same values in every run.
//
// Each run starts with no [client.Memory], and must leave the same keys, versions and
// values in it. Inside the workflow, a Memory from any client is the check's own.
//
// If a guarded step with no Reconcile is uncertain, the check is an operator who
// knows the truth: it resolves the step with the outcome that the crash lost, or
// to retry if the body had not ended.
//
// Whenever the workflow has only waited for a tenth of a second, the check approves
// one approval, gate or review, or else skips time to the next deadline. It sends no
// signal, answers no question and runs no child: such a wait runs out its time, and
// fails the check if it has no deadline.
//
// A crash is a stream to the sidecar that breaks. Bodies that are running get a
// moment to end, and then every Run returns an error.
func CheckCrashes[T any](
	t testing.TB, setup func() (workflow func(context.Context) (T, error), effects func() any), opts ...client.WorkflowOption,
) {
	t.Helper()
	opts = append(slices.Clone(opts), client.MaxCrashes(math.MaxInt))
	c := &check[T]{t: t, sidecar: Start(t), setup: setup, opts: opts}
	if err := c.run(t.Context()); err != nil {
		t.Errorf("%v", err)
	}
}

type check[T any] struct {
	t       testing.TB
	sidecar *Sidecar
	setup   func() (func(context.Context) (T, error), func() any)
	opts    []client.WorkflowOption
	// pinned holds the results of Now and NewID in the first run.
	pinned pins
}

// A run is what two runs must agree on.
type run[T any] struct {
	Result  T
	Error   string
	Effects any
	Memory  []memoryVersion
}

func (c *check[T]) run(ctx context.Context) error {
	want, first, err := c.trial(ctx, point{})
	if err != nil {
		return fmt.Errorf("with no crash, %w", err)
	}
	c.pinned = first.chosen
	// A second undisturbed run keeps a crash from being blamed for chance.
	for _, p := range append([]point{{}}, first.passed...) {
		got, _, err := c.trial(ctx, p)
		if err != nil {
			return fmt.Errorf("%v, %w", p, err)
		}
		diff := cmp.Diff(want, got, cmp.Exporter(func(reflect.Type) bool { return true }))
		if diff != "" {
			return fmt.Errorf("%v, the workflow differs from its first run (-first +this):\n%s%s", p, diff, p.advice())
		}
	}
	return nil
}

// trial takes a fresh workflow to its end, through a crash at p if it gets there.
// It also returns the tap of the first execution.
func (c *check[T]) trial(ctx context.Context, p point) (got run[T], first *tap, err error) {
	workflow, effects := c.setup()
	first = newTap(p, c.pinned)
	got.Result, err = c.execute(ctx, first, workflow)
	if first.crashed() {
		got.Result, err = c.resume(ctx, first, workflow)
	}
	if _, failed := errors.AsType[*client.WorkflowError](err); failed {
		got.Error = err.Error()
	} else if err != nil {
		return got, nil, fmt.Errorf("the workflow does not end: %w", err)
	}
	got.Effects = effects()
	got.Memory, err = c.sidecar.memory(ctx)
	if err != nil {
		return got, nil, fmt.Errorf("its memory cannot be read: %w", err)
	}
	if got.Memory != nil {
		// Memory outlives the workflow and nothing deletes its history, so the next run needs a new sidecar.
		c.sidecar.close()
		c.sidecar = Start(c.t)
		return got, first, nil
	}
	if _, err := c.sidecar.Operator().DeleteWorkflow(ctx, &pb.DeleteWorkflowRequest{WorkflowId: checkedID}); err != nil {
		return got, nil, fmt.Errorf("the workflow cannot be deleted for the next run: %w", err)
	}
	return got, first, nil
}

// execute runs one execution, on a client of its own.
func (c *check[T]) execute(ctx context.Context, tap *tap, workflow func(context.Context) (T, error)) (result T, err error) {
	ctx, tap.unwind = context.WithCancel(ctx)
	defer tap.unwind()
	agent, err := client.Dial(c.sidecar.Addr(),
		client.Logger(slog.New(slog.DiscardHandler)), client.GRPCOptions(grpc.WithChainStreamInterceptor(tap.intercept)))
	if err != nil {
		return result, err
	}
	defer agent.Close()
	waitsEnded := make(chan error)
	go func() {
		err := c.sidecar.endWaits(ctx, tap)
		tap.unwind()
		waitsEnded <- err
	}()
	defer func() { // This runs even if the workflow panics.
		tap.unwind()
		if stuck := <-waitsEnded; stuck != nil {
			err = stuck
		}
	}()
	return client.Execute(ctx, agent, checkedID, workflow, c.opts...)
}

// resume resolves the steps that a crash left uncertain, and executes the workflow again.
func (c *check[T]) resume(ctx context.Context, crashed *tap, workflow func(context.Context) (T, error)) (none T, err error) {
	agent := pb.NewAgentServiceClient(c.sidecar.Client().Conn())
	if _, err := agent.AwaitWorkflow(ctx, &pb.AwaitWorkflowRequest{WorkflowId: checkedID}); err != nil {
		return none, err
	}
	uncertain, err := c.sidecar.steps(ctx, checkedID, pb.StepState_STEP_STATE_UNCERTAIN)
	if err != nil {
		return none, err
	}
	for _, step := range uncertain {
		if resolution := crashed.resolution(step); resolution != nil {
			if _, err := c.sidecar.Operator().ResolveStep(ctx, resolution); err != nil {
				return none, err
			}
		}
	}
	return c.execute(ctx, crashed.successor(), workflow)
}

// A moment is a kind of crash point.
type moment int

const (
	never moment = iota
	beforeBegin
	beforeBody
	afterBody
	whileWaiting
	beforeCheckpoint
	beforeRewind
	afterRestore
	beforeClose
)

// A place is a step, or an environment, between two rewinds.
type place struct {
	generation int
	step       string
}

// A point is where an execution can crash.
type point struct {
	when moment
	place
	attempt uint32
}

func (p point) String() string {
	step := fmt.Sprintf("step %q", p.step)
	if p.attempt > 1 {
		step += fmt.Sprintf(" (attempt %d)", p.attempt)
	}
	since := ""
	if p.generation > 0 {
		since = fmt.Sprintf(", following rewind %d", p.generation)
	}
	return map[moment]string{
		never:            "on a second run with no crash",
		beforeBegin:      "after a crash before " + step + " began",
		beforeBody:       "after a crash between the claim on " + step + " and its body",
		afterBody:        "after a crash between the body of " + step + " and the record of its outcome",
		whileWaiting:     "after a crash while " + step + " waited",
		beforeCheckpoint: fmt.Sprintf("after a crash before checkpoint %q", p.step),
		beforeRewind:     "after a crash before a rewind",
		afterRestore:     fmt.Sprintf("after a crash between the restore of %q and its record", p.step),
		beforeClose:      "after a crash before the workflow's outcome was recorded",
	}[p.when] + since
}

// advice names the likely cause, given that every earlier point passed.
func (p point) advice() string {
	const outside = "code outside steps runs again on resume: it must have no effect, and depend only on the input and on step results; " +
		"a turn of a Loop passes on only its state"
	const repeated = "a plain step runs again, so give the destination its idempotency key or guard it; " +
		"a Reconcile function must find the effect and return the body's result"
	return map[moment]string{
		never:            "the result or the effects depend on chance, on the time, or on state that setup does not make afresh",
		beforeBegin:      outside,
		beforeBody:       "a Reconcile function must not report an effect that did not happen",
		afterBody:        repeated,
		whileWaiting:     outside,
		beforeCheckpoint: outside,
		beforeRewind:     outside,
		afterRestore:     "an Environment's Restore is called again, and must give the same state",
		beforeClose:      outside,
	}[p.when]
}
