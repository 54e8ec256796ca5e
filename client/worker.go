package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/shell"
)

// retakeDelay is how long a worker holds on to a workflow that it cannot run. Without it, the
// sidecar would offer the workflow again at once.
const retakeDelay = 2 * time.Second

// probation is a semaphore that a workflow holds if one more crash would park it. The workflow
// releases it once it has made progress.
//
// A poison workflow kills the whole process, and every workflow in that process counts a crash.
// Running one suspect at a time in the process keeps the innocent ones from being parked with it.
var probation = make(chan struct{}, 1)

// A Worker runs the workflows that the sidecar offers it: new ones, those whose owner has died, and
// those whose wait has ended. It dials out, and opens no port.
type Worker struct {
	c        *Client
	settings workerSettings

	mu        sync.Mutex
	functions []*function
	err       error // the first misuse of Register
	serving   bool
}

type workerSettings struct {
	concurrency int
	idle, drain time.Duration
}

// A function is a registered workflow function.
type function struct {
	*workflowSettings
	// bind decodes an input, and returns the function applied to it. It fails if the input does not
	// fit.
	bind func(input *value) (func(context.Context) (outcome, error), error)
}

// A WorkerOption adjusts a [Worker].
type WorkerOption func(*workerSettings)

// Concurrency sets how many workflows the worker runs at once. The default is 64.
func Concurrency(n int) WorkerOption { return func(s *workerSettings) { s.concurrency = n } }

// IdleTime sets how long a workflow may wait, with no step body running, before the worker unloads
// it. The default is 5 seconds.
//
// To unload a workflow, the worker makes its waits return [ErrSuspended]. The function then
// returns, and its deferred calls run. The workflow holds no goroutine and no lease until one of
// its waits ends. It is then replayed.
//
// A [Race] or a [Map] keeps the workflow loaded until all its branches wait. A goroutine that you
// start keeps it loaded only while that goroutine is in a step. Such a goroutine must therefore
// take less than d between two steps.
//
// A wait whose context the workflow can cancel, as with [context.WithCancel], also keeps the
// workflow loaded, since a timer may cancel it. After d, that workflow no longer counts towards
// [Concurrency].
func IdleTime(d time.Duration) WorkerOption { return func(s *workerSettings) { s.idle = d } }

// DrainTime sets how long running step bodies get to finish once the context of [Worker.Serve] is
// done. After that time their contexts are canceled. The default is 20 seconds.
func DrainTime(d time.Duration) WorkerOption { return func(s *workerSettings) { s.drain = d } }

// NewWorker returns a worker with no functions. [Register] them, then call [Worker.Serve].
func NewWorker(c *Client, opts ...WorkerOption) *Worker {
	w := &Worker{c: c, settings: workerSettings{concurrency: 64, idle: 5 * time.Second, drain: 20 * time.Second}}
	for _, opt := range opts {
		opt(&w.settings)
	}
	return w
}

