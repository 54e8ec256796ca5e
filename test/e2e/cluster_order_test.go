package e2e

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// An order is the input of the cluster's workflow.
type order struct {
	Number int
	// Standing has it charge and pay until the destination wants no more, so that every
	// fault finds work under way.
	Standing bool
}

func (o order) id() string          { return fmt.Sprint("order-", o.Number) }
func (o order) childID() string     { return o.id() + "-refund" }
func (o order) hasChild() bool      { return o.Number%4 == 0 }
func (o order) hasParcels() bool    { return o.Number%10 == 1 }
func (o order) needsApproval() bool { return o.Number%3 == 0 }

// invoice is cut into chunks, and now and then too large for one message.
func (o order) invoice() []byte {
	content := make([]byte, 32<<10)
	if o.Number%20 == 10 {
		content = make([]byte, 4<<20)
	}
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(o.id()))).Read(content) // it cannot fail
	return content
}

// A delivery is what a workflow has seen of its steps.
type delivery struct {
	// Receipts are those of the guarded steps, in order.
	Receipts []string
	Invoice  [sha256.Size]byte
	// Word came with the signal or the approval.
	Word   string
	Refund []string
	// Weights are the results of the children that weigh its parcels.
	Weights []int
	// Version is that of its key in memory.
	Version int64
}

var shopWorker = defineWorker("shop", func(w *client.Worker, args []string) {
	ttl, err := time.ParseDuration(args[0])
	if err != nil {
		panic(err)
	}
	c, err := client.Dial("") // it never connects: a write in a workflow goes with its step
	if err != nil {
		panic(err)
	}
	s := shop{timeout: ttl, memory: c.Memory("orders")}
	options := []client.WorkflowOption{client.LeaseTTL(ttl), client.MaxCrashes(math.MaxInt32)}
	client.Register(w, "order", s.fulfil, options...)
	client.Register(w, "refund", s.refund, options...)
	client.Register(w, "weigh", func(_ context.Context, parcel int) (int, error) { return parcel, nil }, options...)
})

type shop struct {
	timeout time.Duration
	memory  *client.Memory
}

// transfer is a guarded step. Its timeout is what lets anyone tell that a request of a
// frozen worker will never be acted on.
func (s shop) transfer(ctx context.Context, step string, d *delivery, guard client.StepOption) (final bool, err error) {
	e, err := client.Run(ctx, step, pay, guard, client.Input(len(d.Receipts)), client.Timeout(s.timeout),
		client.Retry(client.RetryPolicy{MaxAttempts: 100, InitialDelay: time.Millisecond, MaxDelay: time.Second}))
	if err != nil {
		return false, err
	}
	d.Receipts = append(d.Receipts, e.receipt())
	return e.Final, nil
}

var parcels = []int{3, 1, 4, 1, 5}

// weigh starts a child for each parcel at once, so that the starts and the reports share commits.
func weigh(ctx context.Context) ([]int, error) {
	return client.Map(ctx, "parcel", parcels, len(parcels), func(ctx context.Context, parcel int) (int, error) {
		child, err := client.StartChild[int](ctx, "weigh", "weigh", parcel)
		if err != nil {
			return 0, err
		}
		return child.Await(ctx)
	})
}

// fulfil runs one body at a time, which the audit relies on.
func (s shop) fulfil(ctx context.Context, o order) (d delivery, err error) {
	invoice, err := client.Run(ctx, "invoice", func(ctx context.Context) ([]byte, error) {
		_, err := act(ctx)
		return o.invoice(), err
	})
	if err != nil {
		return d, err
	}
	for final := false; len(d.Receipts) < 4 || o.Standing && !final; {
		_, err = s.transfer(ctx, "charge", &d, client.AtMostOnce())
		if err != nil {
			return d, err
		}
		final, err = s.transfer(ctx, "pay", &d, client.Reconcile(findPayment))
		if err != nil {
			return d, err
		}
		// These can start under permits. The first is over before the sidecar hears of it.
		_, err = client.Now(ctx)
		if err != nil {
			return d, err
		}
		_, err = client.Run(ctx, "label", act)
		if err != nil {
			return d, err
		}
	}
	invoice, err = stamp(ctx, invoice, "paid")
	if err != nil {
		return d, err
	}
	// Either wait can unload the workflow, so that any worker replays the steps above.
	err = client.Sleep(ctx, "settle", time.Duration(o.Number%5)*60*time.Millisecond)
	if err != nil {
		return d, err
	}
	d.Word, err = awaitWord(ctx, o)
	if err != nil {
		return d, err
	}
	if o.hasChild() {
		child, err := client.StartChild[[]string](ctx, "refund", "refund", nil, client.ChildID(o.childID()))
		if err != nil {
			return d, err
		}
		d.Refund, err = child.Await(ctx)
		if err != nil {
			return d, err
		}
	}
	if o.hasParcels() {
		d.Weights, err = weigh(ctx)
		if err != nil {
			return d, err
		}
	}
	d.Version, err = s.memory.Put(ctx, o.id(), d.Word)
	if err != nil {
		return d, err
	}
	invoice, err = stamp(ctx, invoice, "shipped")
	if err != nil {
		return d, err
	}
	d.Invoice = sha256.Sum256(invoice)
	_, err = client.Run(ctx, "ship", act)
	return d, err
}

