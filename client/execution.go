package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/deadline"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/script"
)

// An execution is one run of a workflow function under one lease.
//
// A halt ends an execution with no outcome: no further step begins, and whatever the function
// returns is not recorded. The workflow is left for a later execution.
type execution struct {
	c     *Client
	id    string
	lease string
	ttl   time.Duration
	root  *frame
	// idleTracker is nil unless a worker runs the execution.
	idleTracker    *idleTracker
	startedVersion string
	// resumed is set if the workflow had outcomes on record when the execution began.
	resumed bool
	// replays is set if it had any steps, with an outcome or not.
	replays bool
	// script is set if the execution is one call of "stepkeep step" in a shell script.
	script *script.Step

	// caller is the context that Execute was given.
	caller context.Context
	// ctx is the workflow function's context. It is done when the caller's is, and once the
	// execution is fenced.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// leaseCtx is done once the execution has given up its lease.
	leaseCtx  context.Context
	dropLease context.CancelFunc
	// background counts the goroutines that run until leaseCtx is done.
	background sync.WaitGroup
	replay     *replay
	order      order
	workload   workload
	timeouts   timeouts
	progress   progress
	recheck    recheck
	permits    permits
	// restores counts the restores of environments that are under way.
	restores atomic.Int32
	// cancelsLate is set once a replay has waited in vain for the code to cancel a step again.
	cancelsLate atomic.Bool
	// serials numbers the execution's calls, so that the sidecar can recognize a delayed duplicate.
	serials atomic.Uint64

	mu sync.Mutex
	// halting is the first halt. The next four fields say how to close the workflow after it.
	halting    error
	mismatched *pb.Mismatch
	faulted    *pb.EnvironmentFault
	rewinding  *pb.RewindRequest
	panicked   bool
	// returned is set once the workflow function has returned.
	returned bool
	// awaits has the steps that are blocked in a wait, each with the function that ends its wait.
	awaits  map[*step]context.CancelCauseFunc
	renewal *time.Timer
}

func (c *Client) newExecution(ctx context.Context, id string, opened opening, tracker *idleTracker) *execution {
	x := &execution{
		c:              c,
		id:             id,
		lease:          opened.GetLease(),
		ttl:            opened.GetLeaseTtl().AsDuration(),
		idleTracker:    tracker,
		startedVersion: opened.GetStartedVersion(),
	}
	x.root = &frame{x: x}
	x.caller = ctx
	x.ctx, x.cancel = context.WithCancelCause(ctx)
	x.leaseCtx, x.dropLease = context.WithCancel(context.Background())
	x.resumed = opened.GetRecordedSteps() > 0
	x.replays = opened.GetReplaySequence() != 0
	x.permits.held = newPermit(opened.GetPermit(), opened.sent)
	x.script = script.StepOf(ctx)
	x.progress.x = x
	x.progress.live = !x.resumed
	x.replay = newReplay()
	x.recheck.open(opened.OpenWorkflowResponse)
	if through := opened.GetReplaySequence(); through != 0 && x.script == nil {
		x.replay.read(x, through)
	}
	x.mu.Lock()
	x.renewal = time.AfterFunc(x.ttl/3, x.renew)
	x.mu.Unlock()
	c.mu.Lock()
	c.executions[x.lease] = x
	c.mu.Unlock()
	return x
}

// run calls the workflow function, closes the workflow, and returns its outcome.
func (x *execution) run(fn func(context.Context) (outcome, error)) (value, error) {
	defer x.stop()
	returned := false
	defer func() {
		if !returned {
			x.crash()
		}
	}()
	defer context.AfterFunc(x.ctx, x.order.stop)()
	top := &position{frame: x.root, base: x.ctx, goroutines: &goroutineLog{owner: goroutineID()}}
	ctx := deadline.Managed(deadline.Given(x.ctx), context.Background())
	o, err := fn(top.in(ctx))
	returned = true
	if err == nil && x.stopped() == nil {
		x.awaitEffects()
	}
	x.endAwaits()
	x.root.close()
	x.progress.flush()
	if err := x.rewind(); err != nil {
		return value{}, err
	}

	// A function that saw its context done may have stopped early, whatever it returned.
	halt := x.stopped()
	if isInterruption(err) {
		halt = cmp.Or(halt, err)
	}
	if halt != nil {
		x.release(halt)
		return value{}, halt
	}
	return x.end(o, err)
}

