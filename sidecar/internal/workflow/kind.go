// Package workflow holds the rules of workflows: given a workflow's state, a command and
// the time, it decides which events happen and what the reply is.
//
// It imports txn and keeps to the invariants there, so it has no IO, clock, randomness or
// locks. Its files are grouped by prefix: step_ for running steps, wait_ for steps that
// wait, checkpoint_ and rewind_. This file declares the kind, tx.go has the fold, entry.go
// the entries and index.go the index keys and timers.
package workflow

import (
	"maps"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// Kind is the kind of log that a workflow is.
var Kind txn.Kind = kind{}

type kind struct{}

// Prefix is empty, since a workflow's ID is the ID of its log.
func (kind) Prefix() string { return "" }

func (kind) Listings() (listings []txn.Listing) {
	for _, state := range States() {
		listings = append(listings, txn.Listing{Prefix: All.Prefix(state), ID: PlacedID})
	}
	return listings
}

func (kind) Subject(id string) txn.Subject {
	return txn.Subject{Name: "workflow " + quote(id), Verify: command("verify", id)}
}

func (kind) Load(id string, source txn.Source, earlier txn.State) (txn.State, error) {
	before, _ := earlier.(*State)
	return Load(id, source, before)
}

func (kind) Begin(state txn.State, source txn.Source, now time.Time, actor string) txn.Tx {
	return state.(*State).Begin(source, now, actor)
}

// States returns every state that a workflow can be in.
func States() []pb.WorkflowState {
	var all []pb.WorkflowState
	for _, number := range slices.Sorted(maps.Keys(pb.WorkflowState_name))[1:] {
		all = append(all, pb.WorkflowState(number))
	}
	return all
}
