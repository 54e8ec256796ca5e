package client

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/stepid"
)

// A position is where in a workflow a context is.
type position struct {
	frame *frame
	// path is the start of the ID of a step here: empty, or ending in a slash.
	path string
	// err is set if a scope on the way here had a bad name.
	err error
	// strand is the innermost goroutine of a Map or a Race that it is in, if any.
	strand *strand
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
	names map[string]nameUse
	over  bool
	runs  sync.WaitGroup
}

func (f *frame) inBody() bool { return f.step.ID != "" }

// pastItsTurn reports whether the frame is, or is part of, a turn that has returned.
// It is called with the execution's mutex held.
func (f *frame) pastItsTurn() bool { return f != nil && (f.returned || f.outer.pastItsTurn()) }

type nameUse struct {
	count  int
	active bool
}

// Scope returns a context whose steps have name and a slash before their IDs.
// Give each goroutine that runs steps a scope of its own, named for its work.
//
// Scopes are never numbered: the same name gives the same scope. An empty or
// malformed name makes every [Run] under it fail.
func Scope(ctx context.Context, name string) context.Context {
	p := positionOf(ctx)
	if p == nil {
		return ctx
	}
	scoped := &position{p.frame, p.path + stepid.Of(name) + "/", p.err, p.strand}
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

// A named is the use of a name, from when it gets its ID until release.
type named struct {
	frame *frame
	key   string
	id    string
}

// take gives a name its ID. A name that mustBeNew may not have been used before.
func take(ctx context.Context, name string, mustBeNew bool) (named, error) {
	p := positionOf(ctx)
	switch {
	case p == nil:
		return named{}, invalid("step %q is outside any workflow; give it the context that Execute passes to its function", name)
	case p.err != nil:
		return named{}, p.err
	case p.frame.reconciling:
		return named{}, invalid("step %q is inside a Reconcile function, which must ask the destination afresh each time; call it directly", name)
	}
	if err := limit.ID("the name of a step", name, limit.StepID); err != nil {
		return named{}, checked(err)
	}

	f, key := p.frame, p.path+stepid.Of(name)
	f.mu.Lock()
	defer f.mu.Unlock()
	use, id := f.names[key], key
	if use.count > 0 {
		id += "#" + strconv.Itoa(use.count+1)
	}
	switch {
	case f.over:
		return named{}, invalid("step %q began after the function that its context belongs to had returned; wait for goroutines that run steps", key)
	case use.active:
		return named{}, invalid("step %q is already running, so a replay could not tell the two apart; give each goroutine its own client.Scope", key)
	case use.count > 0 && mustBeNew:
		return named{}, invalid("guarded step %q is used again with no Input, so a replay could take one effect for another; add client.Input or a client.Scope", key)
	}
	if err := limit.Size("the step's ID", len(id), limit.StepID); err != nil {
		return named{}, checked(err)
	}
	if f.names == nil {
		f.names = map[string]nameUse{}
	}
	f.names[key] = nameUse{use.count + 1, true}
	f.runs.Add(1)
	return named{f, key, id}, nil
}

func (n named) release() {
	f := n.frame
	f.mu.Lock()
	defer f.mu.Unlock()
	f.names[n.key] = nameUse{count: f.names[n.key].count}
	f.runs.Done()
}

// close refuses further steps and waits for those under way.
func (f *frame) close() {
	f.mu.Lock()
	f.over = true
	f.mu.Unlock()
	f.runs.Wait()
}