// stopped returns an error if what the workflow function returns must not be recorded.
func (x *execution) stopped() error { return cmp.Or(x.halted(), x.drained(), x.ctx.Err()) }

// end records the workflow's outcome: failed if that is not nil, and otherwise o.
func (x *execution) end(o outcome, failed error) (value, error) {
	var failedStepIDs []string
	if failed != nil {
		o.failure, failedStepIDs = recordWorkflowError(failed)
	}
	_, err := withGrace(x.ctx, len(o.value.bytes), func(ctx context.Context) (*pb.Reply, error) {
		req := &pb.CloseWorkflowRequest{Lease: x.lease, FailedStepIds: failedStepIDs}
		call := &pb.Call{Request: &pb.Call_CloseWorkflow{CloseWorkflow: req}}
		if o.failure != nil {
			req.Outcome = &pb.CloseWorkflowRequest_Error{Error: o.failure}
			return x.call(ctx, call)
		}
		req.UnreachedStepIds = x.replay.unreachedEffects()
		return x.c.callWith(ctx, x.id, call, o.value, x.call)
	})
	switch {
	case errors.Is(err, ErrInvalid) && o.failure == nil:
		return x.end(outcome{failure: &pb.Error{Code: codeUnencodable, Message: err.Error()}}, nil)
	case err != nil:
		x.release(err)
		return value{}, err
	case o.failure != nil:
		return value{}, workflowError(x.id, o.failure)
	}
	return o.value, nil
}

// recordWorkflowError returns the recorded form of a workflow function's error, and the IDs of
// the failed steps that the error wraps. The first of those steps is recorded as its cause.
func recordWorkflowError(err error) (failure *pb.Error, failedStepIDs []string) {
	failure = record(err)
	for i, cause := range failedSteps(err) {
		if i == limit.FailedSteps || limit.ID("", cause.Step, limit.StepID) != nil {
			break
		}
		if i == 0 {
			failure.Cause = &pb.StepError{StepId: cause.Step, Error: cause.recorded()}
		}
		failedStepIDs = append(failedStepIDs, cause.Step)
	}
	return failure, failedStepIDs
}

// release closes the workflow with no outcome, and so frees its lease. If that call fails, the
// lease expires by itself.
func (x *execution) release(why error) {
	// If the function returned an interruption that it caused itself, a worker would run it into
	// the same end for ever. Reporting a crash puts a bound on that.
	cutItselfOff := x.idleTracker != nil && isInterruption(why) && x.ctx.Err() == nil
	if x.idleTracker != nil && wouldRecur(why) && !cutItselfOff {
		_ = sleep(x.idleTracker.accepting, retakeDelay)
	}
	req := &pb.CloseWorkflowRequest{Lease: x.lease}
	x.mu.Lock()
	switch {
	case x.panicked || cutItselfOff:
		req.Outcome = &pb.CloseWorkflowRequest_Crashed{Crashed: true}
	case x.mismatched != nil:
		req.Outcome = &pb.CloseWorkflowRequest_Mismatch{Mismatch: x.mismatched}
	case x.faulted != nil:
		req.Outcome = &pb.CloseWorkflowRequest_EnvironmentFault{EnvironmentFault: x.faulted}
	case x.idleTracker != nil && x.idleTracker.suspension != nil:
		req.Outcome = &pb.CloseWorkflowRequest_Suspend{Suspend: x.idleTracker.suspension}
	}
	x.mu.Unlock()
	send := func(ctx context.Context) (*pb.Reply, error) {
		return x.call(ctx, &pb.Call{Request: &pb.Call_CloseWorkflow{CloseWorkflow: req}})
	}
	if x.idleTracker != nil { // A worker has no caller that waits, and an expired lease would count as a crash.
		_, _ = withGrace(x.idleTracker.accepting, 0, send)
		return
	}
	ctx, cancel := context.WithTimeout(x.leaseCtx, shutdownGrace)
	defer cancel()
	_, _ = send(ctx)
}

