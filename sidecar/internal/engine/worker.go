package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

const (
	// offerTime is how long a worker has to open a workflow before it is offered
	// to others. It only spares them a wasted call: the lease decides who runs it.
	offerTime = time.Second
	maxOffers = 1000
)

// StartWorkflow creates a workflow for a worker to run.
func (e *Engine) StartWorkflow(ctx context.Context, c Caller, req *pb.StartWorkflowRequest) (*pb.StartWorkflowResponse, error) {
	incarnation := e.randomBytes()
	resp, err := decide(ctx, e, c, req.GetWorkflowId(), func(tx *workflow.Tx) (*pb.StartWorkflowResponse, error) {
		return tx.StartWorkflow(req, incarnation)
	})
	e.noteWorkers(resp.GetWorkflow())
	return resp, err
}

// dispatch matches ready workflows with the workers that wait for them. The
// workflows are in the index; it holds only the workers and the open offers.
type dispatch struct {
	// choosing is held while offers are chosen, so that no two workers get one.
	choosing sync.Mutex

	mu      sync.Mutex
	cursors map[workflow.Agenda]*sharedCursor
	workers map[*worker]bool
	offers  map[string]offer
	// served has each registration of a worker that has left since it was last cleared.
	// It is nil unless the store is shared.
	served map[string]*pb.Registration
}

type sharedCursor struct {
	*cursor
	waiting map[*worker]bool
}

// A worker is one AwaitWork call.
type worker struct {
	registrations []*pb.Registration
	lanes         []lane
	bell
}

// A lane is an agenda that a worker takes from.
type lane struct {
	*cursor
	registration int
}

type offer struct {
	session *Session
	expiry  time.Time
}

// AwaitWork blocks until it can offer a worker something.
func (e *Engine) AwaitWork(ctx context.Context, c Caller, req *pb.AwaitWorkRequest) (*pb.AwaitWorkResponse, error) {
	w := e.dispatch.join(req)
	defer e.dispatch.leave(w)
	for {
		offers, retry, err := e.choose(ctx, c, w, int(min(req.GetLimit(), maxOffers)))
		if err != nil || len(offers) > 0 {
			return &pb.AwaitWorkResponse{Offers: offers}, explain("", err)
		}
		select {
		case <-w.bell:
		case <-e.after(retry):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (d *dispatch) join(req *pb.AwaitWorkRequest) *worker {
	w := &worker{registrations: req.GetRegistrations(), bell: newBell()}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.workers == nil {
		d.workers, d.cursors, d.offers = map[*worker]bool{}, map[workflow.Agenda]*sharedCursor{}, map[string]offer{}
	}
	d.workers[w] = true
	for i, r := range req.GetRegistrations() {
		for _, lastChance := range []bool{false, true} {
			for _, agenda := range workflow.ReadyFor(r, lastChance) {
				if d.cursors[agenda] == nil {
					d.cursors[agenda] = &sharedCursor{newCursor(agenda), map[*worker]bool{}}
				}
				// A call that takes nothing from a cursor still keeps it alive.
				takes := req.GetLimit() > 0 && lastChance == req.GetLastChance()
				d.cursors[agenda].waiting[w] = takes
				if takes {
					w.lanes = append(w.lanes, lane{d.cursors[agenda].cursor, i})
				}
			}
		}
	}
	return w
}

func (d *dispatch) leave(w *worker) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.workers, w)
	if d.served != nil {
		w.addTo(d.served)
	}
	maps.DeleteFunc(d.cursors, func(_ workflow.Agenda, c *sharedCursor) bool {
		delete(c.waiting, w)
		return len(c.waiting) == 0
	})
}

// announce rouses the workers that could take a workflow that is ready.
func (d *dispatch) announce(a workflow.Appointment) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c := d.cursors[a.Agenda]; c != nil {
		c.announce(a.Time)
	}
}

// lookAgain has the workers look for what has become ready through other sidecars.
func (d *dispatch) lookAgain() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range d.cursors {
		c.announce(0)
	}
}

func (c *sharedCursor) announce(t int64) {
	c.lower(t)
	for w, takes := range c.waiting {
		if takes {
			w.rouse()
		}
	}
}

// withdraw forgets the offer of a workflow that somebody has tried to open.
func (d *dispatch) withdraw(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.offers, id)
}

// forget frees the offers made to a session that has ended.
func (d *dispatch) forget(session *Session) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.offers, func(_ string, o offer) bool { return o.session == session })
	for w := range d.workers {
		w.rouse()
	}
}

// choose offers a worker the workflows that have been ready longest. If others
// have been offered some, it also returns when the first of those offers ends.
func (e *Engine) choose(ctx context.Context, c Caller, w *worker, limit int) (offers []*pb.Offer, retry time.Time, err error) {
	if limit == 0 {
		return nil, retry, nil
	}
	d := &e.dispatch
	d.choosing.Lock()
	defer d.choosing.Unlock()
	now := e.store.Now()
	d.mu.Lock()
	maps.DeleteFunc(d.offers, func(_ string, o offer) bool { return !now.Before(o.expiry) || o.expiry.After(now.Add(offerTime)) })
	taken := maps.Clone(d.offers)
	d.mu.Unlock()

	type candidate struct {
		since int64
		*pb.Offer
	}
	var candidates []candidate
	for _, l := range w.lanes {
		room := limit
		err := l.scan(ctx, e.store, func(since int64, id string) bool {
			l.lower(since) // it stays in the agenda until it is opened
			if c.MayUse(id) != nil {
				return true
			} else if o, ok := taken[id]; ok {
				if retry.IsZero() || o.expiry.Before(retry) {
					retry = o.expiry
				}
				return true
			}
			candidates = append(candidates, candidate{since, &pb.Offer{WorkflowId: id, Registration: uint32(l.registration)}})
			room--
			return room > 0
		})
		if err != nil {
			return nil, retry, err
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, candidate := range candidates {
		if _, again := d.offers[candidate.GetWorkflowId()]; len(offers) < limit && !again {
			d.offers[candidate.GetWorkflowId()] = offer{c.Session, now.Add(offerTime)}
			offers = append(offers, candidate.Offer)
		}
	}
	return offers, retry, nil
}

// noteWorkers says in a summary if no worker could take the workflow.
func (e *Engine) noteWorkers(w *pb.Workflow) {
	state := w.GetState()
	if w.GetName() == "" || w.GetOwner() != "" || state != pb.WorkflowState_WORKFLOW_STATE_PENDING && state != pb.WorkflowState_WORKFLOW_STATE_WAITING {
		return
	}
	serves := func(r *pb.Registration) bool { return workflow.Serves(r, w) }
	if elsewhere := e.presence.elsewhere.Load(); elsewhere != nil && slices.ContainsFunc(*elsewhere, serves) {
		return
	}
	e.dispatch.mu.Lock()
	defer e.dispatch.mu.Unlock()
	for worker := range e.dispatch.workers {
		if slices.ContainsFunc(worker.registrations, serves) {
			return
		}
	}
	w.NoWorker = true
}
