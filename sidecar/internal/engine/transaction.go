package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// maxConflicts bounds how often a command is decided again because another
// sidecar committed first.
const maxConflicts = 100

// A transaction is one try at a command on one log. It takes the log's lock, loads the
// state, runs the rule, commits, and only then releases the lock. It is also the Source
// that the rule reads from.
type transaction struct {
	logs.Source
	engine *Engine
	log    *cachedLog
	caller Caller
	now    time.Time
	tx     txn.Tx
	// reloaded says that the state came from the store, and not from the cache.
	reloaded bool
	// before is the workflow as the transaction found it, if the observer counts.
	before *pb.Workflow

	// permitLeft is how long after the commit a permit could still start a step that is now refused.
	permitLeft time.Duration

	// joined is the transaction on a second log that is committed with this one, if any.
	joined     *transaction
	joinedLock *joinedLock
	// members are the decisions of a group that this transaction commits, in order.
	members []*workflow.Tx

	// A rule may set the fields below.

	// lease is the caller's, if it has one.
	lease workflow.Lease
	// upload holds chunks to store, if the command is an upload.
	upload *journal.ValueWriter
	// collect removes the log's mark, and the log too if it still has no events.
	collect bool
	// holdTimer keeps the log's next timer from the cursor.
	holdTimer bool
}

// transact runs a rule on a log until its decision is committed, or cannot be.
func transact[T txn.Tx](ctx context.Context, e *Engine, c Caller, id string, rule func(*transaction, T) error) error {
	var last *transaction
	err := e.retryConflicts(ctx, c, id, func(t *transaction) error {
		last = t
		tx, err := logs.As[T](id, t.tx)
		if err != nil {
			return err
		}
		return rule(t, tx)
	})
	if err == nil {
		return last.outlastPermit()
	}
	return e.noteRefusal(err)
}

// noteRefusal shows a command's error to the observer, and returns it.
func (e *Engine) noteRefusal(err error) error {
	if err != nil && e.observer.Refused != nil {
		e.observer.Refused(err)
	}
	return err
}

func (e *Engine) retryConflicts(ctx context.Context, c Caller, id string, rule func(*transaction) error) error {
	log := e.acquire(id)
	defer e.release(log)
	var second joinedLock
	defer second.release(e)
	var reserved reservation
	defer reserved.release(ctx, e)
	for conflicts := 0; ; {
		t := e.newTransaction(ctx, c, log)
		t.joinedLock = &second
		refused, err := t.try(rule)
		switch {
		case err == nil:
			return logs.Explain(id, refused)
		case second.wanted():
			if err := second.await(ctx); err != nil {
				return err
			}
		case !errors.Is(err, journal.ErrConflict) || conflicts == maxConflicts:
			return logs.Explain(id, err)
		default:
			conflicts++
			reserved.extend(ctx, t, conflicts)
		}
	}
}

func (e *Engine) newTransaction(ctx context.Context, c Caller, log *cachedLog) *transaction {
	t := &transaction{Source: logs.NewSource(ctx, e.store, e.store, log.id), engine: e, log: log, caller: c}
	t.Inline = c.inline()
	return t
}

// try decides and commits once. If the decision stands, try returns the rule's refusal, if
// any. Otherwise it returns why the decision does not stand.
func (t *transaction) try(rule func(*transaction) error) (refused, err error) {
	if err := t.log.lock(t.Context); err != nil {
		return nil, err
	}
	defer t.log.unlock()
	if err := t.begin(t.engine.store.Now()); err != nil {
		return nil, err
	}
	refused = rule(t)
	if errors.Is(refused, journal.ErrConflict) {
		t.abort(refused)
		return nil, refused
	}
	if tx, ok := t.tx.(*workflow.Tx); ok && t.engine.notify != nil {
		tx.QueueNotifications()
	}
	if err := t.commit(); err != nil {
		t.abort(err)
		return nil, err
	}
	t.afterCommit()
	return refused, nil
}