var errPanicked = errors.New("a step of the workflow panicked")

// runUserCode calls a body or a Reconcile function. A panic there halts the execution even if it is
// recovered, and an enclosing body that recovers it has no outcome.
func (s *step) runUserCode(code func()) {
	returned := false
	defer func() {
		if !returned {
			s.x.notePanic()
			s.frame.halted.Store(true)
		}
	}()
	code()
	returned = true
}

func (x *execution) notePanic() {
	x.mu.Lock()
	x.panicked = true
	x.mu.Unlock()
	_ = x.halt(errPanicked)
}

// crash releases the workflow while a panic unwinds. It first gives the steps in other goroutines a
// moment to be recorded.
func (x *execution) crash() {
	x.notePanic()
	x.cancel(errPanicked)
	waiting, done := context.WithCancel(x.leaseCtx)
	go func() {
		defer done()
		x.root.close()
	}()
	_ = sleep(waiting, shutdownGrace)
	x.release(errPanicked)
}

// stop ends the execution's timers and goroutines, once its workflow is closed.
func (x *execution) stop() {
	x.c.mu.Lock()
	delete(x.c.executions, x.lease)
	x.c.mu.Unlock()
	x.mu.Lock()
	x.dropLease()
	x.renewal.Stop()
	if x.idleTracker != nil && x.idleTracker.timer != nil {
		x.idleTracker.timer.Stop()
	}
	x.mu.Unlock()
	x.cancel(nil)
	x.order.stop()
	x.background.Wait()
	x.c.deltas.bases.Forget(x.id)
}

// spawn runs fn in the background, unless the lease has been given up.
func (x *execution) spawn(fn func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.leaseCtx.Err() == nil {
		x.background.Go(fn)
	}
}

// renew renews the lease in the background. The reply is also how the execution learns that
// it has lost the lease, or that its workflow was canceled or rewound.
func (x *execution) renew() {
	x.spawn(func() {
		req := &pb.RenewLeaseRequest{Lease: x.lease}
		reply, err := x.c.call(x.leaseCtx, &pb.Call{Request: &pb.Call_RenewLease{RenewLease: req}})
		if errors.Is(err, ErrLeaseLost) || errors.Is(err, ErrRewound) || errors.Is(err, ErrForbidden) {
			x.abort(err)
			x.cancel(err) // Running bodies must stop, since the lease will pass to another owner.
			return
		}
		if reply.GetRenewLease().GetState() == pb.WorkflowState_WORKFLOW_STATE_CANCELED {
			x.abort(refused(refusal.New(pb.Reason_REASON_CANCELED, "workflow %q was canceled", x.id)))
		}
		x.renewIn(x.ttl / 3)
	})
}

func (x *execution) renewIn(d time.Duration) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.leaseCtx.Err() == nil {
		x.renewal.Reset(d)
	}
}

// halted returns the halt, if there has been one.
func (x *execution) halted() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.halting
}

// halt keeps new steps from beginning, and ends every wait. It returns the execution's first halt,
// which no later one replaces. Running bodies go on so that they can be recorded, unless err fences
// the execution.
func (x *execution) halt(err error) error {
	x.mu.Lock()
	x.halting = cmp.Or(x.halting, err)
	first := x.halting
	for _, end := range x.awaits {
		end(first)
	}
	x.mu.Unlock()
	x.order.stop()
	if isFenced(err) {
		x.cancel(err)
	}
	return first
}

// isFenced reports whether an error means that the workflow is no longer this execution's to work
// on.
func isFenced(err error) bool {
	return errors.Is(err, ErrLeaseLost) || errors.Is(err, ErrCanceled) || errors.Is(err, ErrClosed) || errors.Is(err, ErrRewound)
}

