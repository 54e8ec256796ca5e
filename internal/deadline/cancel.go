package deadline

import (
	"context"
	"time"
)

type managedKey struct{}

// managed describes the innermost context that the SDK can cancel.
type managed struct {
	done <-chan struct{}
	// cancelable is what Cancelable says of the context that it was derived from.
	cancelable bool
}

// Managed marks ctx as one that only the SDK cancels. outer is the workflow's context
// that it was derived from, or context.Background for the one that the workflow is given.
func Managed(ctx, outer context.Context) context.Context {
	return context.WithValue(ctx, managedKey{}, managed{ctx.Done(), Cancelable(outer)})
}

// Cancelable reports whether the workflow's own code can cancel ctx at a time that no deadline gives,
// as it can after context.WithCancel. A context whose type is not of package context counts as cancelable.
func Cancelable(ctx context.Context) bool {
	mark, _ := ctx.Value(managedKey{}).(managed)
	for c := ctx; c.Done() != nil; c = parentOf(c) {
		if c.Done() == mark.done {
			return mark.cancelable
		}
		parent := parentOf(c)
		hasTimer := field[*time.Timer](c, "timer") != nil
		if parent == nil || (parent.Done() != c.Done() && !hasTimer) {
			return true
		}
	}
	return false
}
