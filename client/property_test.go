package client_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

// A node is one construct of a generated program.
type node struct {
	kind     string
	path     string
	children []node
}

func (n node) String() string { return fmt.Sprint(n.kind, n.children) }

var (
	leafKinds  = []string{"fetch", "fetch", "fail", "nap"}
	innerKinds = []string{"sequence", "all", "first", "timeout"}
)

func generate(random *rand.Rand, path string, depth int) node {
	if depth == 0 || depth < 3 && random.IntN(3) == 0 {
		return node{kind: leafKinds[random.IntN(len(leafKinds))], path: path}
	}
	n := node{kind: innerKinds[random.IntN(len(innerKinds))], path: path}
	if n.kind == "first" { // A lost branch may not begin an effect, so these are leaves.
		depth = 1
	}
	for i := range 2 {
		n.children = append(n.children, generate(random, fmt.Sprint(path, i), depth-1))
	}
	return n
}

// A trial is one workflow's life, through any number of executions. Each inner node pays for
// what it has observed, so a replay that observes something else pays twice.
type trial struct {
	mu sync.Mutex
	// paid has the observations that were paid for, by node, and receipts has them by key.
	paid     map[string][]string
	receipts map[string]bool
	tried    map[string]bool
	// points counts the places where the execution could stop. It does at stopAt.
	points, stopAt int
	stop           func()
}

func newTrial(stopAt int) *trial {
	return &trial{paid: map[string][]string{}, receipts: map[string]bool{}, tried: map[string]bool{}, stopAt: stopAt}
}

func (r *trial) point() {
	r.mu.Lock()
	r.points++
	stops := r.points == r.stopAt
	r.mu.Unlock()
	if stops {
		r.stop()
	}
}

func (r *trial) isFirstTry(path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := !r.tried[path]
	r.tried[path] = true
	return first
}

// An interpreter runs a program in one execution.
type interpreter struct {
	*trial
	// root is the workflow's own context, which no node cuts off.
	root     context.Context
	observed sync.Map
}

func describe(err error) string {
	if failed, ok := errors.AsType[*client.StepError](err); ok {
		return failed.Code
	}
	return "ok"
}

// run returns a step's error as a failure, and anything else as trouble.
func (in *interpreter) run(ctx context.Context, n node) (err error) {
	var observation string
	switch n.kind {
	case "sequence":
		for _, child := range n.children {
			childErr := in.run(ctx, child)
			observation, err = observation+describe(childErr)+" ", errors.Join(err, childErr)
		}
	case "all":
		observation, err = in.all(ctx, n)
	case "first":
		branch := func(i int) func(context.Context) (any, error) {
			return func(ctx context.Context) (any, error) { return nil, in.run(ctx, n.children[i]) }
		}
		var winner int
		winner, _, err = client.Race(ctx, "race-"+n.path, branch(0), branch(1))
		observation = fmt.Sprint(winner, describe(err))
	case "timeout":
		// The timeout is short enough to cut steps off at times, and longer on a replay.
		timeout := time.Minute
		if in.isFirstTry(n.path) {
			timeout = 3 * time.Millisecond
		}
		err, _ = within(ctx, timeout, func(ctx context.Context) error { return in.run(ctx, node{"sequence", n.path + "s", n.children}) })
		observation = describe(err)
	default:
		return in.leaf(ctx, n)
	}
	in.point()
	return errors.Join(err, in.pay(n.path, observation))
}

// all observes each branch's outcome. Which error an errgroup gets first is a race between
// goroutines even on the first run, so the program does not depend on that.
func (in *interpreter) all(ctx context.Context, n node) (string, error) {
	g, ctx := errgroup.WithContext(ctx)
	errs := make([]error, len(n.children))
	for i, child := range n.children {
		g.Go(func() error {
			errs[i] = in.run(ctx, child)
			return errs[i]
		})
	}
	_ = g.Wait()
	return describe(errs[0]) + " " + describe(errs[1]), errors.Join(errs...)
}

