package dispatch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	// offerTime is how long a worker has to open a workflow before it is offered to others.
	offerTime = time.Second
	maxOffers = 1000
)

type offer struct {
	session uint64
	expiry  time.Time
}

// A candidate is a workflow that could be offered, and the time since which it has been ready.
type candidate struct {
	*pb.Offer
	since int64
}

// Withdraw forgets the offer of a workflow that somebody has tried to open.
func (d *Dispatcher) Withdraw(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.offers, id)
}

// Forget frees the offers that were made to a session which has ended.
func (d *Dispatcher) Forget(session uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.offers, func(_ string, o offer) bool { return o.session == session })
	for w := range d.workers {
		w.Notify()
	}
}

// choose offers a worker the workflows that have been ready longest. If some are on offer
// to other workers, retry is when the first of those offers expires.
func (d *Dispatcher) choose(ctx context.Context, w *worker, limit int) (offers []*pb.Offer, retry time.Time, err error) {
	if limit == 0 {
		return nil, retry, nil
	}
	w.tenant.choosing.Lock()
	defer w.tenant.choosing.Unlock()
	now := d.store.Now()
	candidates, retry, err := d.candidates(ctx, w, limit, d.openOffers(now))
	if err != nil {
		return nil, retry, err
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.since, b.since) })

	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range candidates {
		_, offered := d.offers[c.GetWorkflowId()]
		if len(offers) < limit && !offered {
			d.offers[c.GetWorkflowId()] = offer{w.Session, now.Add(offerTime)}
			offers = append(offers, c.Offer)
		}
	}
	if len(offers) == 0 && len(candidates) > 0 {
		// A worker whose prefix overlaps this one's has taken them meanwhile, and there may be more.
		w.Notify()
	}
	return offers, retry, nil
}

// openOffers drops the offers that have expired, or that were made before the clock was set
// back, and returns a copy of the rest.
func (d *Dispatcher) openOffers(now time.Time) map[string]offer {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.offers, func(_ string, o offer) bool { return !now.Before(o.expiry) || o.expiry.After(now.Add(offerTime)) })
	return maps.Clone(d.offers)
}

// candidates returns up to limit workflows from each of a worker's queues, passing over those
// that are taken. retry is when the first of the offers that it passed over expires.
func (d *Dispatcher) candidates(ctx context.Context, w *worker, limit int, taken map[string]offer) (
	found []candidate, retry time.Time, err error,
) {
	for _, s := range w.subscriptions {
		room := limit
		err := s.queue.Scan(ctx, d.store, func(since int64, id string) bool {
			if !strings.HasPrefix(id, w.Prefix) {
				return true
			}
			s.queue.Lower(since) // The workflow stays in the index until it is opened.
			if o, ok := taken[id]; ok {
				if retry.IsZero() || o.expiry.Before(retry) {
					retry = o.expiry
				}
				return true
			}
			found = append(found, candidate{&pb.Offer{WorkflowId: id, Registration: uint32(s.registration)}, since})
			room--
			return room > 0
		})
		if err != nil {
			return nil, retry, err
		}
	}
	return found, retry, nil
}
