// Package deadline tells the deadlines that a workflow's own code sets from those that it
// is given, and lets a replay end one of its own early.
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

// Expire makes the workflow's own deadline pass now, and returns once ctx is done. Code that
// looks at ctx.Err after a recorded timeout then sees what it saw the first time, without
// the wait. It does nothing if ctx has no such deadline, or has it from a foreign type.
//
// Package context has no way to do this, so Expire finds the timer by reflection.
func Expire(ctx context.Context) {
	if _, ok := Own(ctx); !ok || ctx.Err() != nil {
		return
	}
	for c := ctx; c != nil; c = parentOf(c) {
		if fireTimer(c) {
			<-ctx.Done()
			return
		}
	}
}

// fireTimer fires the timer of a context that context.WithDeadline made.
func fireTimer(ctx context.Context) bool {
	timer, mu := field[*time.Timer](ctx, "timer"), field[sync.Mutex](ctx, "mu")
	if timer == nil || mu == nil {
		return false
	}
	mu.Lock()
	defer mu.Unlock()
	if *timer != nil { // It is nil once the context is done.
		(*timer).Reset(0)
	}
	return true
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
