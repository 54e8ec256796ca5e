package engine

import (
	"context"
	"errors"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
)

// MarkCaughtUp has a restored or salvaged store stop parking new workflows.
func (e *Engine) MarkCaughtUp(ctx context.Context, c Caller, _ *pb.MarkCaughtUpRequest) (*pb.MarkCaughtUpResponse, error) {
	if err := c.MayUseAll("this concerns every workflow"); err != nil {
		return nil, err
	}
	changed, err := logs.SetIncomplete(ctx, e.store, false)
	if err != nil {
		return nil, logs.Explain("", err)
	}
	return &pb.MarkCaughtUpResponse{Changed: changed}, nil
}

// loadIncomplete reads whether the store is incomplete, and warns if it is.
func (e *Engine) loadIncomplete(ctx context.Context) error {
	e.incomplete.Store(true)
	incomplete, err := e.stillIncomplete(ctx)
	if incomplete {
		e.logger.Warn("this journal may have forgotten whole workflows, so each new one is parked; see: stepkeep caught-up --help")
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
	incomplete, err := logs.IsIncomplete(ctx, e.store)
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
