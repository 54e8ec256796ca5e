package sidecar

import (
	"context"

	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

// Migrated is the progress of a move.
type Migrated struct {
	// Of Total workflows and namespaces, Copied have been written to the destination and
	// Verified have been read back from it.
	Copied, Verified, Total uint64
	// Already says that an earlier call had finished the move.
	Already bool
}

// Migrate moves a journal, and calls progress, unless it is nil, after each workflow. from and to
// are each a data directory or a URL like [Config.StoreURL]. No sidecar may have either open,
// and to must be absent or empty. No event is added, and leases stay with their holders.
//
// from keeps its data but is sealed, so that no sidecar opens it again, and to can be served
// only after that. If Migrate fails or its process is killed, the same call finishes the move.
func Migrate(ctx context.Context, from, to string, progress func(Migrated)) (Migrated, error) {
	reached, err := transfer.Move(ctx, from, to, func(p transfer.Progress) {
		if progress != nil {
			progress(Migrated(p))
		}
	})
	return Migrated(reached), err
}
