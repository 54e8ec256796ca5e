package logs

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// ErrDisagrees is the damage of a log whose record is not at the sequence number of its head.
var ErrDisagrees = errors.Join(journal.ErrDamaged, errors.New("its record disagrees with its history"))

// Explain turns a store's error into a refusal that names the log and what to do. Refusals
// and a context's errors pass through. An empty id stands for the store's index.
func Explain(id string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if conflict, ok := errors.AsType[conflictRefusal](err); ok {
		return conflict
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		return refused
	}
	subject := txn.Subject{Name: "the list of workflows", Verify: shell.Command("verify")}
	if id != "" {
		subject = Subject(id)
	}
	switch {
	case errors.Is(err, journal.ErrConflict):
		return conflictRefusal{refusal.New(pb.Reason_REASON_UNAVAILABLE,
			"%s is being changed through another sidecar; send the call again", subject.Name)}
	case errors.Is(err, journal.ErrDamaged):
		return refusal.New(pb.Reason_REASON_DAMAGED, "%s: %v; see how much with: %s", subject.Name, err, subject.Verify)
	case errors.Is(err, journal.ErrNoSpace):
		return refusal.New(pb.Reason_REASON_NO_SPACE,
			"%s cannot go on: %v; free some space, or remove ended workflows with: stepkeep delete ID", subject.Name, err)
	case errors.Is(err, journal.ErrNotFound):
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "%s: %v; store it with WriteBlob first", subject.Name, err)
	}
	return refusal.New(pb.Reason_REASON_UNAVAILABLE, "%s: the store failed: %v; send the call again", subject.Name, err)
}

// A conflictRefusal is a refusal that still matches [journal.ErrConflict], so that the
// engine can decide the command again.
type conflictRefusal struct{ error }

func (c conflictRefusal) Unwrap() []error { return []error{c.error, journal.ErrConflict} }
