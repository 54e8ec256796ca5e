// Package dispatch offers ready workflows to the workers that wait for them.
//
// The ready workflows are in the store's index. A Dispatcher holds only the waiting workers
// and the open offers. An offer is advice, which spares other workers a wasted call: the
// lease decides who runs a workflow. The package imports the rules and the journal, and
// never the engine.
package dispatch

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// A Dispatcher serves the workers of one sidecar.
type Dispatcher struct {
	store    journal.Store
	presence presence

	mu sync.Mutex
	// tenants has a tenant for each prefix that a waiting worker has.
	tenants map[string]*tenant
	workers map[*worker]bool
	offers  map[string]offer
	// departed has the registrations of the workers that have left since the last poll. It
	// is nil unless the store is shared.
	departed map[string]*pb.Registration
}

// A tenant is the workers that have one prefix. It follows the indexes with cursors of its own,
// which move past other prefixes' workflows once. So one tenant's backlog does not slow another.
type tenant struct {
	// choosing is held while offers are chosen for one of its workers. It guards the cursors' scans.
	choosing sync.Mutex
	// Dispatcher.mu guards queues.
	queues map[txn.TimeIndex]*readyQueue
}

// A readyQueue is one time index of ready workflows, while any worker is registered for it.
type readyQueue struct {
	*cursor.Cursor
	// workers says of each whether it takes offers from this queue now.
	workers map[*worker]bool
}

// A Caller says who waits for work.
type Caller struct {
	// Session is the number of its stream, or 0 for a unary call.
	Session uint64
	// Prefix starts the ID of every workflow that it may be offered.
	Prefix string
}

// A worker is one AwaitWork call.
type worker struct {
	Caller
	cursor.Notifier
	tenant        *tenant
	registrations []*pb.Registration
	subscriptions []subscription
}

// A subscription is a queue that a worker takes offers from.
type subscription struct {
	queue *readyQueue
	// registration is the position of the registration that the queue serves.
	registration int
}

// New returns a Dispatcher with no workers. sidecarID is random, and tells this sidecar
// from others that share the store.
func New(store journal.Store, sidecarID func() []byte) *Dispatcher {
	return &Dispatcher{
		store:    store,
		presence: presence{sidecarID: sidecarID},
		tenants:  map[string]*tenant{},
		workers:  map[*worker]bool{},
		offers:   map[string]offer{},
	}
}

// AwaitWork blocks until it can offer a worker something.
func (d *Dispatcher) AwaitWork(ctx context.Context, c Caller, req *pb.AwaitWorkRequest) ([]*pb.Offer, error) {
	w := d.join(c, req)
	defer d.leave(w)
	for {
		offers, retry, err := d.choose(ctx, w, int(min(req.GetLimit(), maxOffers)))
		if err != nil || len(offers) > 0 {
			return offers, err
		}
		select {
		case <-w.Notifier:
		case <-cursor.After(d.store, retry):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (d *Dispatcher) join(c Caller, req *pb.AwaitWorkRequest) *worker {
	w := &worker{Caller: c, Notifier: cursor.NewNotifier(), registrations: req.GetRegistrations()}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.workers[w] = true
	if d.tenants[c.Prefix] == nil {
		d.tenants[c.Prefix] = &tenant{queues: map[txn.TimeIndex]*readyQueue{}}
	}
	w.tenant = d.tenants[c.Prefix]
	for i, registration := range req.GetRegistrations() {
		for _, lastChance := range []bool{false, true} {
			// A worker that takes nothing from a queue still keeps its cursor alive.
			takes := req.GetLimit() > 0 && lastChance == req.GetLastChance()
			for _, index := range workflow.ReadyFor(registration, lastChance) {
				queue := w.tenant.queue(index)
				queue.workers[w] = takes
				if takes {
					w.subscriptions = append(w.subscriptions, subscription{queue, i})
				}
			}
		}
	}
	return w
}

func (t *tenant) queue(index txn.TimeIndex) *readyQueue {
	if t.queues[index] == nil {
		t.queues[index] = &readyQueue{cursor.New(index), map[*worker]bool{}}
	}
	return t.queues[index]
}

func (d *Dispatcher) leave(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.workers, w)
	if d.departed != nil {
		w.addRegistrationsTo(d.departed)
	}
	maps.DeleteFunc(w.tenant.queues, func(_ txn.TimeIndex, queue *readyQueue) bool {
		delete(queue.workers, w)
		return len(queue.workers) == 0
	})
	if len(w.tenant.queues) == 0 && d.tenants[w.Prefix] == w.tenant {
		delete(d.tenants, w.Prefix)
	}
}

// Announce wakes the workers that could take a workflow which has become ready.
func (d *Dispatcher) Announce(id string, ready txn.TimeEntry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for prefix, t := range d.tenants {
		if queue := t.queues[ready.Index]; queue != nil && strings.HasPrefix(id, prefix) {
			queue.announce(ready.Time)
		}
	}
}

// Rescan has the workers look for workflows that have become ready through other sidecars.
func (d *Dispatcher) Rescan() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range d.tenants {
		for _, queue := range t.queues {
			queue.announce(0)
		}
	}
}

func (q *readyQueue) announce(t int64) {
	q.Lower(t)
	for w, takes := range q.workers {
		if takes {
			w.Notify()
		}
	}
}

// NoteWorkers sets NoWorker in the summary of a workflow that no worker could take.
func (d *Dispatcher) NoteWorkers(w *pb.Workflow) {
	state := w.GetState()
	unstarted := state == pb.WorkflowState_WORKFLOW_STATE_PENDING || state == pb.WorkflowState_WORKFLOW_STATE_WAITING
	if w.GetName() == "" || w.GetOwner() != "" || !unstarted {
		return
	}
	serves := func(r *pb.Registration) bool { return workflow.Serves(r, w) }
	if elsewhere := d.presence.elsewhere.Load(); elsewhere != nil && slices.ContainsFunc(*elsewhere, serves) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for worker := range d.workers {
		if slices.ContainsFunc(worker.registrations, serves) {
			return
		}
	}
	w.NoWorker = true
}
