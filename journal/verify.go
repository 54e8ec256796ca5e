package journal

import (
	"context"
	"crypto/sha256"
	"io"
)

// Verify checks a log's chain up to head, and every payload against its digest.
// It passes each event to visit once the next link has vouched for it. After an
// error, the event that follows the last one visited is the first damaged one.
func Verify(ctx context.Context, r Reader, log string, head Head, visit func(*Event) error) error {
	if head.Sequence == 0 {
		return nil
	}
	var last *Event
	vouch := func(hash Hash) error {
		if last == nil && hash != (Hash{}) {
			return damaged("event 1 links to an earlier event")
		} else if last == nil {
			return nil
		}
		if last.Head().Hash != hash {
			return damaged("event %d does not match the hash that follows it", last.Sequence)
		}
		if err := last.checkPayload(ctx, r, log, io.Discard); err != nil {
			return err
		}
		return visit(last)
	}
	for e, err := range ReadEvents(ctx, r, log, 1, head.Sequence) {
		if err == nil && last != nil && e.Previous != last.Head().Hash && onlyLinkChanged(ctx, r, log, head, last, *e) {
			err = damaged("event %d does not link to the event before it", e.Sequence)
		}
		if err != nil {
			// The link that would vouch for the last event is lost with this one.
			if last != nil {
				if err := vouch(last.Head().Hash); err != nil {
					return err
				}
			}
			return err
		}
		if err := vouch(e.Previous); err != nil {
			return err
		}
		last = e
	}
	return vouch(head.Hash)
}

// onlyLinkChanged tells which end of a broken link is damaged. It is e, and not
// the event before, if mending the link gives e the hash that follows it.
func onlyLinkChanged(ctx context.Context, r Reader, log string, head Head, before *Event, e Event) bool {
	want := head.Hash
	if e.Sequence < head.Sequence {
		next, err := ReadEvent(ctx, r, log, e.Sequence+1)
		if err != nil {
			return false
		}
		want = next.Previous
	}
	e.Previous = before.Head().Hash
	return sha256.Sum256(e.appendChained(nil)) == want
}
