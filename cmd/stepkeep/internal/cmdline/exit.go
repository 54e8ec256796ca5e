package cmdline

import (
	"errors"
)

// A UsageError is a mistake in the command line that only running it reveals.
type UsageError struct{ error }

// Usage marks err as a mistake in the command line, whose exit status is 2.
func Usage(err error) error { return UsageError{err} }

// The exit statuses of answers that a script must tell from a failure.
const (
	ExitAbsent   = 3
	ExitRejected = 4
)

// An ExitError has an exit status of its own.
type ExitError struct {
	Status int
	error
}

// Exit gives err an exit status.
func Exit(status int, err error) error { return ExitError{status, err} }

func (e ExitError) Unwrap() error { return e.error }

// ErrSilent is of a command that has said for itself what went wrong.
var ErrSilent = errors.New("the command failed")
