package client

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// A position says where in a workflow a context is. It travels as a value of that context.
type position struct {
	frame *frame
	// path is the prefix of the ID of a step called here. It is empty, or ends in a slash.
	path string
	// scoped is set if the code has added to the path with Scope.
	scoped bool
	// err is set if a scope on the way here had a bad name.
	err error
	// task is the innermost goroutine of a Map or a Race around this position, if any.
	task *task
	// base is the context that the SDK made for the workflow function or the innermost body.
	// If a step's context is done and this one is not, the workflow has cut the step off.
	base       context.Context
	goroutines *goroutineLog
}

// child returns the position of a function that the SDK calls from p.
func (p *position) child(f *frame, path string) *position {
	return &position{frame: f, path: path, task: p.task, base: p.base, goroutines: &goroutineLog{}}
}

type positionKey struct{}

// positionOf returns nil if ctx is outside any workflow.
func positionOf(ctx context.Context) *position {
	p, _ := ctx.Value(positionKey{}).(*position)
	return p
}

// in returns ctx with p as its position.
func (p *position) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, positionKey{}, p)
}

// outside returns ctx without its workflow.
func outside(ctx context.Context) context.Context { return (*position)(nil).in(ctx) }

// A frame is one run of a function in which steps are called: the workflow function, a step's body,
// a Map, a branch of a Race or a turn of a Loop. Each frame numbers the names of its steps afresh,
// so a nested step has the same ID on every attempt of its parent.
type frame struct {
	x *execution
	// step describes the innermost step whose body is running. It is zero outside any body.
	step StepInfo
	// parent is the ID of that step, or of the Map or Race that the frame is part of.
	parent string
	// outer is the frame that a Map, a race or a Loop was called in.
	outer *frame
	// loop is set in a turn's frame, to the ID of its Loop.
	loop string
	// body is the frame of the innermost step body: this frame itself, one around it, or nil.
	body *frame
	// caller is set in a body's frame, to the frame that its step was called in.
	caller *frame
	// mayBeRetried is set for a body that this execution may run again.
	mayBeRetried bool
	// managed is set in a Map or a Race.
	managed bool
	// branch is the innermost branch of a race that the frame is in, if any.
	branch *branch
	// reconciling is set in a Reconcile function, where no step may run.
	reconciling bool
	// halted is set once a Run in the frame has returned a halt. What the body
	// returns after that is not its outcome.
	halted atomic.Bool
	// returned is set in a turn's frame once the turn has returned. The execution's mutex guards
	// it.
	returned bool

	mu    sync.Mutex
	names map[string]*nameUse
	// called has the steps with an input that a body has called, if it may be retried.
	called []*pb.RecordedStep
	// closed is set once the frame's function has returned. No step may begin after that.
	closed bool
	// runs counts the calls that are under way.
	runs sync.WaitGroup
}

func (f *frame) inBody() bool { return f.step.ID != "" }

// pastItsTurn reports whether the frame belongs to a turn of a Loop that has returned. The caller
// must hold the execution's mutex.
func (f *frame) pastItsTurn() bool { return f != nil && (f.returned || f.outer.pastItsTurn()) }

// Scope returns a context in which each step's ID starts with name and a slash. Give each goroutine
// a scope of its own if the goroutines use the same step names with no [Input].
//
// Scopes are never numbered: the same name gives the same scope. If name is empty or malformed,
// every [Run] in the scope fails.
func Scope(ctx context.Context, name string) context.Context {
	p := positionOf(ctx)
	if p == nil {
		return ctx
	}
	scoped := *p
	scoped.path = p.path + stepid.Of(name) + "/"
	scoped.scoped = true
	if p.err == nil {
		scoped.err = checked(limit.ID("the name of a scope", name, limit.StepID))
	}
	return scoped.in(ctx)
}

// StepInfo describes the attempt that a context belongs to.
type StepInfo struct {
	// ID is the step's ID, with its scopes and number.
	ID string
	// Attempt counts from 1.
	Attempt int
	// IdempotencyKey is the same for every attempt of this step, and different
	// for every other step. Pass it to the destination.
	IdempotencyKey string
}

// Step describes the step whose body or Reconcile function was given ctx. Outside a step it returns
// the zero StepInfo.
func Step(ctx context.Context) StepInfo {
	if p := positionOf(ctx); p != nil {
		return p.frame.step
	}
	return StepInfo{}
}

// close refuses further steps and waits for those under way.
func (f *frame) close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.runs.Wait()
}
