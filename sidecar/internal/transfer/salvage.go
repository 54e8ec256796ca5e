package transfer

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/identity"
)

// Salvaged says what a salvage has done.
type Salvaged struct {
	Needed       bool
	Damage, Kept string
	Logs         uint64
}

// A loss is what a place is known to lack.
type loss struct {
	found bool
	// cut is nil unless the place is a directory with a damaged WAL.
	cut *pebblestore.Cut
}

// Salvage makes a directory or a URL that has lost writes fit to serve, where it stands. It is
// sealed from before any change until every workflow has been parked, so after a failure or
// a crash no sidecar takes it for whole, and the same call finishes the work.
func Salvage(ctx context.Context, where string) (Salvaged, error) {
	h, err := opener(openPlace).hold(ctx, where, false)
	if err != nil {
		return Salvaged{}, err
	}
	defer h.Close()
	if h.seal.Stage != unsealed && h.seal.Stage != salvaging {
		return Salvaged{}, h.refusal()
	}
	lost, err := h.assess()
	if err != nil {
		return Salvaged{}, fmt.Errorf("%s: %w", h.name, err)
	}
	if !lost.found && h.seal.Stage == unsealed {
		return Salvaged{}, nil
	}
	if err := h.reseal(ctx, salvageSeal(where)); err != nil {
		return Salvaged{}, err
	}

	done := Salvaged{Needed: true}
	if cut := lost.cut; cut != nil {
		done.Damage = cut.Damage()
		done.Kept = filepath.Join(where, "damaged-"+time.Now().UTC().Format("20060102T150405.000Z"))
		if err := cut.Apply(done.Kept); err != nil {
			return done, err
		}
	}
	err = h.amend(ctx, h.seal.text, func(store journal.Store) (err error) {
		done.Logs, err = engine.Salvage(ctx, store)
		if err != nil {
			return err
		}
		return identity.Renew(ctx, store)
	})
	if err != nil {
		return done, err
	}
	return done, h.reseal(ctx, seal{})
}
