package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// A log can have records before it has a workflow: an input is uploaded first, and an
// import is staged. Nobody could list or delete those if the workflow never came. So
// each such write leaves a mark in the index, with its time, and the marks are
// collected when they are old.
const (
	uploadPrefix = "u"
	// uploadAge is how long after its last write a log may wait for its workflow.
	uploadAge = 24 * time.Hour
)

func markUpload(id string, now time.Time) journal.Write {
	return journal.Write{Space: journal.Index, Key: uploadPrefix + id, Value: binary.BigEndian.AppendUint64(nil, uint64(now.UnixNano()))}
}

func unmarkUpload(id string) journal.Write {
	return journal.Write{Space: journal.Index, Key: uploadPrefix + id, Delete: true}
}

func isOldMark(mark []byte, now time.Time) bool {
	return len(mark) != 8 || now.Sub(time.Unix(0, int64(binary.BigEndian.Uint64(mark)))) >= uploadAge
}

// collect deletes the logs that never became workflows. It returns when to look again.
func (e *Engine) collect(ctx context.Context) time.Time {
	now := e.store.Now()
	if e.collected.Swap(true) {
		return now.Add(maxSweep)
	}
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: uploadPrefix}) {
		if err == nil && isOldMark(pair.Value, now) {
			err = e.transact(ctx, sidecar, pair.Key[len(uploadPrefix):], func(t *turn) error {
				mark, err := e.store.Get(ctx, "", journal.Index, pair.Key) // it may have been written to since
				if t.collect = err == nil && isOldMark(mark, now); errors.Is(err, journal.ErrNotFound) {
					return nil
				}
				return err
			})
		}
		if e.collected.Store(false); ctx.Err() != nil {
			break
		} else if err != nil {
			e.log.Error("cannot collect an upload that has no workflow", "error", err)
		}
	}
	return now.Add(maxSweep)
}