func (in *interpreter) leaf(ctx context.Context, n node) error {
	defer in.point()
	if n.kind == "nap" {
		return client.Sleep(ctx, "nap-"+n.path, 5*time.Millisecond)
	}
	got, err := client.Run(ctx, "fetch", func(ctx context.Context) (string, error) {
		in.point()
		if in.isFirstTry(n.path) && strings.HasSuffix(n.path, "0") { // It is slow only the first time.
			select {
			case <-time.After(10 * time.Millisecond):
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
		if n.kind == "fail" {
			return "", client.NewError("failed-"+n.path, "it failed", nil)
		}
		return n.path, nil
	}, client.Input(n.path))
	if err == nil && got != n.path {
		in.observed.Store(n.path, "the result of "+got)
	}
	return err
}

func (in *interpreter) pay(path, observation string) error {
	in.observed.Store(path, observation)
	return client.Do(in.root, "pay-"+path+"-"+observation, func(ctx context.Context) error {
		in.point()
		in.mu.Lock()
		in.paid[path] = append(in.paid[path], observation)
		in.receipts[client.Step(ctx).IdempotencyKey] = true
		in.mu.Unlock()
		in.point()
		return nil
	}, client.Reconcile(func(ctx context.Context) (any, bool, error) {
		in.mu.Lock()
		defer in.mu.Unlock()
		return nil, in.receipts[client.Step(ctx).IdempotencyKey], nil
	}))
}

func (r *trial) workflow(program node) func(context.Context) (map[string][]string, error) {
	return func(ctx context.Context) (map[string][]string, error) {
		in := &interpreter{trial: r, root: ctx}
		_ = in.run(ctx, program) // A halt sticks, and a failure has been observed.
		observed := map[string][]string{}
		for path, observation := range in.observed.Range {
			observed[path.(string)] = []string{observation.(string)}
		}
		return observed, nil
	}
}

func (r *trial) check(t *testing.T, what string, observed map[string][]string, err error) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	equal(t, what+": what was paid for", maps.Clone(r.paid), observed)
}

// The seed fixes the programs. How their steps interleave is up to the scheduler.
func TestGeneratedProgramsObserveTheSameWhereverTheyAreStopped(t *testing.T) {
	seeds := uint64(6)
	if os.Getenv("STEPKEEP_LONG") != "" {
		seeds = 200
	}
	for seed := range seeds {
		program := generate(rand.New(rand.NewPCG(seed, 0)), "n", 3)
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			f := start(t)
			t.Log(program)
			unloadAtEveryWait(f, program)
			point := 1
			for stopAtPoint(f, program, point) {
				point++
			}
		})
	}
}

// stopAtPoint crashes the program at odd points and shuts it down at even ones. It reports
// whether the program got that far.
func stopAtPoint(f *fixture, program node, point int) bool {
	r, c, workflowID := newTrial(point), f.dial(), fmt.Sprint("point-", point)
	ctx, shutDown := context.WithCancel(f.t.Context())
	defer shutDown()
	r.stop = shutDown
	if point%2 == 1 {
		r.stop = func() { _ = c.Close() }
	}
	_, _ = client.Execute(ctx, c, workflowID, r.workflow(program))
	_ = c.Close()
	stopped := r.points >= point

	r.stop = func() {}
	observed, err := client.Execute(f.t.Context(), f.Client(), workflowID, r.workflow(program))
	r.check(f.t, workflowID, observed, err)
	return stopped
}

func unloadAtEveryWait(f *fixture, program node) {
	r, w := newTrial(0), client.NewWorker(f.Client(), client.IdleTime(0))
	client.Register(w, "job", func(ctx context.Context, _ any) (map[string][]string, error) {
		return r.workflow(program)(ctx)
	}, client.MaxCrashes(math.MaxInt))
	_, drain := serveOn(f.t, w)
	must(f.t, f.Client().Start(f.t.Context(), "job", id, nil))
	observed, err := client.Await[map[string][]string](f.t.Context(), f.Client(), id)
	r.check(f.t, "in a worker", observed, err)
	must(f.t, drain())
}
