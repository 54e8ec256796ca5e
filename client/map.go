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

// Map calls fn for each item, at most limit at a time, and returns the results in the order of the
// items. The calls have the scopes name/0, name/1 and so on. The items must therefore be the same,
// and in the same order, on every run. If name is used again, it is numbered like a step's.
//
// After an error, no further item starts. The items under way finish, so that their work is
// recorded. Map then records the error of the earliest item that failed as the error of the step
// name, and returns it as a [*StepError]. A replay of a failed Map runs no item.
//
// If fn panics, so does Map.
func Map[In, Out any](ctx context.Context, name string, items []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	if limit < 1 {
		return nil, invalid("Map %q has a limit of %d, and needs at least 1", name, limit)
	}
	settings := &stepSettings{input: new(any(map[string]int{"map": len(items)})), fansOut: true}
	s, err := newStep(ctx, name, settings, nil)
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
	var resolved []Out // The step itself has a result only if an operator gave it one.
	err = s.deliver(ctx, o, err, func(v value) (err error) {
		resolved, err = decode[[]Out](v)
		return err
	})
	return resolved, err
}

// runItems calls fn for the items, in at most limit goroutines. It returns the error of the
// earliest item that failed.
func runItems[In, Out any](ctx context.Context, s *step, items []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	tasks := s.x.newTasks(ctx, min(limit, len(items)))
	s.x.addActive(-1) // A Map has no body of its own, so it must not keep the workflow loaded.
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
			defer next.Store(int64(len(items))) // After an error or a panic, no further item starts.
			for {
				i := int(next.Add(1)) - 1
				if i >= len(items) {
					return
				}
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

// peekOutcome returns the recorded outcome of a Map or a Race, or reports that it has none and its
// functions must run. They run in a branch that has lost its race too, though only to replay. That
// branch may turn out to have ended first.
func (s *step) peekOutcome(ctx context.Context) (_ outcome, unrecorded bool, _ error) {
	s.peek = true
	// The steps inside may come earlier in the log than the outcomes that are ready, so those must wait.
	s.x.order.setSearching(s.ticket, s.x.resumed && s.entry == nil)
	o, err := s.resolve(ctx)
	s.x.order.setSearching(s.ticket, false)
	s.peek = false
	stoppedByRace := s.lostRace(ctx) && errors.Is(err, context.Canceled)
	return o, stoppedByRace || errors.Is(err, errUnrecorded), err
}

// childFrame returns a frame for the functions of a Map or a Race. The caller must pass it to
// closeFrame.
func (s *step) childFrame(b *branch) *frame {
	return &frame{x: s.x, step: s.frame.step, body: s.frame.body, parent: s.id, outer: s.frame, branch: b, managed: true}
}

// closeFrame waits for the steps of a frame that ran on the step's behalf, and passes on any halt.
func (s *step) closeFrame(f *frame) {
	f.close()
	if f.halted.Load() {
		s.frame.halted.Store(true)
	}
}

// A group runs goroutines. If one of them panics or calls runtime.Goexit, wait does the same in the
// goroutine that waits.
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
