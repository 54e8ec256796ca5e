package client

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// A position is where in a workflow a context is.
type position struct {
	frame *frame
	// path is the start of the ID of a step here: empty, or ending in a slash.
	path string
	// scoped is set if the code has added to the path, as a goroutine does for itself.
	scoped bool
	// err is set if a scope on the way here had a bad name.
	err error
	// task is the innermost goroutine of a Map or a Race that it is in, if any.
	task *task
	// base is the context that the SDK made for the workflow function or the innermost body.
	// If a step's context is done and this one is not, the workflow has cut the step off.
	base       context.Context
	goroutines *goroutineLog
}

// child returns the position of a function that the SDK calls from here.
func (p *position) child(f *frame, path string) *position {
	return &position{frame: f, path: path, task: p.task, base: p.base, goroutines: &goroutineLog{}}
}

type positionKey struct{}

func positionOf(ctx context.Context) *position {
	p, _ := ctx.Value(positionKey{}).(*position)
	return p
}

func (p *position) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, positionKey{}, p)
}

// outside returns ctx without its workflow.
func outside(ctx context.Context) context.Context { return (*position)(nil).in(ctx) }

// A frame is one run of the workflow function, a step's body, a Map, a race's branch or a turn.
// Each counts names afresh, so a nested step has the same ID on every attempt of its parent.
type frame struct {
	x *execution
	// step is zero in the workflow function.
	step StepInfo
	// parent is the ID of that step, or of the Map or race that this is part of.
	parent string
	// outer is the frame that a Map, a race or a Loop was called in.
	outer *frame
	// body is the frame of the innermost body that this is, or is part of.
	body *frame
	// caller is the frame that a body's step was called in.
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
	// returned is set, under the execution's mutex, once a turn has returned.
	returned bool

	mu    sync.Mutex
	names map[string]*nameUse
	// called has the steps with an input that a body has called, if it may be retried.
	called []*pb.RecordedStep
	closed bool
	runs   sync.WaitGroup
}

func (f *frame) inBody() bool { return f.step.ID != "" }

// pastItsTurn reports whether the frame is, or is part of, a turn that has returned.
// It is called with the execution's mutex held.
func (f *frame) pastItsTurn() bool { return f != nil && (f.returned || f.outer.pastItsTurn()) }

// Scope returns a context whose steps have name and a slash before their IDs.
// Goroutines whose steps have the same names and no [Input] need a scope each.
//
// Scopes are never numbered: the same name gives the same scope. An empty or
// malformed name makes every [Run] under it fail.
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

// Step describes the step whose body or Reconcile function was given ctx.
// Outside a step it returns the zero StepInfo.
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
