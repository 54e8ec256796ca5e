package sidecar

import (
	"context"
	"io"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/records"
	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

// Restored is the progress of a restore.
type Restored struct {
	// Total is how many workflows and namespaces the backup lists, and Done is how many have been processed.
	Done, Total uint64
	// Missing are those that the backup lacks, because they were damaged.
	Missing []*pb.LogDamaged
}

// Restore makes a journal from a backup, and calls progress, unless it is nil, after each
// workflow. to is a data directory or a URL like [Config.StoreURL], and must be absent or
// empty. No sidecar will open it until all has been verified, and after a failure Restore
// can be called again.
//
// The world has moved on since the backup, so every workflow that had not ended is
// parked, and its next guarded steps count as uncertain. Any ID may have run since, so each
// workflow that is created later is parked too, until the RPC MarkCaughtUp is called.
func Restore(ctx context.Context, to string, backup io.Reader, progress func(Restored)) (r Restored, err error) {
	err = transfer.Restore(ctx, to, records.Read(backup), func(total uint64, log *pb.Record) {
		r.Done++
		r.Total = total
		if log.GetDamaged() != nil {
			r.Missing = append(r.Missing, log.GetDamaged())
		}
		if progress != nil {
			progress(r)
		}
	})
	return r, err
}
