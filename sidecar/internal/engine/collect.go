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
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: logs.MarkPrefix}) {
		if err == nil && logs.IsOldMark(pair.Value, now) {
			err = e.collectLog(ctx, pair.Key[len(logs.MarkPrefix):], now)
		}
		e.noMarks.Store(false)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			e.logFailure("cannot collect an upload that has no workflow", err)
		}
	}
	return now.Add(maxSweep)
}

func (e *Engine) collectLog(ctx context.Context, id string, now time.Time) error {
	return transact(ctx, e, sidecar, id, func(t *transaction, _ txn.Tx) error {
		mark, err := logs.ReadMark(ctx, e.store, id) // The log may have been written to since the scan.
		t.collect = mark != nil && logs.IsOldMark(mark, now)
		return err
	})
}
