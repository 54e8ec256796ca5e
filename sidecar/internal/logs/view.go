package logs

import (
	"cmp"
	"context"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// As returns a transaction as the type of its kind. It refuses if the log is of another
// kind, as it is when a forged lease or a forged import names a namespace.
func As[T txn.Tx](id string, tx txn.Tx) (T, error) {
	typed, ok := tx.(T)
	if !ok {
		return typed, refusal.New(pb.Reason_REASON_NOT_FOUND, "this call is not for %s", Subject(id).Name)
	}
	return typed, nil
}

// View reads a log from r, with no lock. Nothing that read decides is committed.
func View[T txn.Tx, R any](ctx context.Context, store journal.Store, r journal.Reader, id string,
	read func(T, *Source) (R, error),
) (R, error) {
	var none R
	src := NewSource(ctx, store, r, id)
	tx, err := beginView[T](&src)
	if err != nil {
		return none, Explain(id, err)
	}
	reply, err := read(tx, &src)
	if err := cmp.Or(tx.Base().Err(), err); err != nil {
		return none, Explain(id, err)
	}
	return reply, nil
}

func beginView[T txn.Tx](src *Source) (none T, _ error) {
	kind := Kinds.Of(src.ID)
	state, err := kind.Load(src.ID, src, nil)
	if err != nil {
		return none, err
	}
	if state.Sequence() == 0 { // A log that has lost its record must not look absent.
		head, err := src.Reader.Head(src.Context, src.ID)
		if err != nil {
			return none, err
		}
		if head.Sequence != 0 {
			return none, ErrDisagrees
		}
	}
	return As[T](src.ID, kind.Begin(state, src, src.store.Now(), ""))
}
