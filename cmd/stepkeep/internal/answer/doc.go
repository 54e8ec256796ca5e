// Package answer has the commands that give a workflow what it waits for: signal, approvals,
// approve, deny and budget.
package answer
