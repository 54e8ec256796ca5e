// Package checkpoint has the commands that save a workflow's state and go back to it:
// checkpoint, rewind, fork and workspace. They share the code that compares a snapshot with a
// directory on this machine, and restores it there.
package checkpoint
