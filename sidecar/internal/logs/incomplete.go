package logs

import (
	"context"

	"github.com/stepkeep/stepkeep/journal"
)

// A store is incomplete if it may have lost whole workflows. That is so from a restore or a
// salvage until an operator says that it has caught up. For that time this log has a head,
// and nothing else.
const incompleteLog = "\x04incomplete"

// IsIncomplete reports whether a store may have lost whole workflows.
func IsIncomplete(ctx context.Context, r journal.Reader) (bool, error) {
	head, err := r.Head(ctx, incompleteLog)
	return head != journal.Head{}, err
}

// SetIncomplete records whether a store may have lost whole workflows, and reports whether that is a change.
func SetIncomplete(ctx context.Context, store journal.Store, incomplete bool) (changed bool, _ error) {
	was, err := IsIncomplete(ctx, store)
	if err != nil || was == incomplete {
		return false, err
	}
	set := journal.Head{Hash: journal.Hash{1}}
	if incomplete {
		return true, store.Append(ctx, &journal.Append{Log: incompleteLog, Head: set})
	}
	return true, store.Append(ctx, &journal.Append{Log: incompleteLog, Expect: set, Drop: true})
}
