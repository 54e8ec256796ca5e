// Package transfer moves histories in and out of stores.
//
// [Service] exports, imports and backs up while a sidecar serves. [Restore], [Move] and [Salvage]
// work on a store that no sidecar can serve meanwhile. All that write logs share one loader, and
// all that read them share one fileWriter. The package imports the engine and both back ends.
package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/journal"
)

// A place is a data directory or a schema that this process has to itself.
type place interface {
	// Sealed returns the place's seal, or nothing if it has none.
	Sealed(ctx context.Context) (string, error)
	// Reseal replaces the seal, durably, on condition that it is old.
	Reseal(ctx context.Context, old, seal string) error
	// Erase deletes the store, on condition that the place has this seal, which stays.
	Erase(ctx context.Context, seal string) error
	Close() error

	// vacant reports whether filling the place would overwrite nothing.
	vacant(ctx context.Context) (bool, error)
	// read lends the store to f.
	read(f func(journal.Store) error) error
	// write lends the store of a sealed place to f. What f wrote is durable once it has returned nil.
	write(f func(journal.Store) error) error
	// assess says whether the place needs a salvage, and changes nothing.
	assess() (loss, error)
	// amend lends the store of a place that has this seal, for changes that must each be durable. It
	// also resets whatever has recorded that the store lost writes.
	amend(ctx context.Context, seal string, f func(journal.Store) error) error
	// remedies says how an operator lifts the seal, and how one makes room for another journal.
	remedies() (unseal, vacate string)
}

// errNoJournal is the error of a place that must exist.
var errNoJournal = errors.New("there is no journal there; check the name")

// An opener takes hold of a directory or a URL. It makes one that is missing only if create is set.
type opener func(ctx context.Context, where string, create bool) (place, error)

func openPlace(ctx context.Context, where string, create bool) (place, error) {
	if location.IsURL(where) {
		return openDatabase(ctx, where, create)
	}
	return openDirectory(where, create)
}

// A hold is a place that this process has locked, with the seal that it last read there.
type hold struct {
	place
	// name has no password.
	name string
	seal seal
}

func (open opener) hold(ctx context.Context, where string, create bool) (*hold, error) {
	h := &hold{name: location.Show(where)}
	var err error
	h.place, err = open(ctx, where, create)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", h.name, err)
	}
	text, err := h.Sealed(ctx)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", h.name, err), h.Close())
	}
	h.seal = parseSeal(text)
	return h, nil
}

func (h *hold) reseal(ctx context.Context, next seal) error {
	if err := h.Reseal(ctx, h.seal.text, next.text); err != nil {
		return fmt.Errorf("changing the seal of %s: %w", h.name, err)
	}
	h.seal = next
	return nil
}

// claim seals a destination and leaves it empty. It erases only what an unfinished move
// or restore has left, of which there is an original elsewhere.
func (h *hold) claim(ctx context.Context, as seal) error {
	_, vacate := h.remedies()
	switch h.seal.Stage {
	case filling:
	case unsealed:
		if vacant, err := h.vacant(ctx); err != nil {
			return fmt.Errorf("%s: %w", h.name, err)
		} else if !vacant {
			return fmt.Errorf("%s %w", h.name, errNotEmpty)
		}
	case moved:
		return fmt.Errorf(
			"%s still has the journal as it was when it moved to %s, and nothing is overwritten; name a new place, or first run: %s",
			h.name, h.seal.Other, vacate)
	case filled:
		return fmt.Errorf(
			"%s has a whole copy of %s, and nothing is overwritten; "+
				"finish that move by running it again, or if it was given up, first run: %s",
			h.name, h.seal.Other, vacate)
	default:
		return h.refusal()
	}
	if err := h.reseal(ctx, as); err != nil {
		return err
	}
	return h.erase(ctx)
}

var errNotEmpty = errors.New("is not empty, and nothing is overwritten; name a new place")

func (h *hold) erase(ctx context.Context) error {
	if err := h.Erase(ctx, h.seal.text); err != nil {
		return fmt.Errorf("emptying %s: %w", h.name, err)
	}
	return nil
}

func (h *hold) refusal() error { return fmt.Errorf("%s is sealed: %s", h.name, h.seal.reason()) }
