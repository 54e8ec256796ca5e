package e2e

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// A tally counts what the histories and the destination show.
type tally struct {
	workflows, guarded, plain, repeated int
	// takeovers are from workers that were killed or frozen, and strayed from others,
	// which on a slow machine can be too long without a sidecar.
	takeovers, strayed, reattached int
	reconciled, resolved           int
	moves, permits                 int
}

func (n tally) String() string {
	return fmt.Sprintf("%d workflows completed; %d guarded effects, each once; %d plain steps, %d run again after a takeover; "+
		"%d failovers of workers; %d takeovers from killed or frozen workers, %d from others; %d lapsed leases taken up again; "+
		"%d uncertain steps reconciled, %d parked and resolved; %d permits given",
		n.workflows, n.guarded, n.plain, n.repeated, n.moves, n.takeovers, n.strayed, n.reattached, n.reconciled, n.resolved, n.permits)
}

// audit holds each workflow's result and history against the destination's record.
func (c *cluster) audit() (n tally) {
	t := c.t
	t.Helper()
	effects := map[string][]effect{}
	for _, e := range c.destination.all() {
		effects[e.Workflow] = append(effects[e.Workflow], e)
	}
	for _, p := range c.orders {
		want := delivery{Invoice: sha256.Sum256(append(p.invoice(), "paid"+"shipped"...)), Word: wordFor(p.id()), Version: 1}
		want.Receipts = c.auditWorkflow(p.id(), effects[p.id()], &n)
		if p.hasChild() {
			want.Refund = c.auditWorkflow(p.childID(), effects[p.childID()], &n)
		}
		if p.hasParcels() {
			want.Weights = parcels
			n.workflows += len(parcels) // The count of verify shows a child that has started twice.
		}
		// The result has one receipt for each guarded step, so a repeated effect is one too many.
		if diff := cmp.Diff(want, p.result); p.err != nil || diff != "" {
			c.blame(p.id(), "its error is %v, and its result (-want +got):\n%s", p.err, diff)
		}
	}
	written, err := c.clients[0].Memory("orders").List(t.Context(), "")
	check(t, err)
	wantEqual(t, "keys in memory", len(written), c.scale.orders)
	wantEqual(t, "keys written twice", slices.DeleteFunc(written, func(v client.MemoryVersion) bool { return v.Version == 1 }),
		[]client.MemoryVersion{})

	for name, log := range c.logs {
		if strings.HasPrefix(name, "worker") {
			n.moves += len(moved.FindAllString(log.String(), -1))
		}
	}
	if n.permits == 0 {
		t.Errorf("no step had a permit: %v", n)
	}
	if n.takeovers == 0 || n.resolved == 0 {
		t.Errorf("the faults of the workers cut nothing off: %v", n)
	}
	return n
}

// auditWorkflow returns the receipts of a workflow's guarded effects.
func (c *cluster) auditWorkflow(id string, effects []effect, n *tally) (receipts []string) {
	c.t.Helper()
	events, err := c.events(id)
	check(c.t, err)
	n.workflows++
	fmt.Fprintf(&c.stories, "workflow %s\n%s", id, story(events, effects))
	allowed := c.auditHistory(id, events, n)
	runs := map[string]int{}
	for _, e := range effects {
		if !e.Deadline.IsZero() {
			n.guarded++
			receipts = append(receipts, e.receipt())
		} else if runs[e.ID]++; runs[e.ID] == 1 {
			n.plain++
		} else {
			n.repeated++
		}
	}
	c.auditKeys(id, effects)
	for step, times := range runs {
		if times > allowed[step] {
			c.blame(id, "step %s ran %d times, and its history allows %d", step, times, allowed[step])
		}
	}
	return receipts
}

// auditKeys checks that each effect came with its step's idempotency key. Under a permit, the worker
// has worked that key out itself.
func (c *cluster) auditKeys(id string, effects []effect) {
	c.t.Helper()
	operator := pb.NewOperatorServiceClient(c.clients[0].Conn())
	for _, e := range effects {
		if !e.Deadline.IsZero() { // A guarded step has no permit.
			continue
		}
		found, err := insist(c.t.Context(), operator.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: e.ID})
		check(c.t, err)
		if key := found.GetStep().GetIdempotencyKey(); key != e.IdempotencyKey {
			c.blame(id, "step %s has the key %s, and ran with %s", e.ID, key, e.IdempotencyKey)
		}
	}
}

