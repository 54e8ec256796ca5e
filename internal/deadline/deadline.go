// Package deadline distinguishes the deadlines that a workflow's own code sets from those that
// the workflow is given. It lets a replay make one of the workflow's own deadlines pass early.
package deadline

import (
	"context"
	"reflect"
	"sync"
	"time"
)

type givenKey struct{}

// Given marks ctx as one that the workflow is given. Its deadline is not the workflow's own.
func Given(ctx context.Context) context.Context {
	deadline, has := ctx.Deadline()
	if !has && ctx.Value(givenKey{}) == nil {
		return ctx
	}
	return context.WithValue(ctx, givenKey{}, deadline)
}

// Own returns ctx's deadline, if the workflow has set that on a context that it was given.
func Own(ctx context.Context) (_ time.Time, ok bool) {
	deadline, has := ctx.Deadline()
	given, _ := ctx.Value(givenKey{}).(time.Time)
	return deadline, has && (given.IsZero() || deadline.Before(given))
}

// Timers returns the contexts whose timers give ctx its own deadlines, innermost first. It
// cannot see past a context whose type is not of package context.
func Timers(ctx context.Context) (timers []context.Context) {
	for c := ctx; c != nil; c = parentOf(c) {
		if _, ok := Own(c); !ok {
			break
		}
		if field[*time.Timer](c, "timer") != nil {
			timers = append(timers, c)
		}
	}
	return timers
}

// Reset makes one of the [Timers] fire after d. Its Deadline method still gives the old time.
//
// Package context has no way to do this, so Reset finds the timer by reflection.
func Reset(ctx context.Context, d time.Duration) {
	timer := field[*time.Timer](ctx, "timer")
	mu := field[sync.Mutex](ctx, "mu")
	mu.Lock()
	defer mu.Unlock()
	if *timer != nil { // It is nil once the context is done.
		(*timer).Reset(d)
	}
}

// Expire makes the workflow's own innermost deadline pass now, and returns once ctx is done.
// Code that looks at ctx.Err after a recorded timeout then sees what it saw the first time,
// without the wait. It does nothing if ctx has no [Timers].
func Expire(ctx context.Context) {
	timers := Timers(ctx)
	if len(timers) > 0 && ctx.Err() == nil {
		Reset(timers[0], 0)
		<-ctx.Done()
	}
}

// parentOf returns the context whose cancellation ctx follows, or nil.
func parentOf(ctx context.Context) context.Context {
	parent := field[context.Context](ctx, "Context")
	if parent == nil {
		return nil
	}
	return *parent
}

// field returns the address of a field of one of package context's own types, or nil.
func field[T any](ctx context.Context, name string) *T {
	v := reflect.ValueOf(ctx)
	if v.Kind() != reflect.Pointer || v.Elem().Kind() != reflect.Struct || v.Elem().Type().PkgPath() != "context" {
		return nil
	}
	found := v.Elem().FieldByName(name)
	if !found.IsValid() || found.Type() != reflect.TypeFor[T]() {
		return nil
	}
	return (*T)(found.Addr().UnsafePointer())
}
