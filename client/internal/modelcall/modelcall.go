// Package modelcall lets package llm use parts of package client that users may not. Package client
// sets the variables here when it is loaded. This package imports neither of them.
package modelcall

import "context"

// SpendOnce is client.Spend for a cost that several steps may report. A workflow counts each ID once.
var SpendOnce func(ctx context.Context, id, unit string, n float64) error

// Attach records bytes that do not fit in the details of an error. They become the result of a step
// nested in the body that ctx belongs to. Attach returns the ID of that step.
var Attach func(ctx context.Context, data []byte) (id string, err error)

// Attached returns what Attach recorded in the workflow of ctx.
var Attached func(ctx context.Context, id string) ([]byte, error)

// Stopping reports whether the execution of ctx is ending. If it is, no cut-off will be recorded.
var Stopping func(ctx context.Context) bool

// A Try is one try of a request that a library may repeat.
type Try struct {
	// PromptTokens is about how many tokens its prompt has, or 0 if it has none.
	PromptTokens uint32
	// Progress returns the JSON of what the caller has been given so far, or nil. It is recorded
	// with a cut-off.
	Progress func() []byte
	// Replay is given that JSON on a replay, before the step waits for the workflow to cut it off
	// again.
	Replay func(progress []byte)
}

// Option returns the client.StepOption that marks a step as a Try.
var Option func(*Try) any
