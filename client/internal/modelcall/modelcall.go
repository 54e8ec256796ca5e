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

// Option is the client.StepOption that marks a step as one try of a model call.
var Option any
