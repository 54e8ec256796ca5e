package engine

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// The parallel steps of one workflow share their commits.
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
	// maxGroupConflicts is how often a group is decided again before its calls run alone.
	maxGroupConflicts = 3
)

// A queuedCall is a step's call that waits for its workflow's lock.
type queuedCall struct {
	caller Caller
	lease  workflow.Lease
	size   int
	rule   func(*workflow.Tx) error

	// done is closed once the leader of its group has set the fields below.
	done chan struct{}
	// committed says that the rule's decision stands, and refused is the rule's error.
	committed bool
	refused   error
}

// grouped is [leased] for a rule that may share its commit with those of other calls.
// The rule must not join another log, and must not delete its own.
func grouped[R any](
	ctx context.Context, e *Engine, c Caller, req leasedRequest, rule func(*workflow.Tx, workflow.Lease) (R, error),
) (R, error) {
	var reply, none R
	lease, err := workflow.ParseLease(req.GetLease())
	if err != nil {
		return none, err
	}
	log := e.acquire(lease.WorkflowID)
	defer e.release(log)
	contended := log.isLocked() || e.contended != nil && e.contended()
	if !contended {
		return withLease(ctx, e, c, lease, rule)
	}

	call := &queuedCall{caller: c, lease: lease, size: proto.Size(req), done: make(chan struct{})}
	call.rule = func(tx *workflow.Tx) (err error) {
		reply, err = rule(tx, lease)
		return err
	}
	if err := e.awaitGroup(ctx, log, call); err != nil {
		return none, err
	}
	switch {
	case !call.committed:
		return withLease(ctx, e, c, lease, rule)
	case call.refused != nil:
		return none, e.noteRefusal(logs.Explain(log.id, call.refused))
	}
	return reply, nil
}

// A leasedRequest is a request from the holder of a lease.
type leasedRequest interface {
	proto.Message
	GetLease() string
}

// awaitGroup queues a call, and returns once it has been in a group. Meanwhile it leads a group
// whenever it gets the lock.
func (e *Engine) awaitGroup(ctx context.Context, log *cachedLog, call *queuedCall) error {
	log.enqueue(call)
	noteQueued(ctx)
	for {
		select {
		case <-call.done:
			return nil
		case log.locked <- struct{}{}:
			// The other callers still want their commit if this one leaves.
			e.commitGroup(context.WithoutCancel(ctx), log, log.takeGroup())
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

// takeGroup takes calls from the front of the queue, while they have one caller and one lease.
func (log *cachedLog) takeGroup() []*queuedCall {
	log.queueMu.Lock()
	defer log.queueMu.Unlock()
	n, size := 0, 0
	for _, call := range log.queue[:min(len(log.queue), maxGroupCalls)] {
		size += call.size
		first := log.queue[0]
		if n > 0 && (size > maxGroupBytes || call.caller != first.caller || call.lease != first.lease) {
			break
		}
		n++
	}
	group := slices.Clone(log.queue[:n])
	log.queue = slices.Delete(log.queue, 0, n)
	return group
}

// commitGroup decides and commits a group of calls, and releases them. The caller holds the log's lock.
func (e *Engine) commitGroup(ctx context.Context, log *cachedLog, group []*queuedCall) {
	if len(group) == 0 {
		return
	}
	err := e.tryGroup(ctx, log, group)
	for conflicts := 0; errors.Is(err, journal.ErrConflict) && conflicts < maxGroupConflicts; conflicts++ {
		err = e.tryGroup(ctx, log, group)
	}
	for _, call := range group {
		call.committed = err == nil
		close(call.done)
	}
}

// tryGroup is [transaction.try] for a group. The transaction t runs no rule. It gathers the
// events of the members' transactions, and stands for them all in the commit and after it.
func (e *Engine) tryGroup(ctx context.Context, log *cachedLog, group []*queuedCall) (err error) {
	t := e.newTransaction(ctx, group[0].caller, log)
	t.lease = group[0].lease
	if err := t.begin(e.store.Now()); err != nil {
		return err
	}
	batch := journal.NewBatch(t.Reader, log.id, log.tip.Head)
	for _, call := range group {
		if err == nil {
			err = t.addMember(batch, call)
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
func OnQueued(ctx context.Context, queued func()) context.Context {
	return context.WithValue(ctx, queuedKey{}, queued)
}

func noteQueued(ctx context.Context) {
	if queued, ok := ctx.Value(queuedKey{}).(func()); ok {
		queued()
	}
}
