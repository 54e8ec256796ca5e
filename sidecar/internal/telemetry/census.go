package telemetry

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

// A census knows how many workflows are in each category, so that a scrape need not read any.
type census interface {
	// run counts in the background, until ctx is done at the latest.
	run(ctx context.Context, e *engine.Engine)
	// move notes a change that this sidecar has made.
	move(before, after *pb.Workflow)
	// counts returns nil while they are not known.
	counts() map[category]int
	close()
}

// A category is all that the gauges know of a workflow.
type category struct {
	state     pb.WorkflowState
	reason    pb.ParkReason
	uncertain uint32
}

func categoryOf(w *pb.Workflow) category {
	if engine.HasEnded(w.GetState()) {
		return category{state: w.GetState()}
	}
	return category{state: w.GetState(), reason: w.GetPark().GetReason(), uncertain: w.GetUncertainSteps()}
}

func newCensus(ctx context.Context, cfg Config) (census, error) {
	if cfg.Store.Sharing() != nil {
		return &pollingCensus{log: cfg.Logger, store: cfg.Store, states: map[pb.WorkflowState]map[category]int{}}, nil
	}
	origin, err := cfg.Store.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return &incrementalCensus{log: cfg.Logger, origin: origin, release: sync.OnceFunc(origin.Close), sums: map[category]int{}}, nil
}

// An incrementalCensus counts the workflows once, from a snapshot that is older than any decision, and
// adds what each decision changes. That is right only if no other sidecar writes to the store.
type incrementalCensus struct {
	log    *slog.Logger
	origin journal.Snapshot
	// release closes origin, once.
	release func()

	mu      sync.Mutex
	sums    map[category]int
	counted bool
}

func (t *incrementalCensus) run(ctx context.Context, e *engine.Engine) {
	defer t.release()
	counts := map[category]int{}
	err := e.Census(ctx, t.origin, pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED, func(w *pb.Workflow) { counts[categoryOf(w)]++ })
	if err != nil {
		if ctx.Err() == nil {
			t.log.Error("cannot count the workflows, so their gauges are left out; run stepkeep verify", "error", err)
		}
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for s, n := range counts {
		t.sums[s] += n
	}
	t.counted = true
}

// move takes nil for a workflow that does not exist. That has the zero category, which no gauge shows.
func (t *incrementalCensus) move(before, after *pb.Workflow) {
	from, to := categoryOf(before), categoryOf(after)
	if from == to {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sums[from]--
	t.sums[to]++
}

func (t *incrementalCensus) counts() map[category]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.counted {
		return nil
	}
	return maps.Clone(t.sums)
}

func (t *incrementalCensus) close() { t.release() }

const (
	// minPause is the pause between two counts of a state that has few workflows.
	minPause = 2 * time.Second
	// The pause grows by pauseFactor times the duration of the count. It grows by no more than
	// pausePerWorkflow for each workflow, so that a stall of the database does not pass for a costly count.
	pauseFactor      = 50
	pausePerWorkflow = 100 * time.Millisecond
)

// A pollingCensus counts the workflows of a shared store again and again. Each state is counted at its
// own pace. A million workflows that have ended or sleep thus cost a bounded share of one connection, and
// do not delay the count of those that are parked. It takes no snapshot, which would hold back vacuuming.
type pollingCensus struct {
	log   *slog.Logger
	store journal.Store

	mu     sync.Mutex
	states map[pb.WorkflowState]map[category]int
}

func (r *pollingCensus) run(ctx context.Context, e *engine.Engine) {
	var counting sync.WaitGroup
	for _, state := range enumValues[pb.WorkflowState]() {
		counting.Go(func() {
			for ctx.Err() == nil {
				pause := r.count(ctx, e, state)
				select {
				case <-time.After(pause):
				case <-ctx.Done():
				}
			}
		})
	}
	counting.Wait()
}

// count counts one state, and returns how long to pause. After a failure it forgets the state's counts,
// since a query that takes the maximum could prefer stale ones to the right ones of another sidecar.
func (r *pollingCensus) count(ctx context.Context, e *engine.Engine, state pb.WorkflowState) time.Duration {
	counts := map[category]int{}
	seen := 0
	start := time.Now()
	err := e.Census(ctx, r.store, state, func(w *pb.Workflow) {
		counts[categoryOf(w)]++
		seen++
	})
	pause := minPause + min(pauseFactor*time.Since(start), pausePerWorkflow*time.Duration(seen))
	if err != nil && ctx.Err() == nil && e.Ready() == nil {
		r.log.Warn("cannot count the workflows, so their gauges are left out for now", "state", word(state), "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states[state] = counts
	if err != nil {
		delete(r.states, state)
	}
	return pause
}

func (*pollingCensus) move(_, _ *pb.Workflow) {}

func (r *pollingCensus) counts() map[category]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.states) < len(enumValues[pb.WorkflowState]()) {
		return nil
	}
	all := map[category]int{}
	for _, counts := range r.states {
		for s, n := range counts {
			all[s] += n
		}
	}
	return all
}

func (*pollingCensus) close() {}