// stamp is a step that extends the invoice, so its result travels as a delta. Its base may have been
// recorded by another worker, through another sidecar.
func stamp(ctx context.Context, invoice []byte, mark string) ([]byte, error) {
	return client.Run(ctx, mark, func(ctx context.Context) ([]byte, error) {
		_, err := act(ctx)
		return append(invoice, mark...), err
	})
}

func awaitWord(ctx context.Context, o order) (string, error) {
	if !o.needsApproval() {
		return client.Receive[string](ctx, "go", 0)
	}
	decision, err := client.RequestApproval(ctx, "go", o.Number)
	return decision.Reason, err
}

func (s shop) refund(ctx context.Context, _ any) ([]string, error) {
	var d delivery
	_, err := s.transfer(ctx, "pay", &d, client.Reconcile(findPayment))
	if err == nil {
		_, err = client.Run(ctx, "notify", act)
	}
	return d.Receipts, err
}

func wordFor(id string) string { return "go on, " + id }

// A placed order has a goroutine that sees it through.
type placed struct {
	order
	// ended is set after result and err.
	ended  atomic.Bool
	result delivery
	err    error
}

// place starts an order shortly, signals it and awaits it, each through any sidecar.
func (c *cluster) place(o order, random *rand.Rand) {
	o.Number = len(c.orders)
	p := &placed{order: o}
	c.orders = append(c.orders, p)
	pick := func() *client.Client { return c.clients[random.IntN(len(c.clients))] }
	starter, signaler, waiter := pick(), pick(), pick()
	startDelay, signalDelay := upTo(random, c.ttl/10), upTo(random, 2*time.Second)
	c.people.Go(func() {
		defer p.ended.Store(true)
		c.rest(startDelay)
		p.err = starter.Start(c.life, "order", o.id(), o)
		if p.err == nil && !o.needsApproval() {
			c.rest(signalDelay)
			p.err = signaler.Signal(c.life, o.id(), "go", wordFor(o.id()))
		}
		for p.err == nil {
			p.result, p.err = client.Await[delivery](c.life, waiter, o.id())
			if !errors.Is(p.err, client.ErrParked) {
				break
			}
			p.err = c.resolve(pb.NewOperatorServiceClient(waiter.Conn()), o.id())
		}
	})
}

func (c *cluster) unfinished() (ids []string) {
	for _, p := range c.orders {
		if !p.ended.Load() {
			ids = append(ids, p.id())
		}
	}
	return ids
}

// rest reports whether the test is still running after d.
func (c *cluster) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.life.Done():
		return false
	}
}

// insist repeats a call for as long as its sidecar is lost or cannot use the database.
// Any other error is the caller's.
func insist[Request, Reply any](
	ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Reply, error), req Request,
) (Reply, error) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		if reply, err := call(ctx, req); status.Code(err) != codes.Unavailable || ctx.Err() != nil {
			return reply, err
		}
	}
}

// approve says yes to every approval. It lists them through one client and decides through another.
func (c *cluster) approve() {
	lister, decider := pb.NewOperatorServiceClient(c.clients[0].Conn()), pb.NewOperatorServiceClient(c.clients[1].Conn())
	var err error
	for err == nil && c.rest(200*time.Millisecond) {
		var pending *pb.ListApprovalsResponse
		pending, err = insist(c.life, lister.ListApprovals, &pb.ListApprovalsRequest{})
		for _, a := range pending.GetApprovals() {
			yes := &pb.DecideApprovalRequest{
				ApprovalId: a.GetApprovalId(),
				Decision:   pb.Decision_DECISION_APPROVE,
				Reason:     wordFor(a.GetWorkflowId()),
			}
			_, err = insist(c.life, decider.DecideApproval, yes)
			if err != nil {
				break
			}
		}
	}
	if c.life.Err() == nil {
		c.t.Errorf("cannot approve: %v", err)
	}
}

// resolve does what an operator does for a parked workflow: it settles the uncertain
// step from the destination's record.
func (c *cluster) resolve(operator pb.OperatorServiceClient, id string) error {
	now, err := insist(c.life, operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id})
	if err != nil {
		return err
	}
	park := now.GetWorkflow().GetPark()
	if park.GetReason() != pb.ParkReason_PARK_REASON_UNCERTAIN {
		return fmt.Errorf("it was said to be parked, but has no uncertain step: %v", now)
	}
	found, err := insist(c.life, operator.GetStep, &pb.GetStepRequest{WorkflowId: id, StepId: park.GetStepId()})
	if err != nil {
		return err
	}
	asked := effect{StepInfo: client.StepInfo{IdempotencyKey: found.GetStep().GetIdempotencyKey()}}
	if c.destination.find(c.life, asked) == nil {
		c.rest(c.ttl) // its request may be on its way until it times out
	}
	req := &pb.ResolveStepRequest{
		WorkflowId: id, StepId: park.GetStepId(), RequestId: fmt.Sprint("after event ", now.GetWorkflow().GetSequence()),
		Resolution: &pb.ResolveStepRequest_Retry{Retry: true},
	}
	if e := c.destination.find(c.life, asked); e != nil {
		result, err := json.Marshal(e)
		if err != nil {
			return err
		}
		req.Resolution = &pb.ResolveStepRequest_Done{Done: &pb.Value{Kind: &pb.Value_Json{Json: string(result)}}}
	}
	c.note("resolving %s of %s, which happened: %t (%s)", park.GetStepId(), id, !req.GetRetry(), found.GetError().GetMessage())
	_, err = insist(c.life, operator.ResolveStep, req)
	return err
}
