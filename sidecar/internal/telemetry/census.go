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

// A census knows how many workflows have each standing, so that a scrape reads none.
type census interface {
	// run counts in the background, until ctx is done at the latest.
	run(ctx context.Context, e *engine.Engine)
	// move notes a change that this sidecar has made.
	move(before, after *pb.Workflow)
	// counts returns nil while they are not known.
	counts() map[standing]int
	close()
}

// A standing is all that the gauges know of a workflow.
type standing struct {
	state     pb.WorkflowState
	reason    pb.ParkReason
	uncertain uint32
}

func standingOf(w *pb.Workflow) standing {
	if engine.HasEnded(w.GetState()) {
		return standing{state: w.GetState()}
	}
	return standing{w.GetState(), w.GetPark().GetReason(), w.GetUncertainSteps()}
}

func newCensus(ctx context.Context, cfg Config) (census, error) {
	if cfg.Store.Sharing() != nil {
		return &recount{log: cfg.Logger, store: cfg.Store, states: map[pb.WorkflowState]map[standing]int{}}, nil
	}
	origin, err := cfg.Store.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return &tally{log: cfg.Logger, origin: origin, release: sync.OnceFunc(origin.Close), sums: map[standing]int{}}, nil
}

// A tally counts the workflows once, from a snapshot that is older than any decision, and
// adds what each decision changes. That is right only if no other sidecar decides.
type tally struct {
	log    *slog.Logger
	origin journal.Snapshot
	// release closes origin, once.
	release func()

	mu      sync.Mutex
	sums    map[standing]int
	counted bool
}

func (t *tally) run(ctx context.Context, e *engine.Engine) {
	defer t.release()
	counts := map[standing]int{}
	if err := e.Census(ctx, t.origin, pb.WorkflowState_WORKFLOW_STATE_UNSPECIFIED, func(w *pb.Workflow) { counts[standingOf(w)]++ }); err != nil {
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

// A workflow that does not exist has no state, which no gauge shows.
func (t *tally) move(before, after *pb.Workflow) {
	if from, to := standingOf(before), standingOf(after); from != to {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.sums[from]--
		t.sums[to]++
	}
}

func (t *tally) counts() map[standing]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.counted {
		return nil
	}
	return maps.Clone(t.sums)
}

func (t *tally) close() { t.release() }

const (
	// leastRest is the pause between two counts of a state that has few workflows.
	leastRest = 2 * time.Second
	// restFactor is how many times as long as a count took the pause after it grows. It grows by
	// restPerWorkflow at most, so that a stall of the database does not pass for a costly count.
	restFactor      = 50
	restPerWorkflow = 100 * time.Millisecond
)

// A recount counts the workflows of a shared store again and again. Each state has its own
// pace, so a million that have ended or sleep cost a bounded share of one connection, and do not
// hold up the news that one has parked. It holds no snapshot, which would hold back vacuuming.
type recount struct {
	log   *slog.Logger
	store journal.Store

	mu     sync.Mutex
	states map[pb.WorkflowState]map[standing]int
}

func (r *recount) run(ctx context.Context, e *engine.Engine) {
	var counting sync.WaitGroup
	for _, state := range each[pb.WorkflowState]() {
		counting.Go(func() {
			for ctx.Err() == nil {
				select {
				case <-time.After(r.count(ctx, e, state)):
				case <-ctx.Done():
				}
			}
		})
	}
	counting.Wait()
}

// count returns how long to rest. After a failure the state's counts are unknown, since
// old ones would win over the right ones of another sidecar.
func (r *recount) count(ctx context.Context, e *engine.Engine, state pb.WorkflowState) time.Duration {
	counts, seen, start := map[standing]int{}, 0, time.Now()
	err := e.Census(ctx, r.store, state, func(w *pb.Workflow) {
		counts[standingOf(w)]++
		seen++
	})
	rest := leastRest + min(restFactor*time.Since(start), restPerWorkflow*time.Duration(seen))
	if err != nil {
		if ctx.Err() == nil && e.Ready() == nil {
			r.log.Warn("cannot count the workflows, so their gauges are left out for now", "state", word(state), "error", err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.states[state] = counts
	if err != nil {
		delete(r.states, state)
	}
	return rest
}

func (*recount) move(_, _ *pb.Workflow) {}

func (r *recount) counts() map[standing]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.states) < len(each[pb.WorkflowState]()) {
		return nil
	}
	all := map[standing]int{}
	for _, counts := range r.states {
		for s, n := range counts {
			all[s] += n
		}
	}
	return all
}

func (*recount) close() {}
