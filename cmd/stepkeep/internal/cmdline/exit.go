package cmdline

import (
	"errors"
)

type usageError struct{ error }

// Usage marks err as a mistake in the command line, whose exit status is 2. Only RunE needs it,
// since any error that comes earlier counts as one.
func Usage(err error) error { return usageError{err} }

// IsUsage says whether err was marked by [Usage].
func IsUsage(err error) bool { return errors.As(err, new(usageError)) }

// These exit statuses are answers, which a script must be able to tell from a failure.
const (
	ExitAbsent   = 3
	ExitRejected = 4
)

// An ExitError is an error with an exit status of its own.
type ExitError struct {
	Status int
	error
}

// Exit gives err an exit status.
func Exit(status int, err error) error { return ExitError{status, err} }

func (e ExitError) Unwrap() error { return e.error }

// ErrSilent is a failure that needs no message, because the user's own command has printed one.
var ErrSilent = errors.New("the command failed")
