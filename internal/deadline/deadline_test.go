package deadline

import (
	"context"
	"errors"
	"testing"
	"time"
)

type key struct{}

func TestExpireEndsTheInnermostDeadlineThroughOtherContexts(t *testing.T) {
	outer, cancel := context.WithTimeout(Given(t.Context()), 2*time.Hour)
	defer cancel()
	inner, cancel := context.WithTimeout(outer, time.Hour)
	defer cancel()
	ctx, cancel := context.WithCancel(context.WithValue(inner, key{}, 1))
	defer cancel()

	Expire(ctx)
	if !errors.Is(inner.Err(), context.DeadlineExceeded) || !errors.Is(ctx.Err(), context.DeadlineExceeded) || outer.Err() != nil {
		t.Errorf("the errors are %v, %v and %v, outermost first", outer.Err(), inner.Err(), ctx.Err())
	}
}

func TestExpireLeavesADeadlineThatTheWorkflowWasGiven(t *testing.T) {
	caller, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	ctx, cancel := context.WithTimeout(Given(caller), 2*time.Hour)
	defer cancel()

	Expire(ctx)
	if _, own := Own(ctx); own || ctx.Err() != nil {
		t.Errorf("the deadline counts as the workflow's own (%v), or has passed (%v)", own, ctx.Err())
	}
}