// abort is halt for a caller that has no use for the first halt.
func (x *execution) abort(err error) { _ = x.halt(err) }

// mismatch returns the halt for a recorded result that the code cannot use. With no stepID, it is
// the workflow's input that the code cannot use.
func (x *execution) mismatch(stepID string, why error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.mismatched == nil {
		x.mismatched = &pb.Mismatch{StepId: stepID, Message: limit.Clip(why.Error(), limit.Note)}
	}
	message := fmt.Sprintf("step %q of workflow %q does not match its record: %v; run the code that recorded it", stepID, x.id, why)
	if stepID == "" {
		message = fmt.Sprintf("the input of workflow %q does not fit its code: %v", x.id, why)
	}
	return refused(&refusal.Error{Reason: pb.Reason_REASON_MISMATCH, Park: pb.ParkReason_PARK_REASON_MISMATCH, Message: message})
}

// await blocks until it is worth calling BeginStep again for a waiting step.
func (x *execution) await(ctx context.Context, s *step) error {
	cancelable := x.idleTracker != nil && deadline.Cancelable(ctx)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	x.mu.Lock()
	s.cancelable = cancelable
	if x.awaits == nil {
		x.awaits = map[*step]context.CancelCauseFunc{}
	}
	x.awaits[s] = end
	functionReturned := x.returned || s.frame.pastItsTurn()
	if x.halting != nil {
		end(x.halting)
	} else if functionReturned && !s.frame.inBody() {
		end(s.leftBehind())
	} else if err := s.frame.draining(); err != nil {
		end(err)
	}
	task := positionOf(ctx).task
	task.addWaits(+1)
	x.mu.Unlock()
	x.addActive(-1)

	req := &pb.AwaitStepRequest{Lease: x.lease, StepId: s.id}
	_, err := x.c.call(ctx, &pb.Call{Request: &pb.Call_AwaitStep{AwaitStep: req}})
	x.addActive(+1)
	x.mu.Lock()
	delete(x.awaits, s)
	task.addWaits(-1)
	x.mu.Unlock()
	if x.idleTracker != nil {
		x.idleTracker.slot.reacquire(x.ctx, x.idleTracker.accepting)
	}
	return err
}

// endAwaits ends the waits that the workflow function has left behind in goroutines. A wait inside
// a running body goes on, since Execute waits for that body.
func (x *execution) endAwaits() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.returned = true
	x.endOuterAwaits((*step).leftBehind)
}

// endAwaitsIn is endAwaits for a turn of a Loop.
func (x *execution) endAwaitsIn(f *frame) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f.returned = true
	for s, end := range x.awaits {
		if s.frame.pastItsTurn() && !s.frame.inBody() {
			end(s.leftBehind())
		}
	}
}

// endOuterAwaits ends the waits that are outside any body. The caller must hold x.mu.
func (x *execution) endOuterAwaits(why func(*step) error) {
	for s, end := range x.awaits {
		if !s.frame.inBody() {
			end(why(s))
		}
	}
}

// leftBehind returns the error for a wait whose function has returned. The caller must hold x.mu.
func (s *step) leftBehind() error {
	err := invalid("step %q was still waiting when its function returned", s.id)
	if s.frame.pastItsTurn() {
		return leftInTurnError{err}
	}
	return err
}

// A leftInTurnError ends a wait whose turn of a Loop has returned. The workflow goes on without
// that wait.
type leftInTurnError struct{ error }

func (e leftInTurnError) Unwrap() error { return e.error }

// recorded converts an outcome that the sidecar sent. It downloads a large result.
func (x *execution) recorded(ctx context.Context, sent *pb.Outcome) (o outcome, err error) {
	o = outcome{failure: sent.GetError(), sequence: sent.GetSequence(), previous: sent.GetPreviousStepId()}
	if o.failure == nil {
		o.value, err = x.c.fetchBase(ctx, x.id, sent.GetResult())
	}
	return o, err
}
