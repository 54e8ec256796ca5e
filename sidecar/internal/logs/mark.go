package logs

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A log can have a head and no events. That is so when an input is uploaded before its
// workflow starts, while an import is staged, and after a deletion that leaves a tombstone.
// Nobody can list or delete such a log. So each of those writes leaves a mark in the index,
// and the engine deletes the log when its mark is old.
//
//	'u' log_id -> time:8 tombstone
const (
	// MarkPrefix is followed by the ID of each marked log.
	MarkPrefix = "u"
	// markAge is how long after its last write a log may be without events.
	markAge = workflow.TombstoneAge
)

// Mark adds the mark to an append that leaves its log without events. It also gives the log
// a new head, so that anyone else who is staging or collecting it gets a conflict.
func Mark(a *journal.Append, random io.Reader, now time.Time, tombstone workflow.Tombstone) {
	mark := append([]byte(txn.Number(now.UnixNano())), tombstone...)
	a.Head = EventlessHead(random)
	a.Writes = append(a.Writes, journal.Write{Space: journal.Index, Key: MarkPrefix + a.Log, Value: mark})
}

// Unmark returns the write that deletes a log's mark.
func Unmark(id string) journal.Write {
	return journal.Write{Space: journal.Index, Key: MarkPrefix + id, Delete: true}
}

// EventlessHead returns a head that no log has had, for a log with no events.
func EventlessHead(random io.Reader) (head journal.Head) {
	if _, err := io.ReadFull(random, head.Hash[:16]); err != nil {
		panic(err) // crypto/rand cannot fail.
	}
	return head
}

// ReadMark returns a log's mark, or nil if it has none.
func ReadMark(ctx context.Context, r journal.Reader, id string) ([]byte, error) {
	mark, err := r.Get(ctx, "", journal.Index, MarkPrefix+id)
	if errors.Is(err, journal.ErrNotFound) {
		return nil, nil
	}
	return mark, err
}

// IsOldMark reports whether it is time to delete the log that has this mark.
func IsOldMark(mark []byte, now time.Time) bool {
	written, _ := txn.SplitNumber(string(mark))
	return now.Sub(time.Unix(0, int64(written))) >= markAge
}

// TombstoneIn returns what the deletion of a workflow has left in a mark, if anything.
func TombstoneIn(mark []byte) workflow.Tombstone {
	_, tombstone := txn.SplitNumber(string(mark))
	return workflow.Tombstone(tombstone)
}
