package engine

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
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// idle returns an engine that is good only for reading. One from [New] would act on
// what has fallen due.
func idle(store journal.Store) *Engine { return &Engine{store: store} }

// Count returns how many workflows and namespaces a store has, or most if it has more.
func Count(ctx context.Context, r journal.Reader, most uint64) (n uint64, _ error) {
	for _, err := range listed(ctx, r) {
		if err != nil {
			return 0, fmt.Errorf("the list of workflows: %w", err)
		}
		n++
		if n == most {
			break
		}
	}
	return n, nil
}

// Copy gives an empty store every log of another, verified as it is read, and adds no event.
// Nobody may serve either. It calls done after each log, for one at a time. Damage in the
// source is [journal.ErrDamaged].
func Copy(ctx context.Context, from, to journal.Store, done func()) error {
	var unread error
	pull, stop := iter.Pull(func(yield func(*pb.Record) bool) {
		unread = idle(from).Backup(ctx, func(records []*pb.Record) error {
			for _, r := range records {
				if d := r.GetDamaged(); d != nil {
					return damagedLog(logID(d), d.GetDamage())
				} else if !yield(r) {
					return errStopped
				}
			}
			return nil
		})
	})
	err := restoreAll(ctx, to, func() (*pb.Record, error) {
		if r, ok := pull(); ok {
			return r, nil
		}
		return nil, io.EOF
	}, func(*workflow.Tx) {}, func(uint64, *pb.Record) { done() })
	cause := unread // before stop adds its own
	stop()
	if err := cmp.Or(cause, err); err != nil {
		return err
	}
	if err := copyIncomplete(ctx, from, to); err != nil {
		return err
	}
	return copyUploads(ctx, from, to)
}

var errStopped = errors.New("the copy has stopped")

func damagedLog(id, damage string) error {
	if id == "" {
		return fmt.Errorf("%w: %s", journal.ErrDamaged, damage)
	}
	subject, _ := workflow.Subject(id)
	return fmt.Errorf("%w: %s: %s", journal.ErrDamaged, subject, damage)
}

// copyUploads carries the values that were stored for workflows that have yet to be opened.
func copyUploads(ctx context.Context, from, to journal.Store) error {
	for mark, err := range from.Scan(ctx, journal.Range{Space: journal.Index, Prefix: uploadPrefix}) {
		if err != nil {
			return err
		}
		id := mark.Key[len(uploadPrefix):]
		head, err := from.Head(ctx, id)
		if err != nil {
			return err
		} else if head.Sequence != 0 {
			continue
		}
		a, size := journal.NewAppend(id, journal.Head{}), 0
		a.Head, a.Writes = head, []journal.Write{{Space: journal.Index, Key: mark.Key, Value: mark.Value}}
		for chunk, err := range from.Scan(ctx, journal.Range{Log: id, Space: journal.Chunks}) {
			if err == nil && size >= limit.BlobPart {
				err = to.Append(ctx, a)
				a, size = journal.NewAppend(id, head), 0
			}
			if err != nil {
				return err
			}
			a.Writes, size = append(a.Writes, journal.Write{Space: journal.Chunks, Key: chunk.Key, Value: chunk.Value}), size+len(chunk.Value)
		}
		if err := to.Append(ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// comparing is how many logs are checked at once, to hide the way to a database.
const comparing = 16

// Compare verifies every log of a copy, and checks that it has the head that it has in the
// original. Nobody may serve either. It calls done after each log, for one at a time.
func Compare(ctx context.Context, original, copied journal.Store, done func()) error {
	group, checking := errgroup.WithContext(ctx)
	group.SetLimit(comparing)
	var reporting sync.Mutex
	for log, err := range listed(checking, copied) {
		if checking.Err() != nil {
			break
		}
		group.Go(func() error {
			if err != nil {
				return err
			}
			finding, err := found(idle(copied).verify(checking, copied, log.id, log.key))
			if err != nil {
				return err
			} else if finding.GetDamage() != "" {
				return damagedLog(log.id, finding.GetDamage())
			}
			if head, err := original.Head(checking, log.id); err != nil {
				return err
			} else if head != (journal.Head{Sequence: finding.GetSequence(), Hash: journal.Hash(finding.GetHeadHash())}) {
				return damagedLog(log.id, "it has another history than the original")
			}
			reporting.Lock()
			defer reporting.Unlock()
			done()
			return nil
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
