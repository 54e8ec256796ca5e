package transfer

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

// Restore fills a directory or a URL from a backup, as [engine.Restore] does. After a
// failure the place is empty again, or else still sealed.
func Restore(ctx context.Context, where string, backup engine.Records, done func(logs uint64, r *pb.Record)) error {
	to, err := opener(openPlace).hold(ctx, where, true)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := to.claim(ctx, newSeal(filling, "", "")); err != nil {
		return err
	}
	failure := to.write(func(store journal.Store) error { return engine.Restore(ctx, store, backup, done) })
	ctx = context.WithoutCancel(ctx)
	if failure != nil {
		if err := to.erase(ctx); err != nil {
			return errors.Join(failure, err)
		}
	}
	return errors.Join(failure, to.reseal(ctx, seal{}))
}
