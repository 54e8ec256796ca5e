// Package cli runs the tree of commands, and gives each command an [Env]: the global settings,
// the output, a connection to the sidecar, shell completion and the hints on what to do next.
//
// Imports go one way. Package main imports the groups of commands, and no group imports
// another. The groups import cli, which imports cmdline, remote and display.
package cli
