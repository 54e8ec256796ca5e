package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
)

// Map calls fn for each item, at most limit at a time, and returns the results
// in the order of the items. Each call has the scope name/0, name/1 and so on,
// so the items must be the same, and in the same order, on every run. The name
// is numbered like a step's if it is used again.
//
// After an error no further item starts. Those under way finish, so that their
// work is recorded. The error of the earliest item that failed is recorded as that
// of the step name and returned as a [*StepError], so a replay runs no item. If fn
// panics, so does Map.
func Map[In, Out any](ctx context.Context, name string, items []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	if limit < 1 {
		return nil, invalid("Map %q has a limit of %d, and needs at least 1", name, limit)
	}
	s, err := newStep(ctx, name, &stepSettings{input: new(any(map[string]int{"map": len(items)})), fansOut: true}, nil)
	if err != nil {
		return nil, err
	}
	defer s.leave()

	o, unrecorded, err := s.peekOutcome(ctx)
	if unrecorded {
		results, failed := runItems(ctx, s, items, limit, fn)
		if failed == nil || isInterruption(failed) {
			return results, failed
		}
		s.body = func(context.Context) (outcome, error) { return outcome{}, failed }
		o, err = s.resolve(ctx)
	}
	var resolved []Out // only an operator gives the step a result
	err = s.deliver(ctx, o, err, func(v value) (err error) {
		resolved, err = decode[[]Out](v)
		return err
	})
	return resolved, err
}

func runItems[In, Out any](ctx context.Context, s *step, items []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	tasks := s.x.newTasks(ctx, min(limit, len(items)))
	s.x.addActive(-1) // it has no body of its own to keep a workflow loaded
	defer s.x.addActive(+1)
	f := s.childFrame(s.frame.branch)
	defer s.closeFrame(f)

	results := make([]Out, len(items))
	errs := make([]error, len(items))
	var next atomic.Int64
	var g group
	for _, task := range tasks {
		g.start(func() {
			defer task.end()
			defer next.Store(int64(len(items))) // after an error or a panic, no more
			for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
				scope := s.position.child(f, s.id+"/"+strconv.Itoa(i)+"/")
				scope.task = task
				results[i], errs[i] = fn(scope.in(ctx), items[i])
				if errs[i] != nil {
					return
				}
			}
		})
	}
	g.wait()
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return results, nil
}

// peekOutcome returns the outcome of a Map or a Race, or says that its functions must run.
// In a branch that has lost they do too, but only replay: they may have ended first.
func (s *step) peekOutcome(ctx context.Context) (_ outcome, unrecorded bool, _ error) {
	s.peek = true
	s.x.order.setSearching(s.ticket, s.x.resumed && s.entry == nil) // Its first steps may come before those that are ready.
	o, err := s.resolve(ctx)
	s.x.order.setSearching(s.ticket, false)
	s.peek = false
	return o, errors.Is(err, errUnrecorded) || s.lostRace(ctx) && errors.Is(err, context.Canceled), err
}

// childFrame returns a frame for the functions of a Map or a Race. Pass it to rejoin.
func (s *step) childFrame(b *branch) *frame {
	return &frame{x: s.x, step: s.frame.step, body: s.frame.body, parent: s.id, outer: s.frame, branch: b, managed: true}
}

func (s *step) closeFrame(f *frame) {
	f.close()
	if f.halted.Load() {
		s.frame.halted.Store(true)
	}
}

// A group runs goroutines, and ends the one that waits for them in the way that
// the first of them ended abnormally.
type group struct {
	running sync.WaitGroup
	once    sync.Once
	abort   func()
}

func (g *group) start(fn func()) {
	g.running.Add(1)
	go func() {
		defer g.running.Done()
		returned := false
		defer func() {
			if p := recover(); p != nil {
				stack := debug.Stack()
				g.once.Do(func() { g.abort = func() { panic(fmt.Sprintf("%v\n\n%s", p, stack)) } })
			} else if !returned {
				g.once.Do(func() { g.abort = runtime.Goexit })
			}
		}()
		fn()
		returned = true
	}()
}

func (g *group) wait() {
	g.running.Wait()
	if g.abort != nil {
		g.abort()
	}
}
