// Package steer has the commands that start, unblock and stop a workflow: start, resolve,
// resume, pause, cancel and delete.
package steer
