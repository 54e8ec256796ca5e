// Package speed has benchmarks of the Go SDK and the sidecar in one process, for profiling a change.
// The module in bench compares Stepkeep with other systems.
package speed
