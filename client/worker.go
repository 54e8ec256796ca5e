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

// retakeDelay keeps a worker from taking at once what it has just had to give up.
const retakeDelay = 2 * time.Second

// probation is held while a workflow runs that one more crash would park, until it
// has shown that it can go on. There is one for the process, since that is what a
// poison workflow kills: those that died with it get their last chance without it.
var probation = make(chan struct{}, 1)

// A Worker runs workflows that it is offered: new ones, those whose owner died,
// and those whose wait has ended. It opens no port.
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
	// bind returns the function for one input, or why the input does not fit.
	bind func(input *value) (func(context.Context) (outcome, error), error)
}

// A WorkerOption adjusts a [Worker].
type WorkerOption func(*workerSettings)

// Concurrency sets how many workflows the worker runs at once. The default is 64.
func Concurrency(n int) WorkerOption { return func(s *workerSettings) { s.concurrency = n } }

// IdleTime sets how long a workflow may wait, with no step body running, before
// it is unloaded. Its waits then return [ErrSuspended], its function returns and
// its defers run. It holds no goroutine or lease until a wait ends, and is then
// replayed. The default is 5 seconds.
//
// The branches of a [Race] or a [Map] keep it loaded until each waits. A goroutine
// of your own does so only in a step, so it must not take this long between two.
//
// A wait under a context that the workflow can cancel, as from [context.WithCancel], keeps it
// loaded too, since a timer may do so. It then no longer counts towards [Concurrency].
func IdleTime(d time.Duration) WorkerOption { return func(s *workerSettings) { s.idle = d } }

// DrainTime sets how long running step bodies get to finish once [Worker.Serve]'s
// context is done, before theirs are canceled. The default is 20 seconds.
func DrainTime(d time.Duration) WorkerOption { return func(s *workerSettings) { s.drain = d } }

// NewWorker returns a worker with no functions. [Register] them, then call [Worker.Serve].
func NewWorker(c *Client, opts ...WorkerOption) *Worker {
	w := &Worker{c: c, settings: workerSettings{concurrency: 64, idle: 5 * time.Second, drain: 20 * time.Second}}
	for _, opt := range opts {
		opt(&w.settings)
	}
	return w
}

// Register has w run fn for the workflows of a name. A name may be registered once
// for each [Version]. Of the options it also takes [UpgradeFrom], [LeaseTTL],
// [MaxCrashes], [Budget], [Renamed] and [Removed]. A mistake here is reported by [Worker.Serve].
//
// A workflow whose input does not fit In parks with [ErrMismatch]. One with no
// input gets the zero In.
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
	w.err = cmp.Or(w.err, f.check("Register", "Version", "UpgradeFrom", "LeaseTTL", "MaxCrashes", "Budget", "Renamed", "Removed"),
		checked(limit.ID("the name of a registered workflow", name, limit.Name)),
		checkType("the input of "+name, reflect.TypeFor[In]()), checkType("the result of "+name, reflect.TypeFor[Out]()))
	// The sidecar would say so only when a workflow is opened, where nobody hears it.
	if ttl := f.leaseTTL.AsDuration(); f.leaseTTL != nil && (ttl < limit.MinLeaseTTL || ttl > limit.MaxLeaseTTL) {
		w.err = cmp.Or(w.err, invalid("workflow %q has a LeaseTTL of %v, which must be from %v to %v", name, ttl, limit.MinLeaseTTL, limit.MaxLeaseTTL))
	}
	if slices.ContainsFunc(w.functions, func(g *function) bool { return g.name == name && g.version == f.version }) {
		w.err = cmp.Or(w.err, invalid("workflow %q is registered twice for version %q", name, f.version))
	}
	if w.serving {
		panic("client.Register was called after Serve")
	}
	w.functions = append(w.functions, f)
}

// Serve runs workflows until ctx is done, and then drains: running step bodies
// finish, no new step begins, and each workflow is released for another worker
// with no crash counted. It then returns nil. To drain on SIGTERM, pass a context
// from signal.NotifyContext.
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

	open, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	work, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	s.accepting = open
	s.working = work
	var intake sync.WaitGroup
	for _, loop := range []func() error{s.announce, s.takeWork, s.takeLastChances} {
		intake.Go(func() { stop(loop()) })
	}
	intake.Wait()

	defer time.AfterFunc(w.settings.drain, giveUp).Stop()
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
	// accepting is done once the drain begins, and work once it is out of time.
	accepting, working context.Context
}

func (s *workerRun) awaitWork(most int, lastChance bool) ([]*pb.Offer, error) {
	req := &pb.AwaitWorkRequest{Registrations: s.registrations, Limit: uint32(min(most, math.MaxInt32)), LastChance: lastChance}
	reply, err := s.c.call(s.accepting, &pb.Call{Request: &pb.Call_AwaitWork{AwaitWork: req}})
	return reply.GetAwaitWork().GetOffers(), err
}

// announce shows operators that the worker is there even while it is full.
func (s *workerRun) announce() error {
	_, err := s.awaitWork(0, false)
	return err
}

// acquire takes a place in each semaphore, unless the drain begins first.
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

// awaitRoom is take for a caller that only has to know that there is a place.
func (s *workerRun) awaitRoom(semaphore chan struct{}) bool {
	room := s.acquire(semaphore)
	if room {
		<-semaphore
	}
	return room
}

func (s *workerRun) takeWork() error {
	for s.awaitRoom(s.slots) {
		offers, err := s.awaitWork(max(1, cap(s.slots)-len(s.slots)), false)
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

func (s *workerRun) takeLastChances() error {
	// A full worker must not sit on the probation, which other workers share.
	for s.awaitRoom(s.slots) && s.awaitRoom(probation) {
		offers, err := s.awaitWork(1, true)
		if err != nil {
			return err
		}
		if s.acquire(s.slots, probation) {
			s.running.Go(func() { s.run(offers[0], sync.OnceFunc(func() { <-probation })) })
		}
	}
	return nil
}

// run executes an offered workflow. cleared is called once it has made headway.
func (s *workerRun) run(offer *pb.Offer, endProbation func()) {
	held := &concurrencySlot{slots: s.slots}
	defer held.release()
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
	opened, err := s.c.open(s.accepting, req, true)
	if err == nil {
		x := s.c.newExecution(s.working, id, opened, &idleTracker{
			idleTime:     s.settings.idle,
			endProbation: endProbation,
			accepting:    s.accepting,
			slot:         held,
		})
		defer context.AfterFunc(s.accepting, x.drain)()
		_, err = x.run(func(ctx context.Context) (outcome, error) { return f.call(ctx, x, opened.GetInput()) })
	} else if wouldRecur(err) {
		_ = sleep(s.accepting, retakeDelay)
	}
	if _, failed := errors.AsType[*WorkflowError](err); failed || errors.Is(err, ErrParked) || wouldRecur(err) && s.accepting.Err() == nil {
		log.Warn("a workflow did not complete", "workflow", id, "reason", summarize(err))
	}
}

// summarize leaves out the text of a workflow's error, which may hold its data.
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
