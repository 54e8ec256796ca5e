package journal

import (
	"context"
	"time"
)

// Sharing is what a process needs of a [Store] that others have open too.
type Sharing interface {
	// At returns a Reader whose reads of the log fail with ErrConflict unless it has
	// this head. So they all see one state of it, and no snapshot is held.
	At(log string, head Head) Reader
	// Reserve makes other processes wait with their appends to the log, for d or until
	// this one has appended or reserves it for 0. It is how a process that keeps losing
	// gets a turn. It is no lock: an append still needs the expected head.
	Reserve(ctx context.Context, log string, d time.Duration) error
	// Heads returns the head of each log.
	Heads(ctx context.Context, logs []string) ([]Head, error)
	// Expired returns the logs whose lease record is no later than now.
	Expired(ctx context.Context, now time.Time) ([]string, error)
	// Listen calls heard, which must not block, soon after other processes have
	// appended, until stop is called. Any notice can be lost.
	Listen(heard func(Notice)) (stop func())
	// Contact returns since when this process has been able to use the store with no
	// break, by the store's clock, or else why it cannot now. It does not wait.
	Contact() (since time.Time, err error)
}

// A Notice tells of some appends.
type Notice struct {
	Logs []string
	// Indexed has the first byte of each key that they set in the index.
	Indexed []byte
}

// A BulkReader is a Reader to which several keys cost little more than one.
type BulkReader interface {
	Reader
	// GetAll returns a value for each key, which is nil if there is none.
	GetAll(ctx context.Context, log string, space Space, keys []string) ([][]byte, error)
}