func (t *transaction) begin(now time.Time) error {
	if err := t.load(now); err != nil {
		return err
	}
	t.now = now
	t.tx = t.log.kind.Begin(t.log.state, t, now, t.caller.Actor)
	tx, ok := t.tx.(*workflow.Tx)
	if !ok {
		return nil
	}
	if t.engine.observer.Counts {
		t.before = tx.Summary()
	}
	if tx.Sequence() == 0 {
		return t.recallEarlierUse(tx)
	}
	return nil
}

// recallEarlierUse tells the rules why an ID that has no workflow may have had one before.
func (t *transaction) recallEarlierUse(tx *workflow.Tx) error {
	incomplete, err := t.engine.stillIncomplete(t.Context)
	if err != nil {
		return err
	}
	tx.Incomplete = incomplete
	if t.log.tip.Head == (journal.Head{}) {
		return nil
	}
	mark, err := logs.ReadMark(t.Context, t.engine.store, t.ID)
	tx.Tombstone = logs.TombstoneIn(mark)
	return err
}

// load brings the cached state up to date, as far as the engine can know. The transaction's
// reads then fail with a conflict if the log moves on from that state.
func (t *transaction) load(now time.Time) error {
	log := t.log
	stale := log.stale.Swap(false)
	// A lease that looks expired may have been renewed through another sidecar.
	if !stale && log.state != nil && !log.leaseLooksExpired(now) {
		t.Reader = t.engine.readerAt(log.id, log.tip.Head)
		return nil
	}
	tip, state, err := t.read(now)
	if err != nil {
		log.stale.Store(true)
		return err
	}
	if tip.Head != log.tip.Head {
		t.engine.wakeSteps(log)
	}
	log.state, log.tip = state, tip
	t.reloaded = true
	return nil
}

// read loads the log's state from the store.
func (t *transaction) read(now time.Time) (journal.Tip, txn.State, error) {
	e, log := t.engine, t.log
	tip, err := e.store.Tip(t.Context, log.id)
	if err != nil {
		return tip, nil, err
	}
	t.Reader = e.readerAt(log.id, tip.Head)
	state, err := log.kind.Load(log.id, &t.Source, log.state)
	if err != nil {
		return tip, nil, err
	}
	if state.Sequence() != tip.Head.Sequence {
		// Either the log has just moved on, or it is damaged.
		again, err := e.store.Tip(t.Context, log.id)
		if err != nil || again.Head != tip.Head {
			return tip, nil, cmp.Or(err, journal.ErrConflict)
		}
		return tip, nil, logs.ErrDisagrees
	}
	if w, ok := state.(*workflow.State); ok && w.Owned() {
		w.Expiry, err = e.expiry(w, tip, now)
	}
	return tip, state, err
}

// afterCommit updates the timers, the waiters and the lease's holder for a decision that stands.
func (t *transaction) afterCommit() {
	e, log := t.engine, t.log
	if t.tx.Base().Dropped() { // It may have left a tombstone.
		e.noMarks.Store(false)
	}
	e.announce(log.id, t.tx.TimeEntries(), t.holdTimer)
	if tx, ok := t.tx.(*workflow.Tx); ok {
		log.claimed.Store(tx.HasClaims())
		t.trackHolder(tx.State)
		t.permitLeft = tx.PermitOutstanding()
		e.schedule(log, tx.Due())
		e.wakeStepsChangedBy(log, tx)
		for _, member := range t.members {
			e.wakeStepsChangedBy(log, member)
		}
	} else {
		e.schedule(log, time.Time{})
	}
	if e.shared != nil {
		e.noteHead(log, log.tip.Head)
	}
}

// abort throws away a decision that does not stand.
func (t *transaction) abort(why error) {
	e, log := t.engine, t.log
	tx, isWorkflow := t.tx.(*workflow.Tx)
	for _, member := range slices.Backward(t.members) {
		member.Abort()
	}
	if isWorkflow {
		tx.Abort()
	}
	log.stale.Store(true)
	if errors.Is(why, journal.ErrConflict) { // The command is decided again at once.
		return
	}
	if len(t.tx.Base().Events) > 0 { // The append may have landed all the same.
		e.schedule(log, t.now.Add(retryAfter))
	}
	if t.tx.Base().Changed() {
		e.wakeSteps(log)
	}
	if isWorkflow && !tx.Due().IsZero() {
		e.schedule(log, tx.Due())
	}
}
