// Package modelcall gives package llm what it needs of package client, and users do not.
// Package client sets its variables when it is loaded. It imports neither.
package modelcall

import "context"

// SpendOnce is client.Spend for a cost that several steps may report. A workflow counts each ID once.
var SpendOnce func(ctx context.Context, id, unit string, n float64) error

// Attach records bytes that are too many for the details of an error, as the result of
// a step inside the one whose body ctx belongs to. It returns the ID of that step.
var Attach func(ctx context.Context, data []byte) (id string, err error)

// Attached returns what Attach recorded in the workflow of ctx.
var Attached func(ctx context.Context, id string) ([]byte, error)

// Stopping reports whether the execution of ctx is ending, so that it records no cut-off.
var Stopping func(ctx context.Context) bool

// A Try is one try of a request that a library may repeat.
type Try struct {
	// PromptTokens is about how many tokens its prompt has, or 0 if it has none.
	PromptTokens uint32
	// Progress returns the JSON of what the caller has been given, or nil. It is recorded with a cut-off.
	Progress func() []byte
	// Replay is given that JSON, before the step waits for the workflow to cut it off again.
	Replay func(progress []byte)
}

// Option returns the client.StepOption that marks a step as a Try.
var Option func(*Try) any
