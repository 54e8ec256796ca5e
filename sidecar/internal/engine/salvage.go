package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
)

// A store is incomplete from a restore or a salvage until an operator says that it has caught up: it may
// have forgotten whole workflows. For that time this log has a head, and nothing else.
// No workflow or namespace can have its name.
const incompleteLog = "\x04incomplete"

// Salvage marks a store that has lost its last writes as incomplete, and parks each workflow
// that may have gone on in them. It returns how many workflows and namespaces the store
// has. Nobody may serve the store, and repeating the call is harmless.
func Salvage(ctx context.Context, store journal.Store) (logs uint64, _ error) {
	if _, err := setIncomplete(ctx, store, true); err != nil {
		return 0, err
	}
	e, err := New(ctx, Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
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
	group.SetLimit(e.parallel)
	for log, err := range listed(parking, snapshot) {
		if parking.Err() != nil {
			break
		}
		logs++
		group.Go(func() error {
			if err != nil {
				return fmt.Errorf("the list of workflows: %w", err)
			}
			return e.transact(parking, sidecar, log.id, func(t *turn) error {
				t.tx.Salvaged()
				return nil
			})
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return logs, ctx.Err()
}

// MarkCaughtUp has a restored or salvaged store take new workflows for new again.
func (e *Engine) MarkCaughtUp(ctx context.Context, _ Caller, _ *pb.MarkCaughtUpRequest) (*pb.MarkCaughtUpResponse, error) {
	changed, err := setIncomplete(ctx, e.store, false)
	if err != nil {
		return nil, explain("", err)
	}
	return &pb.MarkCaughtUpResponse{Changed: changed}, nil
}

func isIncomplete(ctx context.Context, r journal.Reader) (bool, error) {
	head, err := r.Head(ctx, incompleteLog)
	return head != journal.Head{}, err
}

func setIncomplete(ctx context.Context, store journal.Store, incomplete bool) (changed bool, _ error) {
	was, err := isIncomplete(ctx, store)
	if err != nil || was == incomplete {
		return false, err
	}
	set := journal.Head{Hash: journal.Hash{1}}
	if incomplete {
		return true, store.Append(ctx, &journal.Append{Log: incompleteLog, Head: set})
	}
	return true, store.Append(ctx, &journal.Append{Log: incompleteLog, Expect: set, Drop: true})
}

func copyIncomplete(ctx context.Context, from, to journal.Store) error {
	incomplete, err := isIncomplete(ctx, from)
	if err == nil {
		_, err = setIncomplete(ctx, to, incomplete)
	}
	return err
}

// loadIncomplete reads whether the store is incomplete, and warns if it is.
func (e *Engine) loadIncomplete(ctx context.Context) error {
	e.incomplete.Store(true)
	incomplete, err := e.stillIncomplete(ctx)
	if incomplete {
		e.log.Warn("this journal may have forgotten whole workflows, so each new one is parked; see: stepkeep caught-up --help")
	}
	return err
}

// stillIncomplete asks the store each time until the answer is no, since the operator may
// have called another sidecar. A store cannot become incomplete while it is served. A
// damaged answer counts as yes.
func (e *Engine) stillIncomplete(ctx context.Context) (bool, error) {
	if !e.incomplete.Load() {
		return false, nil
	}
	incomplete, err := isIncomplete(ctx, e.store)
	switch {
	case errors.Is(err, journal.ErrDamaged):
		return true, nil
	case err != nil:
		return false, err
	case !incomplete:
		e.incomplete.Store(false)
	}
	return incomplete, nil
}
