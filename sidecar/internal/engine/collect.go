package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A log can have a head and no workflow: an input is uploaded first, an import is staged,
// and a deletion leaves a tombstone. Nobody could list or delete such a log. So each such
// write leaves a mark in the index, with its time and any tombstone, and the marks are
// collected when they are old.
const (
	uploadPrefix = "u"
	// uploadAge is how long after its last write a log may be without a workflow.
	uploadAge = workflow.TombstoneAge
	// markTimeSize is the length of the time with which a mark begins.
	markTimeSize = 8
)

// markUpload also gives the log a new head, so that whoever else is staging or
// collecting it notices this write.
func (e *Engine) markUpload(a *journal.Append, tombstone workflow.Tombstone) {
	mark := binary.BigEndian.AppendUint64(nil, uint64(e.store.Now().UnixNano()))
	mark = append(mark, tombstone...)
	a.Head = e.eventlessHead()
	a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: uploadPrefix + a.Log, Value: mark})
}

// readTombstone returns what the deletion of a workflow has left in its log's mark, if anything.
func (e *Engine) readTombstone(ctx context.Context, id string) (workflow.Tombstone, error) {
	mark, err := e.store.Get(ctx, "", journal.Index, uploadPrefix+id)
	if errors.Is(err, journal.ErrNotFound) {
		return nil, nil
	}
	return mark[min(len(mark), markTimeSize):], err
}

// eventlessHead returns a head that no log has had, for one with no events.
func (e *Engine) eventlessHead() (head journal.Head) {
	copy(head.Hash[:], e.randomBytes())
	return head
}

func unmarkUpload(id string) journal.Write {
	return journal.Write{Space: journal.Index, Key: uploadPrefix + id, Delete: true}
}

func isOldMark(mark []byte, now time.Time) bool {
	return len(mark) < markTimeSize || now.Sub(time.Unix(0, int64(binary.BigEndian.Uint64(mark)))) >= uploadAge
}

// collect deletes the logs that never became workflows. It returns when to look again.
func (e *Engine) collect(ctx context.Context) time.Time {
	now := e.store.Now()
	if e.collected.Swap(true) && e.shared == nil {
		return now.Add(maxSweep)
	}
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: uploadPrefix}) {
		if err == nil && isOldMark(pair.Value, now) {
			err = e.transact(ctx, sidecar, pair.Key[len(uploadPrefix):], func(t *turn) error {
				mark, err := e.store.Get(ctx, "", journal.Index, pair.Key) // it may have been written to since
				t.collect = err == nil && isOldMark(mark, now)
				if errors.Is(err, journal.ErrNotFound) {
					return nil
				}
				return err
			})
		}
		e.collected.Store(false)
		if ctx.Err() != nil {
			break
		} else if err != nil {
			e.complain("cannot collect an upload that has no workflow", err)
		}
	}
	return now.Add(maxSweep)
}

// An emptyLog reads a log that has no head. Any chunk that the store shows there
// belongs to another sidecar's upload, and may be dropped with it before the commit.
type emptyLog struct{ journal.Reader }

func (emptyLog) Get(context.Context, string, journal.Space, string) ([]byte, error) {
	return nil, journal.ErrNotFound
}

func (emptyLog) Has(_ context.Context, _ string, _ journal.Space, keys []string) ([]bool, error) {
	return make([]bool, len(keys)), nil
}
