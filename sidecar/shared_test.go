package sidecar_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
)

// The tests in shared*_test.go have several sidecars on one PostgreSQL. None of them
// calls skip, which would tell a sidecar to look at the store again. `make test` finds them
// by those file names, and runs them with the race detector.

func needsSharing(t *testing.T) {
	if !onPostgres() {
		t.Skip("only one sidecar can open Pebble")
	}
	t.Parallel()
}

// acrossSidecars runs a test twice: with notices, and with every notice lost. The test
// gets a first sidecar, and adds others with peer.
func acrossSidecars(t *testing.T, test func(a *rig)) {
	needsSharing(t)
	for name, wrap := range map[string]func(journal.Store) journal.Store{
		"with notices":    nil,
		"without notices": func(s journal.Store) journal.Store { return withSharing{s, deafSharing{s.Sharing()}} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(launch(&rig{T: t, url: postgres(t).NewURL(), clock: new(atomic.Int64), wrap: wrap}))
		})
	}
}

// withSharing is a store whose Sharing has been replaced.
type withSharing struct {
	journal.Store
	sharing journal.Sharing
}

func (s withSharing) Sharing() journal.Sharing { return s.sharing }

type deafSharing struct{ journal.Sharing }

func (deafSharing) Listen(func(journal.Notice)) (stop func()) { return func() {} }

// peer starts another sidecar like this one, with its own connections to the same store.
func (r *rig) peer() *rig {
	return launch(&rig{T: r.T, url: r.url, clock: r.clock, config: r.config, wrap: r.wrap})
}

// useRealTime restarts the sidecar on the database's clock.
func (r *rig) useRealTime() {
	r.stop()
	r.clock = nil
	r.start()
}

// count returns how many events of a workflow have the kind of change that get returns.
func count[Kind any](r *rig, id string, get func(*pb.Change) *Kind) (n int) {
	r.Helper()
	for _, event := range r.history(id, 0) {
		if get(event.GetChange()) != nil {
			n++
		}
	}
	return n
}

// awaitListed waits for a state by way of the list, which loads no workflow. So the
// sidecars must have got there by themselves.
func (r *rig) awaitListed(id string, state pb.WorkflowState) {
	r.Helper()
	poll.Until(r, fmt.Sprintf("%q is listed as %v", id, state), func() bool {
		return slices.Contains(r.list(&pb.ListWorkflowsRequest{State: state}), id)
	})
}

// await makes a call that blocks, and returns a way to wait for its reply. The sidecar
// has most likely taken up the call by then, as it has answered a later one.
func (s *stream) await(call *pb.Call) (reply func() *pb.Reply) {
	s.r.Helper()
	call.Id = 1
	s.send(call)
	for range 3 {
		if early := s.call(awaitCall(2, "no such workflow")); early.GetRefusal() == nil {
			s.r.Fatalf("the call did not block: %v", call)
		}
	}
	return func() *pb.Reply {
		s.r.Helper()
		for {
			if replies := s.next().GetReplies(); len(replies) > 0 {
				return replies[0]
			}
		}
	}
}

func (r *rig) awaitStep(lease, step string) (ended func()) {
	r.Helper()
	reply := r.attach().await(callOf(&pb.AwaitStepRequest{Lease: lease, StepId: step}))
	return func() {
		r.Helper()
		r.equal(reply().GetRefusal(), (*pb.Refusal)(nil))
	}
}

// race makes a call through each sidecar at once, and returns their errors.
func race(sidecars []*rig, call func(i int, r *rig) error) []error {
	errs := make([]error, len(sidecars))
	var calls sync.WaitGroup
	for i, r := range sidecars {
		calls.Go(func() { errs[i] = call(i, r) })
	}
	calls.Wait()
	return errs
}

// winner returns the one call that succeeded, and checks how the others were refused.
func (r *rig) winner(errs []error, losers refusalKind) int {
	r.Helper()
	winner := slices.Index(errs, nil)
	for i, err := range errs {
		if i != winner {
			r.refused(err, losers)
		}
	}
	if winner < 0 || r.Failed() {
		r.Fatalf("want one winner: %v", errs)
	}
	return winner
}