// auditHistory returns how often each step may have run: once, and once more for each
// takeover while it was the next to be recorded.
func (c *cluster) auditHistory(id string, events []*pb.Event, n *tally) (allowed map[string]int) {
	c.t.Helper()
	allowed = map[string]int{}
	var owner, signals, takeovers int
	var opened time.Time
	var lapsed bool
	record := func(step string) {
		if allowed[step] > 0 {
			c.blame(id, "step %s was recorded twice", step)
		}
		allowed[step], takeovers = 1+takeovers, 0
	}
	for _, event := range events {
		at := event.GetTime().AsTime().Local()
		switch change := event.GetChange().GetKind().(type) {
		case *pb.Change_ExecutionOpened:
			if lapsed {
				takeovers++
				if c.wasAbsent(owner, opened, at) {
					n.takeovers++
				} else {
					n.strayed++
					c.note("event %d took %s over from process %d, which was well", event.GetSequence(), id, owner)
				}
			}
			_, err := fmt.Sscanf(change.ExecutionOpened.GetOwner(), "pid %d", &owner)
			check(c.t, err)
			opened, lapsed = at, false
		case *pb.Change_ExecutionClosed:
			closed := change.ExecutionClosed.GetCause()
			lapsed = closed == pb.CloseCause_CLOSE_CAUSE_EXPIRED
			if closed == pb.CloseCause_CLOSE_CAUSE_DISCONNECTED || closed == pb.CloseCause_CLOSE_CAUSE_CRASHED {
				c.blame(id, "event %d takes the lease of a worker that can fail over before it has expired", event.GetSequence())
			}
			if lapsed && slices.ContainsFunc(c.returns, func(back time.Time) bool { return at.After(back) && at.Sub(back) < c.ttl*9/10 }) {
				c.blame(id, "event %d lets a lease expire within a TTL of the database's return", event.GetSequence())
			}
		case *pb.Change_ExecutionReattached:
			n.reattached++
			lapsed = false
		case *pb.Change_StepFinished:
			if change.StepFinished.GetReconciled() {
				n.reconciled++
			}
			if change.StepFinished.GetGavePermit() {
				n.permits++
			}
			if change.StepFinished.GetRetryTime() == nil {
				record(change.StepFinished.GetClaim().GetStepId())
			}
		case *pb.Change_StepResolved:
			if how := change.StepResolved.GetResolution(); how == pb.Resolution_RESOLUTION_NOT_DONE {
				n.reconciled++
			} else if n.resolved++; how == pb.Resolution_RESOLUTION_DONE {
				record(change.StepResolved.GetStepId())
			}
		case *pb.Change_SignalSent:
			signals++
			if signals > 1 {
				c.blame(id, "its one signal arrived again")
			}
		}
	}
	return allowed
}

func (c *cluster) events(id string) (events []*pb.Event, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience/5)
	defer cancel()
	operator := pb.NewOperatorServiceClient(c.clients[0].Conn())
	for req := (&pb.ListEventsRequest{WorkflowId: id, PageSize: 1000}); ; {
		page, err := insist(ctx, operator.ListEvents, req)
		events, req.PageToken = append(events, page.GetEvents()...), page.GetNextPageToken()
		if req.PageToken == "" {
			return events, err
		}
	}
}

// blame fails the test with all that is known of a workflow.
func (c *cluster) blame(id, format string, args ...any) {
	c.t.Helper()
	events, err := c.events(id)
	if err != nil {
		c.t.Errorf("cannot read the history of workflow %s: %v", id, err)
	}
	effects := slices.DeleteFunc(c.destination.all(), func(e effect) bool { return e.Workflow != id })
	c.t.Errorf("workflow %s: %s\n%s", id, fmt.Sprintf(format, args...), story(events, effects))
}

// story returns a workflow's events and effects in order of time.
func story(events []*pb.Event, effects []effect) string {
	var lines []string
	for _, e := range events {
		lines = append(lines, fmt.Sprintf("%s event %04d: %v\n", e.GetTime().AsTime().Local().Format(clockTime), e.GetSequence(),
			e.GetChange()))
	}
	for _, e := range effects {
		lines = append(lines, fmt.Sprintf("%s the effect of %s, from process %d\n", e.Time.Format(clockTime), e.receipt(), e.Process))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
