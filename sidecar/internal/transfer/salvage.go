package transfer

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
	"github.com/stepkeep/stepkeep/sidecar/internal/identity"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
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
		done.Logs, err = parkAll(ctx, store)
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

// parkAll marks a store as incomplete, and parks each workflow that may have gone on in the
// writes that are lost. It returns how many logs the store has. Repeating it is harmless.
func parkAll(ctx context.Context, store journal.Store) (count uint64, _ error) {
	if _, err := logs.SetIncomplete(ctx, store, true); err != nil {
		return 0, err
	}
	e, err := engine.New(ctx, engine.Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return 0, err
	}
	defer e.Close(ctx)
	// A workflow moves to another list as it parks, and a snapshot shows it only once.
	snapshot, err := store.Snapshot(ctx)
	if err != nil {
		return 0, err
	}
	defer snapshot.Close()

	group, parking := errgroup.WithContext(ctx)
	group.SetLimit(parallelLogs)
	for log, err := range logs.List(parking, snapshot) {
		if parking.Err() != nil {
			break
		}
		count++
		group.Go(func() error {
			if err != nil || logs.Kinds.Of(log.ID) != workflow.Kind {
				return err
			}
			return e.Apply(parking, log.ID, (*workflow.Tx).Salvaged)
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return count, ctx.Err()
}
