// Package shellstep is "stepkeep step", which makes one command of a shell script a durable step.
//
// Each call opens the workflow through the Go SDK, runs or replays its one step, and releases
// the workflow for the script's next call. Package supervisor runs the command, package
// pipeline orders steps that are joined by pipes, and package caller identifies the script.
package shellstep
