package client

import (
	"cmp"
	"context"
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
// work is recorded, and Map returns the error of the earliest item that failed.
// If fn panics, so does Map.
func Map[In, Out any](ctx context.Context, name string, items []In, limit int, fn func(context.Context, In) (Out, error)) ([]Out, error) {
	if limit < 1 {
		return nil, invalid("Map %q has a limit of %d, and needs at least 1", name, limit)
	}
	use, err := take(ctx, name, false)
	if err != nil {
		return nil, err
	}
	defer use.release()

	results, errs := make([]Out, len(items)), make([]error, len(items))
	var next atomic.Int64
	var g group
	for _, strand := range use.frame.x.fork(ctx, min(limit, len(items))) {
		g.start(func() {
			defer strand.end()
			defer next.Store(int64(len(items))) // after an error or a panic, no more
			for i := int(next.Add(1)) - 1; i < len(items); i = int(next.Add(1)) - 1 {
				scope := &position{frame: use.frame, path: use.id + "/" + strconv.Itoa(i) + "/", strand: strand}
				if results[i], errs[i] = fn(scope.in(ctx), items[i]); errs[i] != nil {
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
