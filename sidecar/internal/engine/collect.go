package engine

import (
	"context"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// collect deletes the logs that have had no events for a day: uploads for workflows that
// never began, imports that were cut off, and tombstones. It returns when to look again.
func (e *Engine) collect(ctx context.Context) time.Time {
	now := e.store.Now()
	if e.noMarks.Swap(true) && e.shared == nil {
		return now.Add(maxSweep)
	}
	for from := logs.MarkPrefix; from != "" && ctx.Err() == nil; {
		var old []string
		var err error
		old, from, err = e.oldMarks(ctx, from, now)
		report := func(err error) {
			if err != nil && ctx.Err() == nil {
				e.logFailure("cannot collect an upload that has no workflow", err)
			}
		}
		report(err)
		e.inParallel(old, func(id string) { report(e.collectLog(ctx, id, now)) })
	}
	return now.Add(maxSweep)
}

// oldMarks returns the IDs of up to maxRound logs whose marks are old, from a key on. next is the
// key to go on from, or "" if there are no more.
func (e *Engine) oldMarks(ctx context.Context, from string, now time.Time) (ids []string, next string, _ error) {
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: logs.MarkPrefix, From: from}) {
		e.noMarks.Store(false)
		if err != nil {
			return ids, "", err
		}
		if len(ids) == maxRound {
			return ids, pair.Key, nil
		}
		if logs.IsOldMark(pair.Value, now) {
			ids = append(ids, pair.Key[len(logs.MarkPrefix):])
		}
	}
	return ids, "", nil
}

func (e *Engine) collectLog(ctx context.Context, id string, now time.Time) error {
	return transact(ctx, e, sidecar, id, func(t *transaction, _ txn.Tx) error {
		mark, err := logs.ReadMark(ctx, e.store, id) // The log may have been written to since the scan.
		t.collect = mark != nil && logs.IsOldMark(mark, now)
		return err
	})
}
