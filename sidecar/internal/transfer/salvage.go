package transfer

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/stepkeep/stepkeep/internal/datadir"
	"github.com/stepkeep/stepkeep/internal/location"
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

// Salvage makes a directory with a damaged WAL fit to serve, where it stands. It is sealed
// from before the cut until every workflow has been parked, so after a failure or a crash
// no sidecar takes it for whole, and the same call finishes the work.
func Salvage(ctx context.Context, dir string) (Salvaged, error) {
	if location.IsURL(dir) {
		return Salvaged{}, errors.New("only a data directory can be salvaged")
	}
	h, err := opener(openPlace).hold(ctx, dir, false)
	if err != nil {
		return Salvaged{}, err
	}
	defer h.Close()
	if h.seal.Stage != unsealed && h.seal.Stage != salvaging {
		return Salvaged{}, h.refusal()
	}
	cut, err := pebblestore.PlanCut(datadir.Default, dir)
	if err != nil {
		return Salvaged{}, fmt.Errorf("%s: %w", h.name, err)
	}
	if cut == nil && h.seal.Stage == unsealed {
		return Salvaged{}, nil
	}
	if err := h.reseal(ctx, salvageSeal(dir)); err != nil {
		return Salvaged{}, err
	}

	done := Salvaged{Needed: true}
	if cut != nil {
		done.Damage = cut.Damage()
		done.Kept = filepath.Join(dir, "damaged-"+time.Now().UTC().Format("20060102T150405.000Z"))
		if err := cut.Apply(done.Kept); err != nil {
			return done, err
		}
	}
	err = h.amend(func(store journal.Store) (err error) {
		if done.Logs, err = engine.Salvage(ctx, store); err != nil {
			return err
		}
		return identity.Renew(ctx, store)
	})
	if err != nil {
		return done, err
	}
	return done, h.reseal(ctx, seal{})
}

// CatchUp does to a directory or a URL what [engine.CatchUp] does.
func CatchUp(ctx context.Context, where string) (changed bool, _ error) {
	h, err := opener(openPlace).hold(ctx, where, false)
	if err != nil {
		return false, err
	}
	defer h.Close()
	if h.seal.Stage != unsealed {
		return false, h.refusal()
	}
	err = h.amend(func(store journal.Store) (err error) {
		changed, err = engine.CatchUp(ctx, store)
		return err
	})
	return changed, err
}

// amend lends the store for changes that must each be durable, since it is no copy that could
// be made again. A place that lends its store for reading does not skip any sync.
func (h *hold) amend(f func(journal.Store) error) error { return h.read(f) }
