// Package logs joins the rules to the journal. It lists the kinds of log, reads a log for
// the rules, turns their decisions into appends, and verifies what is stored.
//
// It keeps no state and takes no lock, so the engine and transfer can both build on it.
package logs

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/memory"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Kinds has every kind of log. The engine needs no more than a new kind's entry here.
//
// The API names a log by a field for its kind, as in Named. So a kind that users can name also needs
// such a field in the messages of Verify and of backups, and a case in ID, in package transfer and in
// the checks of a token's prefix.
var Kinds = txn.Registry{workflow.Kind, memory.Kind}

// CoordinationPrefix starts the names of logs that have no events and no kind. Sidecars that share
// a store use them to keep out of each other's way.
const CoordinationPrefix = "\x02"

// Subject says how messages refer to a log.
func Subject(id string) txn.Subject { return Kinds.Of(id).Subject(id) }

// Name returns the name by which users know a log. A token's prefix applies to it.
func Name(id string) string { return strings.TrimPrefix(id, Kinds.Of(id).Prefix()) }

// A Named message of the API names a log by one of its fields.
type Named interface {
	GetWorkflowId() string
	GetNamespace() string
}

// ID returns the ID of the log that a message names.
func ID(m Named) string {
	if m.GetNamespace() != "" {
		return memory.ID(m.GetNamespace())
	}
	return m.GetWorkflowId()
}

// A Listed log is one that the index names.
type Listed struct {
	ID string
	// Key is the key of the index that names it.
	Key string
}

// List yields every log of every kind. After an error it goes on with the next range of the index.
func List(ctx context.Context, r journal.Reader) iter.Seq2[Listed, error] {
	return func(yield func(Listed, error) bool) {
		for _, kind := range Kinds {
			for _, listing := range kind.Listings() {
				for pair, err := range r.Scan(ctx, journal.Range{Space: journal.Index, Prefix: listing.Prefix}) {
					if err != nil {
						err = fmt.Errorf("the list of workflows: %w", err)
					}
					id := listing.ID(strings.TrimPrefix(pair.Key, listing.Prefix))
					if !yield(Listed{ID: id, Key: pair.Key}, err) {
						return
					}
				}
			}
		}
	}
}

// Count returns how many logs a store has, or limit if it has more.
func Count(ctx context.Context, r journal.Reader, limit uint64) (n uint64, _ error) {
	for _, err := range List(ctx, r) {
		if err != nil {
			return 0, err
		}
		n++
		if n == limit {
			break
		}
	}
	return n, nil
}
