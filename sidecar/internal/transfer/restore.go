package transfer

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// parallelLogs is how many logs are written at once, so that they share commits.
const parallelLogs = 64

// Restore fills a directory or a URL from a backup. It calls done after each log, or with what
// the backup says of a log that it lacks, and never concurrently. After a failure the place is
// empty again, or else still sealed.
func Restore(ctx context.Context, where string, backup Records, done func(total uint64, r *pb.Record)) error {
	to, err := opener(openPlace).hold(ctx, where, true)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := to.claim(ctx, newSeal(filling, "", "")); err != nil {
		return err
	}
	failure := to.write(func(store journal.Store) error {
		l := loader{store: store, arrive: (*workflow.Tx).RestoredFromBackup}
		if err := l.loadBackup(ctx, backup, done); err != nil {
			return err
		}
		// Whole workflows may have begun after the backup.
		_, err := logs.SetIncomplete(ctx, store, true)
		return err
	})
	ctx = context.WithoutCancel(ctx)
	if failure != nil {
		if err := to.erase(ctx); err != nil {
			return errors.Join(failure, err)
		}
	}
	return errors.Join(failure, to.reseal(ctx, seal{}))
}

// loadBackup loads every log of a backup into a store that has no logs and that nobody serves.
func (l loader) loadBackup(ctx context.Context, next Records, done func(total uint64, r *pb.Record)) error {
	manifest, err := next.manifest()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLogs)
	var reporting sync.Mutex
	var loading sync.Map
	take := func(first *pb.Record, rest Records) error {
		if first.GetDamaged() == nil {
			if err := l.loadOnce(ctx, &loading, first.GetBegin(), rest); err != nil {
				return err
			}
		}
		reporting.Lock()
		defer reporting.Unlock()
		done(manifest.GetLogs(), first)
		return nil
	}
	// A small log is read ahead and loaded in the background. A large one is loaded as it is read.
	readLog := func() error {
		first, err := next.required()
		if err != nil {
			return err
		}
		rest, whole := next.buffer(first.GetBegin().GetSequence())
		if !whole {
			return take(first, rest)
		}
		group.Go(func() error { return take(first, rest) })
		return nil
	}
	for i := uint64(0); i < manifest.GetLogs() && err == nil; i++ {
		err = cmp.Or(readLog(), ctx.Err())
	}
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	return next.end()
}

// loadOnce loads a log of a backup, and refuses one that the backup has had before. loading has
// the IDs of the logs that are under way.
func (l loader) loadOnce(ctx context.Context, loading *sync.Map, begin *pb.LogBegin, next Records) error {
	id := logs.ID(begin)
	if _, underWay := loading.LoadOrStore(id, true); underWay {
		return badFile("it has %q twice", id)
	}
	defer loading.Delete(id)
	tx, err := l.load(ctx, begin, next)
	if err != nil {
		return err
	}
	if tx == nil {
		return badFile("it has %q twice", id)
	}
	if w, ok := tx.(*workflow.Tx); ok && w.Owned() {
		return l.recordLease(ctx, id)
	}
	return nil
}

// recordLease gives a lease that is still held a lease record, without which it would never
// expire in a shared store. A sidecar that starts still gives the holder time to come back.
func (l loader) recordLease(ctx context.Context, id string) error {
	head, err := l.store.Head(ctx, id)
	if err != nil {
		return err
	}
	return l.store.Renew(ctx, id, journal.Tip{Head: head}, l.store.Now())
}
