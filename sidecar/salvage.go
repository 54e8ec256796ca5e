package sidecar

import (
	"context"

	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

// Salvaged says what a salvage has done.
type Salvaged struct {
	// Needed is false if a data directory showed no loss, and nothing was changed.
	Needed bool
	// Damage says what was wrong, and Kept is the directory that has the damaged files as
	// they were. Both are empty unless this call has cut a write-ahead log.
	Damage, Kept string
	// Logs is how many workflows and namespaces the journal still has.
	Logs uint64
}

// Salvage makes a journal that has lost writes fit to serve, and keeps all that is left. where
// is a data directory or a URL like [Config.StoreURL], which no sidecar may have open. If
// Salvage fails or its process is killed, the same call finishes the work.
//
// A directory is changed only if [Start] refuses it, for a damaged write-ahead log or as an
// older copy. A database is always salvaged, since it may have gone back in time unseen.
//
// Any workflow may have gone on in the writes that are lost, so each one that had not ended
// is parked, as after [Restore]. Any ID may have run in them, so each workflow that is
// created later is parked too, until the RPC MarkCaughtUp is called. The store gets a new identity.
func Salvage(ctx context.Context, where string) (Salvaged, error) {
	done, err := transfer.Salvage(ctx, where)
	return Salvaged(done), err
}
