package transfer

import (
	"io"
	"sync"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pgstore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

func TestARestoreIntoPostgreSQLIsServedOnlyWhenItIsWhole(t *testing.T) {
	t.Parallel()
	from, to := newDir(t), newURL(t)
	populate(t, from, "a", "b")
	var backup []*pb.Record
	withEngine(t, from, func(e *engine.Engine, _ journal.Store) {
		ok(t, Service{e}.Backup(t.Context(), agent, nil, func(resp *pb.BackupResponse) error {
			backup = append(backup, resp.GetRecords()...)
			return nil
		}))
	})
	meanwhile := sync.OnceFunc(func() {
		if store, err := pgstore.Open(t.Context(), named(to), pgstore.Options{Logger: quiet}); err == nil {
			t.Errorf("it was opened meanwhile (%v)", store.Close())
		}
	})
	restore := func(records []*pb.Record) error {
		released(t, to)
		return Restore(t.Context(), named(to), func() (r *pb.Record, _ error) {
			if len(records) == 0 {
				return nil, io.EOF
			}
			r, records = records[0], records[1:]
			return r, nil
		}, func(uint64, *pb.Record) { meanwhile() })
	}

	refused(t, restore(backup[:len(backup)-1]), "cut short")
	holds(t, to, heads{})
	killMove(t, fate{changes: afterCopy}, from, to) // which leaves what a killed restore does
	ok(t, restore(backup))
	refused(t, restore(backup), "is not empty")
	withEngine(t, to, func(e *engine.Engine, _ journal.Store) {
		got, err := e.GetWorkflow(t.Context(), agent, &pb.GetWorkflowRequest{WorkflowId: "b"})
		ok(t, err)
		if got.GetWorkflow().GetPark().GetReason() != pb.ParkReason_PARK_REASON_RESTORED || len(verified(t, e)) != 2 {
			t.Errorf("got %v, and %q", got, verified(t, e))
		}
	})
}
