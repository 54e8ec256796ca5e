// Package script lets "stepkeep step" tell the Go SDK that an execution is one step of a
// shell script. Such an execution replays nothing before its step, so it has no evidence
// of what the script has reached. A failure of its step is tried again by the next
// execution, unless another step has built on it.
package script

import "context"

type key struct{}

// Mark returns a context whose executions are each one step of a script.
func Mark(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// IsMarked reports whether ctx came from [Mark].
func IsMarked(ctx context.Context) bool { return ctx.Value(key{}) != nil }
