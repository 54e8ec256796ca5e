package workflow

import (
	"bytes"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
)

// TombstoneAge is how late a copy of a request can arrive and still be recognised after
// its workflow has been deleted.
const TombstoneAge = 24 * time.Hour

// A Tombstone holds the digests of the requests that created and last opened a deleted
// workflow, one after the other. A frozen sidecar or a proxy can deliver a copy of one
// later, which would otherwise create the workflow again and repeat all of its steps.
type Tombstone []byte

// tombstone returns what to keep of the workflow when it is deleted. That is nothing if
// its requests are too old for a copy to be under way.
func (tx *Tx) tombstone() Tombstone {
	lastRequest := max(tx.record.GetCreateTime(), tx.record.GetExecution().GetOpenTime())
	if tx.Now.Sub(time.Unix(0, lastRequest)) >= TombstoneAge {
		return nil
	}
	created := tx.record.GetCreated()
	digests := slices.Concat(created.GetRequestDigest(), tx.opened().GetRequestDigest())
	if created.GetParent() != nil {
		// A child is created by no request. Its tombstone still makes a start that was
		// decided before the child existed conflict, and so be decided again.
		digests = append(digests, created.GetIncarnation()...)
	}
	return digests
}

// After returns a tombstone that also has the newest digests of an earlier one with the same ID.
func (t Tombstone) After(earlier Tombstone) Tombstone {
	const maxSize = 64 * digestSize
	both := slices.Concat(earlier, t)
	return both[max(0, len(both)-maxSize):]
}

// refuseIfDeleted refuses a late copy of a request whose workflow has since been deleted.
func (tx *Tx) refuseIfDeleted(digest []byte) error {
	for known := range slices.Chunk(tx.Tombstone, digestSize) {
		if bytes.Equal(known, digest) {
			return refusal.New(pb.Reason_REASON_NOT_FOUND,
				"workflow %q has served this request already, and has since been deleted; to run it again, use a new request_id", tx.ID)
		}
	}
	return nil
}
