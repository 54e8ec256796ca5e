package journal

import (
	"context"
	"time"
)

// Sharing is what a process needs of a [Store] that others have open too.
type Sharing interface {
	// At returns a Reader whose reads of the log fail with ErrConflict unless the log has
	// this head. All its reads therefore see one state of the log, and no snapshot is held.
	At(log string, head Head) Reader
	// Reserve makes other processes hold back their appends to the log. That lasts for d, or until
	// this process appends or calls Reserve with 0. It keeps a process that loses every conflict
	// from starving. A reservation is not a lock: an append still needs the expected head.
	Reserve(ctx context.Context, log string, d time.Duration) error
	// Heads returns the head of each log.
	Heads(ctx context.Context, logs []string) ([]Head, error)
	// Expired returns the logs whose lease record is no later than now.
	Expired(ctx context.Context, now time.Time) ([]string, error)
	// Listen calls heard, which must not block, soon after other processes have
	// appended, until stop is called. Any notice can be lost.
	Listen(heard func(Notice)) (stop func())
	// Contact returns the time, by the store's clock, since which this process has been able to
	// use the store without a break. If it cannot use the store now, the error says why. It does not wait.
	Contact() (since time.Time, err error)
}

// A Notice describes some appends that another process has made.
type Notice struct {
	Logs []string
	// Indexed has the first byte of each key that the appends set in the index.
	Indexed []byte
}

// A BulkReader is a Reader that reads several keys for little more than the cost of one.
type BulkReader interface {
	Reader
	// GetAll returns a value for each key, which is nil if there is none.
	GetAll(ctx context.Context, log string, space Space, keys []string) ([][]byte, error)
}
