package engine

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// readAhead is the size up to which a log is taken in beside others, so that they share commits.
const readAhead = 256 << 10

// Restore takes a backup into a store that has no logs and that nobody serves. It calls
// done, for one at a time, with each log, or with what the backup says of one that it lacks.
func Restore(ctx context.Context, into journal.Store, next Records, done func(logs uint64, r *pb.Record)) error {
	if err := restoreAll(ctx, into, next, (*workflow.Tx).RestoredFromBackup, done); err != nil {
		return err
	}
	// Whole workflows may have begun after the backup.
	_, err := setIncomplete(ctx, into, true)
	return err
}

func restoreAll(ctx context.Context, into journal.Store, next Records, arrive func(*workflow.Tx), done func(logs uint64, r *pb.Record)) error {
	m, err := next.manifest()
	if err != nil {
		return err
	}
	e, err := New(ctx, Config{Store: into})
	if err != nil {
		return err
	}
	defer e.Close(ctx)

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(e.parallel)
	var reporting sync.Mutex
	take := func(r *pb.Record, rest Records) error {
		if r.GetDamaged() == nil {
			if err := e.restoreLog(ctx, r.GetBegin(), rest, arrive); err != nil {
				return err
			}
		}
		reporting.Lock()
		defer reporting.Unlock()
		done(m.GetLogs(), r)
		return nil
	}
	for i := uint64(0); i < m.GetLogs() && err == nil; i++ {
		var r *pb.Record
		r, err = next.required()
		if err != nil {
			break
		} else if rest, whole := next.ahead(r.GetBegin().GetSequence()); whole {
			group.Go(func() error { return take(r, rest) })
		} else {
			err = take(r, rest)
		}
		err = cmp.Or(err, ctx.Err())
	}
	if err := cmp.Or(group.Wait(), err); err != nil {
		return err
	}
	return next.end()
}

// ahead reads a log's records early, and returns them followed by the rest. It says
// whether they have all its events, so that the rest is not needed.
func (next Records) ahead(events uint64) (_ Records, whole bool) {
	var read []*pb.Record
	var err error
	for size := 0; events > 0 && size < readAhead && err == nil; {
		var r *pb.Record
		r, err = next()
		if err == nil {
			read, size = append(read, r), size+1+proto.Size(r)
		}
		if r.GetEvent() != nil {
			events--
		}
	}
	return func() (r *pb.Record, _ error) {
		if len(read) > 0 {
			r, read = read[0], read[1:]
			return r, nil
		} else if err != nil {
			return nil, err
		}
		return next()
	}, events == 0
}

// restoreLog gives a lease that is still held a record, which a shared store needs for
// it to run out. A sidecar that starts gives the holder its time to come back.
func (e *Engine) restoreLog(ctx context.Context, begin *pb.LogBegin, next Records, arrive func(*workflow.Tx)) error {
	id, held := logID(begin), false
	isNew, err := e.importLog(ctx, begin, next, func() error { return nil }, func(tx *workflow.Tx) {
		arrive(tx)
		held = tx.Owned()
	})
	if err == nil && !isNew {
		return badFile("it has %q twice", id)
	} else if err != nil || !held {
		return err
	}
	head, err := e.store.Head(ctx, id)
	if err != nil {
		return err
	}
	return e.store.Renew(ctx, id, journal.Tip{Head: head}, e.store.Now())
}
