package engine

import (
	"context"
	"crypto/rand"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// A bulkStore passes for a shared one, and counts the bulk reads of its snapshots.
type bulkStore struct {
	journal.Store
	reads int
}

func (*bulkStore) Sharing() journal.Sharing { return struct{ journal.Sharing }{} }

func (s *bulkStore) Snapshot(ctx context.Context) (journal.Snapshot, error) {
	snapshot, err := s.Store.Snapshot(ctx)
	return bulkSnapshot{snapshot, s}, err
}

type bulkSnapshot struct {
	journal.Snapshot
	of *bulkStore
}

func (s bulkSnapshot) GetAll(ctx context.Context, log string, space journal.Space, keys []string) (values [][]byte, _ error) {
	s.of.reads++
	for _, key := range keys {
		value, err := s.Get(ctx, log, space, key)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func TestALongReadOfASharedStoreTakesChunksInBulk(t *testing.T) {
	r := newRig(t)
	lease, large := r.open(Caller{}, "w"), make([]byte, 128<<10)
	_, _ = rand.Read(large)
	r.check(r.BeginStep(r.ctx, Caller{}, &pb.BeginStepRequest{Lease: lease, StepId: "s"}))
	r.check(nil, r.finish(lease, "s", &pb.Value{Kind: &pb.Value_Data{Data: large}}))

	store := &bulkStore{Store: r.store}
	e, err := New(r.ctx, Config{Store: store})
	r.check(nil, err)
	defer e.Close(r.ctx)
	r.check(nil, e.Verify(r.ctx, Caller{}, &pb.VerifyRequest{WorkflowId: "w"}, func(*pb.VerifyResponse) error { return nil }))
	if store.reads == 0 {
		t.Error("each chunk was a trip to the store")
	}
}
