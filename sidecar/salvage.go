package sidecar

import (
	"context"

	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

// Salvaged says what a salvage has done.
type Salvaged struct {
	// Needed is false if the write-ahead log was whole, and nothing was changed.
	Needed bool
	// Damage says what was wrong, and Kept is the directory that has the damaged files as
	// they were. Both are empty if an earlier call, which was cut off, had got past that.
	Damage, Kept string
	// Logs is how many workflows and namespaces the journal still has.
	Logs uint64
}

// Salvage makes a data directory fit to serve after [Start] has refused it for a damaged
// write-ahead log. It keeps every write before the damage. No sidecar may have the directory
// open. If Salvage fails or its process is killed, the same call finishes the work.
//
// Any workflow may have gone on in the writes that are lost, so each one that had not ended
// is parked, as after [Restore]. Any ID may have run in them, so each workflow that is
// created later is parked too, until [CatchUp] is called. The store gets a new identity.
func Salvage(ctx context.Context, dir string) (Salvaged, error) {
	done, err := transfer.Salvage(ctx, dir)
	return Salvaged(done), err
}

// CatchUp says that nothing will open a workflow again that a salvaged journal has forgotten,
// so that new ones run without being parked. It reports whether they did not before. where is
// a data directory or a URL like [Config.StoreURL], which no sidecar may have open.
func CatchUp(ctx context.Context, where string) (changed bool, _ error) {
	return transfer.CatchUp(ctx, where)
}
