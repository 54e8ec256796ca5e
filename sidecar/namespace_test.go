package sidecar_test

import (
	"context"
	"sync"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// A gatedStore holds back the appends of two logs, and tells when a new step is decided.
type gatedStore struct {
	journal.Store
	reached, open, deciding chan struct{}
}

func ring(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s gatedStore) Append(ctx context.Context, appends ...*journal.Append) error {
	if len(appends) == 2 {
		ring(s.reached)
		<-s.open
	}
	return s.Store.Append(ctx, appends...)
}

// Room is asked in the turn of each new step.
func (s gatedStore) Room() error {
	ring(s.deciding)
	return s.Store.Room()
}

func TestAWorkflowThatQueuesForANamespaceCanRenewItsLease(t *testing.T) {
	r := newRig(t)
	gate := gatedStore{nil, make(chan struct{}, 1), make(chan struct{}), make(chan struct{}, 1)}
	r.wrap = func(store journal.Store) journal.Store {
		gate.Store = store
		return gate
	}
	r.restart()
	first, second := r.open("first"), r.open("second")
	var writers sync.WaitGroup
	write := func(lease string) {
		writers.Go(func() {
			req := &pb.BeginStepRequest{Lease: lease, StepId: "put", Wait: &pb.BeginStepRequest_WriteMemory{WriteMemory: put("k", "1")}}
			if err := try(r, r.agent.BeginStep, req); err != nil {
				t.Error(err)
			}
		})
	}
	write(first)
	<-gate.reached
	<-gate.deciding
	write(second)
	<-gate.deciding
	err := r.renew(second)
	close(gate.open)
	writers.Wait()
	r.ok(err)
	r.equal(must(r, r.memory.GetMemory, &pb.GetMemoryRequest{Namespace: put("k", "").GetNamespace(), Key: "k"}).GetMemory().GetVersion(),
		uint64(2))
}