// Register has w run fn for the workflows of a name. A name may be registered once for each
// [Version]. Register also takes the options [UpgradeFrom], [LeaseTTL], [MaxCrashes], [Budget],
// [Renamed] and [Removed].
//
// If a workflow's input does not fit In, the workflow parks with [ErrMismatch]. A workflow with no
// input gets the zero In.
//
// A mistake in a registration is reported by [Worker.Serve]. Register panics if Serve has been
// called.
func Register[In, Out any](w *Worker, name string, fn func(context.Context, In) (Out, error), opts ...WorkflowOption) {
	f := &function{workflowSettings: newWorkflowSettings(opts)}
	f.name = name
	f.bind = func(input *value) (_ func(context.Context) (outcome, error), err error) {
		var in In
		if input != nil {
			in, err = decode[In](*input)
		}
		return recording(func(ctx context.Context) (Out, error) { return fn(ctx, in) }), err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = cmp.Or(
		w.err,
		f.check("Register", "Version", "UpgradeFrom", "LeaseTTL", "MaxCrashes", "Budget", "Renamed", "Removed"),
		checked(limit.ID("the name of a registered workflow", name, limit.Name)),
		checkType("the input of "+name, reflect.TypeFor[In]()),
		checkType("the result of "+name, reflect.TypeFor[Out]()),
		f.checkLeaseTTL(),
	)
	if slices.ContainsFunc(w.functions, func(g *function) bool { return g.name == name && g.version == f.version }) {
		w.err = cmp.Or(w.err, invalid("workflow %q is registered twice for version %q", name, f.version))
	}
	if w.serving {
		panic("client.Register was called after Serve")
	}
	w.functions = append(w.functions, f)
}

// checkLeaseTTL repeats a check of the sidecar's, which comes only when a workflow is opened.
// In a worker, nobody would see that refusal.
func (f *function) checkLeaseTTL() error {
	ttl := f.leaseTTL.AsDuration()
	if f.leaseTTL == nil || limit.MinLeaseTTL <= ttl && ttl <= limit.MaxLeaseTTL {
		return nil
	}
	return invalid("workflow %q has a LeaseTTL of %v, which must be from %v to %v", f.name, ttl, limit.MinLeaseTTL, limit.MaxLeaseTTL)
}

// Serve runs workflows until ctx is done. It then drains, and returns nil. To drain on SIGTERM,
// pass a context from signal.NotifyContext.
//
// During a drain, running step bodies finish and no new step begins. Each workflow is released for
// another worker, and no crash is counted.
//
// A panic in a workflow is logged, and counts as a crash of that workflow alone.
func (w *Worker) Serve(ctx context.Context) error {
	w.mu.Lock()
	w.serving = true
	s := &workerRun{Worker: w, functions: w.functions}
	err := w.err
	w.mu.Unlock()
	if err != nil || w.settings.concurrency < 1 || len(s.functions) == 0 {
		return cmp.Or(err, invalid("a worker needs a registered workflow, and a Concurrency of at least 1"))
	}
	for _, f := range s.functions {
		s.registrations = append(s.registrations, &pb.Registration{Name: f.name, Version: f.version, UpgradeFrom: f.upgradeFrom})
	}
	s.slots = make(chan struct{}, w.settings.concurrency)

	accepting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	working, cancelBodies := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelBodies()
	s.accepting = accepting
	s.working = working
	var intake sync.WaitGroup
	for _, loop := range []func() error{s.announce, s.takeWork, s.takeLastChances} {
		intake.Go(func() { stop(loop()) })
	}
	intake.Wait()

	drainTimer := time.AfterFunc(w.settings.drain, cancelBodies)
	defer drainTimer.Stop()
	s.running.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(s.accepting)
}

// A workerRun is one call of Serve.
type workerRun struct {
	*Worker
	functions     []*function
	registrations []*pb.Registration
	slots         chan struct{}
	running       sync.WaitGroup
	// accepting is done once the drain begins. working is done once the drain is out of time.
	accepting, working context.Context
}

func (s *workerRun) awaitWork(most int, lastChance bool) ([]*pb.Offer, error) {
	req := &pb.AwaitWorkRequest{Registrations: s.registrations, Limit: uint32(min(most, math.MaxInt32)), LastChance: lastChance}
	reply, err := s.c.call(s.accepting, &pb.Call{Request: &pb.Call_AwaitWork{AwaitWork: req}})
	return reply.GetAwaitWork().GetOffers(), err
}

// announce keeps a call open that asks for no work. Operators then see the worker even while it is
// full.
func (s *workerRun) announce() error {
	_, err := s.awaitWork(0, false)
	return err
}

// acquire takes a slot in each semaphore. If the drain begins first, it takes none and returns
// false.
func (s *workerRun) acquire(semaphores ...chan struct{}) bool {
	for i, semaphore := range semaphores {
		select {
		case semaphore <- struct{}{}:
		case <-s.accepting.Done():
			for _, taken := range semaphores[:i] {
				<-taken
			}
			return false
		}
	}
	return true
}

// awaitRoom waits until a semaphore has a free slot, and leaves that slot free.
func (s *workerRun) awaitRoom(semaphore chan struct{}) bool {
	room := s.acquire(semaphore)
	if room {
		<-semaphore
	}
	return room
}

// takeWork runs the ordinary workflows that the sidecar offers.
func (s *workerRun) takeWork() error {
	for s.awaitRoom(s.slots) {
		free := cap(s.slots) - len(s.slots)
		offers, err := s.awaitWork(max(1, free), false)
		if err != nil {
			return err
		}
		for _, offer := range offers {
			if s.acquire(s.slots) {
				s.running.Go(func() { s.run(offer, func() {}) })
			}
		}
	}
	return nil
}

// takeLastChances runs, one at a time, the workflows that one more crash would park.
func (s *workerRun) takeLastChances() error {
	// A full worker must not hold the probation, which the process's other workers share.
	for s.awaitRoom(s.slots) && s.awaitRoom(probation) {
		offers, err := s.awaitWork(1, true)
		if err != nil {
			return err
		}
		if s.acquire(s.slots, probation) {
			endProbation := sync.OnceFunc(func() { <-probation })
			s.running.Go(func() { s.run(offers[0], endProbation) })
		}
	}
	return nil
}

// run executes an offered workflow, and then frees its slot.
func (s *workerRun) run(offer *pb.Offer, endProbation func()) {
	slot := &concurrencySlot{slots: s.slots}
	defer slot.release()
	defer endProbation()
	id := offer.GetWorkflowId()
	log := s.c.log
	defer func() {
		if p := recover(); p != nil {
			log.Error("a workflow panicked", "workflow", id, "panic", fmt.Sprint(p), "stack", string(debug.Stack()))
		}
	}()

	f := s.functions[offer.GetRegistration()]
	req := s.c.openRequest(id, f.workflowSettings)
	req.Offered = true
	req.WantsPermit = true
	opened, err := s.c.open(s.accepting, req, true)
	if err == nil {
		tracker := &idleTracker{idleTime: s.settings.idle, endProbation: endProbation, accepting: s.accepting, slot: slot}
		x := s.c.newExecution(s.working, id, opened, tracker)
		defer context.AfterFunc(s.accepting, x.drain)()
		_, err = x.run(func(ctx context.Context) (outcome, error) { return f.call(ctx, x, opened.GetInput()) })
	} else if wouldRecur(err) {
		_ = sleep(s.accepting, retakeDelay)
	}
	_, failed := errors.AsType[*WorkflowError](err)
	stuck := wouldRecur(err) && s.accepting.Err() == nil
	if failed || stuck || errors.Is(err, ErrParked) {
		log.Warn("a workflow did not complete", "workflow", id, "reason", summarize(err))
	}
}

// summarize describes an error for the log. It leaves out the text of a workflow's own error, which
// may hold the workflow's data.
func summarize(err error) string {
	if failed, ok := errors.AsType[*WorkflowError](err); ok {
		return "it failed; see why with: " + shell.Command("status", failed.Workflow)
	}
	return err.Error()
}

// wouldRecur reports whether a workflow that ended an execution with this error
// would be offered again at once, only to end in the same way.
func wouldRecur(err error) bool {
	for _, expected := range []error{nil, ErrSuspended, ErrParked, ErrLeaseLost, ErrCanceled, ErrBusy, ErrClosed, ErrRewound, errPanicked} {
		if errors.Is(err, expected) {
			return false
		}
	}
	return true
}

// call runs the function on a workflow's recorded input.
func (f *function) call(ctx context.Context, x *execution, recorded *pb.Value) (outcome, error) {
	var input *value
	if recorded != nil {
		v, err := x.c.fetch(ctx, x.id, recorded)
		if err != nil {
			return outcome{}, x.halt(err)
		}
		input = &v
	}
	fn, err := f.bind(input)
	if err != nil {
		return outcome{}, x.halt(x.mismatch("", err))
	}
	return fn(ctx)
}
