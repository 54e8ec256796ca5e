package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

var errCopyStopped = errors.New("the copy has stopped")

// copyStore gives an empty store every log of another, and adds no event. It streams a backup
// of one into the other, so each log is verified as it is read. Nobody may serve either store.
// It calls done after each log, never concurrently. Damage in the source is [journal.ErrDamaged].
func copyStore(ctx context.Context, from, to journal.Store, done func()) error {
	var readErr error
	pull, stop := iter.Pull(func(yield func(*pb.Record) bool) { readErr = streamBackup(ctx, from, yield) })
	next := func() (*pb.Record, error) {
		if r, ok := pull(); ok {
			return r, nil
		}
		return nil, io.EOF
	}
	loadErr := loader{store: to}.loadBackup(ctx, next, func(uint64, *pb.Record) { done() })
	failure := cmp.Or(readErr, loadErr) // Stopping the reader gives it an error of its own.
	stop()
	if failure != nil {
		return failure
	}

	incomplete, err := logs.IsIncomplete(ctx, from)
	if err != nil {
		return err
	}
	if _, err := logs.SetIncomplete(ctx, to, incomplete); err != nil {
		return err
	}
	return copyMarkedLogs(ctx, from, to)
}

// streamBackup yields the records of a backup, and fails at the first damaged log.
func streamBackup(ctx context.Context, store journal.Store, yield func(*pb.Record) bool) error {
	snapshot, err := store.Snapshot(ctx)
	if err != nil {
		return logs.Explain("", err)
	}
	defer snapshot.Close()
	w := &fileWriter{store: store, snapshot: snapshot, send: func(records []*pb.Record) error {
		for _, r := range records {
			if damaged := r.GetDamaged(); damaged != nil {
				return damagedLog(logs.ID(damaged), damaged.GetDamage())
			}
			if !yield(r) {
				return errCopyStopped
			}
		}
		return nil
	}}
	return w.writeBackup(ctx)
}

func damagedLog(id, damage string) error {
	if id == "" {
		return fmt.Errorf("%w: %s", journal.ErrDamaged, damage)
	}
	return fmt.Errorf("%w: %s: %s", journal.ErrDamaged, logs.Subject(id).Name, damage)
}

// copyMarkedLogs copies the logs that have no events, which a backup leaves out. They hold
// tombstones, and values that were uploaded for workflows which have yet to be opened.
func copyMarkedLogs(ctx context.Context, from, to journal.Store) error {
	for mark, err := range from.Scan(ctx, journal.Range{Space: journal.Index, Prefix: logs.MarkPrefix}) {
		if err != nil {
			return err
		}
		if err := copyMarkedLog(ctx, from, to, mark); err != nil {
			return err
		}
	}
	return nil
}

func copyMarkedLog(ctx context.Context, from, to journal.Store, mark journal.Pair) error {
	id := mark.Key[len(logs.MarkPrefix):]
	head, err := from.Head(ctx, id)
	if err != nil || head.Sequence != 0 {
		return err
	}
	a, size := journal.NewAppend(id, journal.Head{}), 0
	a.Head = head
	a.Writes = []journal.Write{{Space: journal.Index, Key: mark.Key, Value: mark.Value}}
	for chunk, err := range from.Scan(ctx, journal.Range{Log: id, Space: journal.Chunks}) {
		if err != nil {
			return err
		}
		if size >= limit.BlobPart {
			if err := to.Append(ctx, a); err != nil {
				return err
			}
			a, size = journal.NewAppend(id, head), 0
		}
		a.Writes = append(a.Writes, journal.Write{Space: journal.Chunks, Key: chunk.Key, Value: chunk.Value})
		size += len(chunk.Value)
	}
	return to.Append(ctx, a)
}

// parallelChecks is how many logs are compared at once, to hide a database's latency.
const parallelChecks = 16

// compareStores verifies every log of a copy, and checks that it has the same head as in the
// original. Nobody may serve either store. It calls done after each log, never concurrently.
func compareStores(ctx context.Context, original, copied journal.Store, done func()) error {
	group, checking := errgroup.WithContext(ctx)
	group.SetLimit(parallelChecks)
	var reporting sync.Mutex
	for log, err := range logs.List(checking, copied) {
		if checking.Err() != nil {
			break
		}
		group.Go(func() error {
			if err != nil {
				return err
			}
			if err := compareLog(checking, original, copied, log); err != nil {
				return err
			}
			reporting.Lock()
			defer reporting.Unlock()
			done()
			return nil
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func compareLog(ctx context.Context, original, copied journal.Store, log logs.Listed) error {
	finding, err := logs.Finding(logs.Verify(ctx, copied, copied, log))
	if err != nil {
		return err
	}
	if finding.GetDamage() != "" {
		return damagedLog(log.ID, finding.GetDamage())
	}
	head, err := original.Head(ctx, log.ID)
	if err != nil {
		return err
	}
	if head != (journal.Head{Sequence: finding.GetSequence(), Hash: journal.Hash(finding.GetHeadHash())}) {
		return damagedLog(log.ID, "it has another history than the original")
	}
	return nil
}
