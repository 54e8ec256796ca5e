// Package remote is a command's connection to a sidecar. It limits how long a call may take,
// merges pages, moves large values, and words the errors of calls. It prints nothing.
package remote
