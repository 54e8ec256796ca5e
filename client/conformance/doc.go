// Package conformance holds the suite that every SDK must pass, and exports nothing.
// Its tests play the scenarios and the shared vectors through each SDK's agent,
// against a real sidecar. README.md describes both the scenarios and the agents.
package conformance
