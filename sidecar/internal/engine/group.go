package engine

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The parallel steps of one workflow share their commits, and so do the reports of its children.
//
// A step's call that finds its workflow locked joins a queue. Whichever of the queued calls
// next gets the lock becomes the leader. It takes a group of calls from the queue, and runs
// their rules one after the other. Each rule has a transaction of its own, which reads through
// a [journal.Batch], so it decides just as it would have after the commits of those before it.
// The leader then appends once. No call of the group is answered until that append is durable.
//
// If the group fails for any reason, nothing of it stands as far as the engine knows, and each
// call runs again by itself. So one bad call fails alone. A rule that runs again after an append
// whose outcome is unknown is like a call that is sent again, which is safe for every call.

const (
	maxGroupCalls = 1000
	// maxGroupBytes bounds the requests of a group, unless it has only one.
	maxGroupBytes = 1 << 20
	// maxGroupTime is how long a group takes in more calls. A renewal of the lease waits for the
	// group, and must not wait so long that the lease expires.
	maxGroupTime = limit.MinLeaseTTL / 4
	// groupInline is streamInline for a call of a group, since all its replies are in memory at once.
	groupInline = 16 << 10
	// maxGroupConflicts is how often a group is decided again before its calls run alone.
	maxGroupConflicts = 3
)

// A queuedCall is a step's call that waits for its workflow's lock.
type queuedCall struct {
	caller Caller
	lease  workflow.Lease
	size   int
	rule   func(*workflow.Tx) error
	// arrival counts the calls that have joined the queue, up to this one.
	arrival uint64

	// done is closed once the leader of its group has set the fields below.
	done chan struct{}
	// committed says that the rule's decision stands, and refused is the rule's error.
	committed bool
	refused   error
}

// grouped is [leased] for a rule that may share its commit with those of other calls.
// The rule must not join another log, and must not create or delete its own.
func grouped[R any](
	ctx context.Context, e *Engine, c Caller, req leasedRequest, rule func(*workflow.Tx, workflow.Lease) (R, error),
) (R, error) {
	var reply, none R
	lease, err := workflow.ParseLease(req.GetLease())
	if err != nil {
		return none, err
	}
	size := func() int { return sizeInGroup(req) }
	err = e.inGroup(ctx, c, lease, size, func(tx *workflow.Tx) (err error) {
		reply, err = rule(tx, lease)
		return err
	})
	if err != nil {
		return none, err
	}
	return reply, nil
}

// inGroup runs a rule, in a group if its workflow is locked. Only then does it ask for the size of the
// request. For a rule of the sidecar's own, the lease has only the workflow's ID.
func (e *Engine) inGroup(ctx context.Context, c Caller, lease workflow.Lease, size func() int, rule func(*workflow.Tx) error) error {
	log := e.acquire(lease.WorkflowID)
	defer e.release(log)
	contended := log.isLocked() || e.contended != nil && e.contended()
	if !contended {
		return e.alone(ctx, c, lease, rule)
	}

	call := &queuedCall{caller: c, lease: lease, size: size(), rule: rule, done: make(chan struct{})}
	log.enqueue(call)
	resume := noteQueued(ctx)
	if err := e.awaitGroup(ctx, log, call); err != nil {
		return err
	}
	if !call.committed {
		resume()
		return e.alone(ctx, c, lease, rule)
	}
	return e.noteRefusal(logs.Explain(log.id, call.refused))
}

// A leasedRequest is a request from the holder of a lease.
type leasedRequest interface {
	proto.Message
	GetLease() string
}

// awaitGroup returns once a queued call has been in a group. Meanwhile it leads a group whenever
// it gets the lock.
func (e *Engine) awaitGroup(ctx context.Context, log *cachedLog, call *queuedCall) error {
	for {
		select {
		case <-call.done:
			return nil
		case log.locked <- struct{}{}:
			// The other callers still want their commit if this one leaves.
			e.commitGroup(context.WithoutCancel(ctx), log)
			log.unlock()
		case <-ctx.Done():
			if log.dequeue(call) {
				return ctx.Err()
			}
			<-call.done // Its rule is running, and writes to the caller's reply.
			return nil
		}
	}
}

func (log *cachedLog) enqueue(call *queuedCall) {
	log.queueMu.Lock()
	defer log.queueMu.Unlock()
	log.arrivals++
	call.arrival = log.arrivals
	log.queue = append(log.queue, call)
}

// dequeue reports whether the call was still in the queue.
func (log *cachedLog) dequeue(call *queuedCall) bool {
	log.queueMu.Lock()
	defer log.queueMu.Unlock()
	i := slices.Index(log.queue, call)
	if i >= 0 {
		log.queue = slices.Delete(log.queue, i, i+1)
	}
	return i >= 0
}

