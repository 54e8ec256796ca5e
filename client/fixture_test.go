package client_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestMain(m *testing.M) {
	// Several tests wait out a real timeout, so more run at once than there are cores.
	// The command line can still overrule this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// id is the workflow of a test, which has a sidecar to itself.
const id = "w"

const (
	running   = pb.WorkflowState_WORKFLOW_STATE_RUNNING
	pending   = pb.WorkflowState_WORKFLOW_STATE_PENDING
	waiting   = pb.WorkflowState_WORKFLOW_STATE_WAITING
	parked    = pb.WorkflowState_WORKFLOW_STATE_PARKED
	completed = pb.WorkflowState_WORKFLOW_STATE_COMPLETED
	failed    = pb.WorkflowState_WORKFLOW_STATE_FAILED
	canceled  = pb.WorkflowState_WORKFLOW_STATE_CANCELED
)

var (
	errBoom = errors.New("boom")
	quickly = client.Retry(client.RetryPolicy{InitialDelay: time.Millisecond})
)

type fixture struct {
	*sidecartest.Sidecar
	t *testing.T
}

func start(t *testing.T) *fixture {
	t.Parallel()
	return &fixture{sidecartest.Start(t), t}
}

// dial returns a client that stands for another process.
func (f *fixture) dial(opts ...client.DialOption) *client.Client { return dial(f.t, f.Addr(), opts...) }

func dial(t *testing.T, addr string, opts ...client.DialOption) *client.Client {
	t.Helper()
	c, err := client.Dial(addr, append([]client.DialOption{client.Logger(slog.New(slog.NewTextHandler(t.Output(), nil)))}, opts...)...)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// execute executes the test's workflow, for a function with no result.
func execute(ctx context.Context, c *client.Client, fn func(context.Context) error, opts ...client.WorkflowOption) error {
	_, err := client.Execute(ctx, c, id, func(ctx context.Context) (any, error) { return nil, fn(ctx) }, opts...)
	return err
}

func (f *fixture) execute(fn func(context.Context) error, opts ...client.WorkflowOption) error {
	return execute(f.t.Context(), f.Client(), fn, opts...)
}

// partly runs fn as an execution that then shuts down, and leaves the workflow pending.
func (f *fixture) partly(fn func(context.Context), opts ...client.WorkflowOption) {
	f.t.Helper()
	ctx, shutDown := context.WithCancel(f.t.Context())
	defer shutDown()
	wantIs(f.t, execute(ctx, f.Client(), func(ctx context.Context) error {
		fn(ctx)
		shutDown()
		return nil
	}, opts...), context.Canceled)
}

// twice calls fn in a first execution and, after a restart of the sidecar, in a replay.
func (f *fixture) twice(fn func(context.Context)) {
	f.t.Helper()
	f.partly(fn)
	f.Restart()
	f.partly(fn)
}

// launch executes the workflow in the background, and returns a function that waits for it.
func (f *fixture) launch(fn func(context.Context) error, opts ...client.WorkflowOption) (wait func() error) {
	return background(func() error { return f.execute(fn, opts...) })
}

// dieWaiting runs fn as an execution that vanishes once these steps wait.
func (f *fixture) dieWaiting(fn func(context.Context) error, stepIDs ...string) {
	f.t.Helper()
	c := f.dial()
	wait := background(func() error { return execute(f.t.Context(), c, fn) })
	f.AwaitWaiting(id, stepIDs...)
	_ = c.Close()
	wantIs(f.t, wait(), client.ErrClosed)
	poll.Until(f.t, "the lease is free", func() bool { return f.workflow().GetOwner() == "" })
}

func (f *fixture) events() []*pb.Event {
	f.t.Helper()
	resp, err := f.Operator().ListEvents(f.t.Context(), &pb.ListEventsRequest{WorkflowId: id, PageSize: 1000})
	must(f.t, err)
	return resp.GetEvents()
}

// together runs functions at once, and joins their errors.
func together(fns ...func() error) (err error) {
	var waits []func() error
	for _, fn := range fns {
		waits = append(waits, background(fn))
	}
	for _, wait := range waits {
		err = errors.Join(err, wait())
	}
	return err
}

// errOf drops a result.
func errOf[T any](_ T, err error) error { return err }

// crash runs fn as an execution that vanishes when it calls die, and returns
// once the sidecar has noticed.
func (f *fixture) crash(fn func(ctx context.Context, die func()) error, opts ...client.WorkflowOption) {
	f.t.Helper()
	c := f.dial()
	err := execute(f.t.Context(), c, func(ctx context.Context) error { return fn(ctx, func() { _ = c.Close() }) }, opts...)
	wantIs(f.t, err, client.ErrClosed)
	poll.Until(f.t, "the lease is free", func() bool { return f.workflow().GetOwner() == "" })
}

func (f *fixture) get() *pb.GetWorkflowResponse { return f.getOther(id) }

func (f *fixture) getOther(workflowID string) *pb.GetWorkflowResponse {
	f.t.Helper()
	resp, err := f.Operator().GetWorkflow(f.t.Context(), &pb.GetWorkflowRequest{WorkflowId: workflowID})
	must(f.t, err)
	return resp
}

func (f *fixture) workflow() *pb.Workflow { return f.get().GetWorkflow() }

func (f *fixture) wantState(want pb.WorkflowState) {
	f.t.Helper()
	equal(f.t, "the workflow's state", f.workflow().GetState(), want)
}

func (f *fixture) wantParked(want pb.ParkReason) {
	f.t.Helper()
	f.wantState(parked)
	equal(f.t, "the reason for parking", f.workflow().GetPark().GetReason(), want)
}

// step returns nil if the sidecar has no such step.
func (f *fixture) step(stepID string) *pb.GetStepResponse {
	resp, _ := f.Operator().GetStep(f.t.Context(), &pb.GetStepRequest{WorkflowId: id, StepId: stepID})
	return resp
}

func (f *fixture) wantStep(stepID string, want pb.StepState) {
	f.t.Helper()
	equal(f.t, "the state of step "+stepID, f.step(stepID).GetStep().GetState(), want)
}

func (f *fixture) awaitRunning(stepID string) {
	f.t.Helper()
	poll.Until(f.t, "step "+stepID+" is running", func() bool {
		found, _ := f.Operator().GetStep(f.t.Context(), &pb.GetStepRequest{WorkflowId: id, StepId: stepID})
		return found.GetStep().GetState() == pb.StepState_STEP_STATE_RUNNING
	})
}

func (f *fixture) stepIDs() (ids []string) {
	f.t.Helper()
	resp, err := f.Operator().ListSteps(f.t.Context(), &pb.ListStepsRequest{WorkflowId: id})
	must(f.t, err)
	for _, step := range resp.GetSteps() {
		ids = append(ids, step.GetStepId())
	}
	return ids
}

func (f *fixture) resume(stepIDs ...string) error {
	_, err := f.Operator().ResumeWorkflow(f.t.Context(), &pb.ResumeWorkflowRequest{WorkflowId: id, StepIds: stepIDs})
	return err
}

func (f *fixture) pause() {
	_, err := f.Operator().PauseWorkflow(f.t.Context(), &pb.PauseWorkflowRequest{WorkflowId: id})
	ok(f.t, err)
}

func (f *fixture) cancel(reason string) {
	_, err := f.Operator().CancelWorkflow(f.t.Context(), &pb.CancelWorkflowRequest{WorkflowId: id, Reason: reason})
	ok(f.t, err)
}

func (f *fixture) resolve(stepID string, req *pb.ResolveStepRequest) {
	f.t.Helper()
	req = proto.CloneOf(req) // Parallel subtests may share it.
	req.WorkflowId, req.StepId = id, stepID
	_, err := f.Operator().ResolveStep(f.t.Context(), req)
	must(f.t, err)
}

// A counter counts the runs of step bodies.
type counter struct{ atomic.Int32 }

// then returns a body that counts itself and returns err.
func (c *counter) then(err error) func(context.Context) error {
	return func(context.Context) error {
		c.Add(1)
		return err
	}
}

func (c *counter) want(t *testing.T, n int) {
	t.Helper()
	equal(t, "the count", int(c.Load()), n)
}

// giving returns a body that counts itself and returns v.
func giving[T any](c *counter, v T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) {
		c.Add(1)
		return v, nil
	}
}

func nothing(context.Context) error { return nil }

func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func stepID(ctx context.Context) (string, error) { return client.Step(ctx).ID, nil }

func forbidden(t *testing.T) func(context.Context) error {
	return func(ctx context.Context) error {
		t.Errorf("code ran that must not (step %q)", client.Step(ctx).ID)
		return nil
	}
}

// background runs fn in a goroutine, and returns a function that waits for it.
func background(fn func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return func() error { return <-done }
}

// A logbook collects what a client logs.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *logbook) await(t *testing.T, text string) {
	t.Helper()
	poll.Until(t, "the log says "+text, func() bool { return strings.Contains(l.String(), text) })
}
