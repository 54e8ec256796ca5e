package journal

import (
	"context"
	"crypto/sha256"
	"io"
)

// Verify checks a log's chain up to head, and every payload against its digest.
// It passes each event to visit once the next event, or the head, has confirmed its hash.
// After an error, the event that follows the last one visited is the first damaged one.
func Verify(ctx context.Context, r Reader, log string, head Head, visit func(*Event) error) error {
	if head.Sequence == 0 {
		return nil
	}
	var last *Event
	// accept checks the last event against the hash that follows it, and visits it.
	accept := func(hash Hash) error {
		if last == nil {
			if hash != (Hash{}) {
				return damaged("event 1 links to an earlier event")
			}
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
		linkBroken := err == nil && last != nil && e.Previous != last.Head().Hash
		if linkBroken && onlyLinkChanged(ctx, r, log, head, last, *e) {
			err = damaged("event %d does not link to the event before it", e.Sequence)
		}
		if err != nil {
			// The link that would confirm the last event is lost with this one, so only its payload is checked.
			if last != nil {
				if err := accept(last.Head().Hash); err != nil {
					return err
				}
			}
			return err
		}
		if err := accept(e.Previous); err != nil {
			return err
		}
		last = e
	}
	return accept(head.Hash)
}

// onlyLinkChanged finds out which end of a broken link is damaged. If repairing e's link gives e
// the hash that follows it, then e is damaged and the event before it is not.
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