// A group is the calls that share one commit. They have one caller and one lease.
type group struct {
	log   *cachedLog
	calls []*queuedCall
	size  int
	// lastArrival is that of the newest call that may join. The group's time is read after that call
	// arrived. With an earlier time, a guarded attempt's deadline would come before the caller's own.
	lastArrival uint64
}

func newGroup(log *cachedLog) *group {
	log.queueMu.Lock()
	defer log.queueMu.Unlock()
	return &group{log: log, lastArrival: log.arrivals}
}

// grow moves the first call of the queue into the group if it fits, and reports whether it did.
func (g *group) grow() bool {
	log := g.log
	log.queueMu.Lock()
	defer log.queueMu.Unlock()
	if len(log.queue) == 0 || !g.fits(log.queue[0]) {
		return false
	}
	g.calls = append(g.calls, log.queue[0])
	g.size += log.queue[0].size
	log.queue[0] = nil
	log.queue = log.queue[1:]
	return true
}

func (g *group) fits(call *queuedCall) bool {
	if call.arrival > g.lastArrival {
		return false
	}
	if len(g.calls) == 0 {
		return true
	}
	hasRoom := len(g.calls) < maxGroupCalls && g.size+call.size <= maxGroupBytes
	return hasRoom && call.caller == g.calls[0].caller && call.lease == g.calls[0].lease
}

// commitGroup decides and commits a group of queued calls, and releases them. The caller holds the log's lock.
func (e *Engine) commitGroup(ctx context.Context, log *cachedLog) {
	g := newGroup(log)
	if !g.grow() {
		return
	}
	err := e.tryGroup(ctx, g)
	for conflicts := 0; errors.Is(err, journal.ErrConflict) && conflicts < maxGroupConflicts; conflicts++ {
		err = e.tryGroup(ctx, g)
	}
	for _, call := range g.calls {
		call.committed = err == nil
		close(call.done)
	}
}

// tryGroup is [transaction.try] for a group, which it lets grow while there is time. The transaction t
// runs no rule. It gathers the events of the members' transactions, and stands for them all in the
// commit and after it.
func (e *Engine) tryGroup(ctx context.Context, g *group) (err error) {
	t := e.newTransaction(ctx, g.calls[0].caller, g.log)
	t.lease = g.calls[0].lease
	if err := t.begin(e.store.Now()); err != nil {
		return err
	}
	batch := journal.NewBatch(t.Reader, t.ID, g.log.tip.Head)
	for i := 0; i < len(g.calls) && err == nil; i++ {
		err = t.addMember(batch, g.calls[i])
		isLast := i == len(g.calls)-1
		if err == nil && isLast && e.store.Now().Sub(t.now) < maxGroupTime {
			g.grow()
		}
	}
	if err == nil {
		err = t.commitBatch(batch)
	}
	if err != nil {
		t.abort(err)
		return err
	}
	t.afterCommit()
	return nil
}

// addMember runs a call's rule on top of the batch, and adds its decision to the batch.
func (t *transaction) addMember(batch *journal.Batch, call *queuedCall) error {
	member := t.engine.newTransaction(t.Context, call.caller, t.log)
	member.Reader = batch
	if call.caller.Session != nil {
		member.Inline = groupInline
	}
	member.tx = t.log.kind.Begin(t.log.state, member, t.now, call.caller.Actor)
	tx, err := logs.As[*workflow.Tx](t.ID, member.tx)
	if err != nil {
		return err
	}
	t.members = append(t.members, tx)

	call.refused = call.rule(tx)
	if errors.Is(call.refused, journal.ErrConflict) {
		return call.refused
	}
	if t.engine.notify != nil {
		tx.QueueNotifications()
	}
	a := batch.Next()
	if err := member.addDecision(a, batch); err != nil {
		return err
	}
	batch.Add(a)
	t.tx.Base().Events = append(t.tx.Base().Events, tx.Events...)
	return nil
}

func (t *transaction) commitBatch(batch *journal.Batch) error {
	if !t.tx.Base().Changed() {
		return t.confirm()
	}
	a := batch.Joined()
	t.setLeaseRecord(a)
	return t.append([]*journal.Append{a})
}

type queuedKey struct{}

// OnQueued returns a context in which a step's call runs queued if it has to wait in its workflow's
// queue. Such a call uses no processor and reads no store, so its caller can serve another meanwhile.
// If the call then has to run by itself, it first runs resume, which may block.
func OnQueued(ctx context.Context, queued, resume func()) context.Context {
	return context.WithValue(ctx, queuedKey{}, queueHooks{queued, resume})
}

type queueHooks struct{ queued, resume func() }

func noteQueued(ctx context.Context) (resume func()) {
	hooks, ok := ctx.Value(queuedKey{}).(queueHooks)
	if !ok {
		return func() {}
	}
	hooks.queued()
	return hooks.resume
}
