// Package modelcall gives package llm what it needs of package client, and users do not.
// Package client sets its variables when it is loaded. It imports neither.
package modelcall

import "context"

// SpendOnce is client.Spend for a cost that several steps may report. A workflow counts each ID once.
var SpendOnce func(ctx context.Context, id, unit string, n float64) error
