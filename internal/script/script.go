// Package script lets "stepkeep step" tell the Go SDK that an execution is one step of a
// shell script. Such an execution replays nothing before its step, so the command supplies
// the evidence of what the script has reached. A failure of its step is tried again by the
// next execution, unless another step has built on it.
package script

import "context"

// A Step is what the command knows of its step.
type Step struct {
	// RecordedID is the ID that the step has on record, if an operator has declared it renamed.
	RecordedID string
	// Words is a digest of the step's command line.
	Words []byte
	// Code is a checksum of the script, or 0.
	Code uint32
	// Unreached are the recorded effects that this version of the script has not come to.
	Unreached []string
}

type key struct{}

// Mark returns a context whose executions are each one step of a script.
func Mark(ctx context.Context, step *Step) context.Context {
	return context.WithValue(ctx, key{}, step)
}

// StepOf returns what ctx was marked with, or nil.
func StepOf(ctx context.Context) *Step {
	step, _ := ctx.Value(key{}).(*Step)
	return step
}
