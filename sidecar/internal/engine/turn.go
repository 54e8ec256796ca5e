package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// maxConflicts bounds how often a command is decided again because another
// sidecar got in first.
const maxConflicts = 100

// A turn is one try at a command.
type turn struct {
	source
	engine *Engine
	slot   *slot
	now    time.Time
	caller Caller
	tx     *workflow.Tx
	// joined is the turn of a namespace that is committed with this one.
	joined    *turn
	namespace *namespaceTurn
	// lease is the caller's, if it has one.
	lease workflow.Lease
	// upload holds chunks to store, if the command is an upload.
	upload *journal.ValueWriter
	// collect ends the wait for a workflow to claim the log's uploads.
	collect bool
	// quiet keeps the workflow's next timer from the cursor.
	quiet bool
	// loaded says that the state came from the store, and not from memory.
	loaded bool
	// before is the workflow as the turn found it, if the observer counts.
	before *pb.Workflow
}

func (e *Engine) transact(ctx context.Context, c Caller, id string, rule func(*turn) error) error {
	err := e.takeTurn(ctx, c, id, rule)
	if err != nil && e.observer.Refused != nil {
		e.observer.Refused(err)
	}
	return err
}

func (e *Engine) takeTurn(ctx context.Context, c Caller, id string, rule func(*turn) error) error {
	s := e.acquire(id)
	defer e.release(s)
	var namespace namespaceTurn
	defer namespace.leave(e)
	var reserved reservation
	defer reserved.release(ctx, e)
	for conflicts := 0; ; {
		t := &turn{source: newSource(ctx, e.store, e.store, id, c), engine: e, slot: s, namespace: &namespace}
		refused, err := t.try(c, rule)
		switch {
		case err == nil:
			return explain(id, refused)
		case namespace.wanted():
			if err := namespace.await(ctx); err != nil {
				return err
			}
		case !errors.Is(err, journal.ErrConflict) || conflicts == maxConflicts:
			return explain(id, err)
		default:
			conflicts++
			reserved.extend(ctx, t, conflicts)
		}
	}
}

// try decides and commits. It returns the rule's refusal, or else why no decision stands.
func (t *turn) try(c Caller, rule func(*turn) error) (refused, err error) {
	e, s := t.engine, t.slot
	if err := s.take(t.ctx); err != nil {
		return nil, err
	}
	defer func() { <-s.turn }()
	if err := t.begin(e.store.Now(), c); err != nil {
		return nil, err
	}
	refused = rule(t)
	if errors.Is(refused, journal.ErrConflict) {
		err = refused
	} else {
		if e.notify != nil {
			t.tx.QueueNotifications()
		}
		err = e.commit(t.ctx, t)
	}
	if err == nil {
		e.settle(s, c, t)
		return refused, nil
	}
	t.tx.Abort()
	s.stale.Store(true)
	if !errors.Is(err, journal.ErrConflict) {
		if len(t.tx.Events) > 0 { // the append may have landed all the same
			e.schedule(s, t.now.Add(retryAfter))
		}
		if due := s.state.Due(); !due.IsZero() {
			e.schedule(s, due)
		}
	}
	return nil, err
}

func (t *turn) begin(now time.Time, c Caller) error {
	if err := t.load(now); err != nil {
		return err
	}
	t.now, t.caller, t.tx = now, c, t.slot.state.Begin(t, now, c.Actor)
	if t.engine.observer.Counts {
		t.before = t.tx.Summary()
	}
	if t.tx.Sequence() == 0 {
		return t.recallEarlierUse()
	}
	return nil
}

// recallEarlierUse tells the rules why an ID that has no workflow may have had one before.
func (t *turn) recallEarlierUse() (err error) {
	t.tx.Incomplete, err = t.engine.stillIncomplete(t.ctx)
	if err != nil {
		return err
	}
	if t.slot.tip.Head != (journal.Head{}) {
		t.tx.Tombstone, err = t.engine.readTombstone(t.ctx, t.id)
	}
	return err
}

// load brings the slot's state up to date, as far as the engine can know, and holds
// the turn's reads to that state.
func (t *turn) load(now time.Time) error {
	e, s := t.engine, t.slot
	// A lease that looks expired may have been renewed through another sidecar.
	if !s.stale.Swap(false) && s.state != nil && (!s.state.Owned() || now.Before(s.state.Expiry)) {
		t.reader = e.at(s.id, s.tip.Head)
		return nil
	}
	tip, state, err := t.read(now)
	if err != nil {
		s.stale.Store(true)
		return err
	}
	s.state, s.tip, t.loaded = state, tip, true
	return nil
}

func (t *turn) read(now time.Time) (journal.Tip, *workflow.State, error) {
	e, s := t.engine, t.slot
	tip, err := e.store.Tip(t.ctx, s.id)
	if err != nil {
		return tip, nil, err
	}
	t.reader = e.at(s.id, tip.Head)
	state, err := workflow.Load(s.id, &t.source, s.state)
	switch {
	case err != nil:
		return tip, nil, err
	case state.Sequence() != tip.Head.Sequence:
		if again, err := e.store.Tip(t.ctx, s.id); err != nil || again.Head != tip.Head {
			return tip, nil, cmp.Or(err, journal.ErrConflict)
		}
		return tip, nil, errDisagrees
	case state.Owned():
		state.Expiry, err = e.expiry(state, tip, now)
	}
	return tip, state, err
}

var errDisagrees = errors.Join(journal.ErrDamaged, errors.New("its record disagrees with its history"))

// commit makes a decision durable, or if it has no events checks that it was
// made on the newest state.
func (e *Engine) commit(ctx context.Context, t *turn) error {
	if err := t.tx.Err(); err != nil {
		return err
	}
	if len(t.tx.Events) == 0 && !t.tx.Dropped() && t.upload == nil && !t.collect {
		return e.confirm(ctx, t)
	}
	var appends []*journal.Append
	for part := t; part != nil; part = part.joined {
		a, err := part.appending()
		if err != nil {
			return err
		}
		appends = append(appends, a)
	}
	if err := e.appendDecision(ctx, t, appends); err != nil {
		return err
	}
	t.slot.tip = journal.Tip{Head: appends[0].Head, LeaseExpiry: appends[0].LeaseExpiry}
	return nil
}

// appending returns what a decision writes to its own log.
func (t *turn) appending() (*journal.Append, error) {
	tx := t.tx
	if err := tx.Err(); err != nil {
		return nil, explain(t.id, err)
	} else if err := t.admitSnapshots(tx.Events); err != nil {
		return nil, err
	}
	a := journal.NewAppend(t.id, t.slot.tip.Head)
	chunks := journal.Reader(t.store)
	if a.Expect == (journal.Head{}) {
		chunks = emptyLog{chunks}
	}
	a.LeaseSeen, a.LeaseExpiry = t.slot.tip.LeaseExpiry, t.leaseRecord()
	if tx.Dropped() {
		a.Drop, a.Head = true, journal.Head{}
		if len(tx.Tombstone) > 0 {
			t.engine.markUpload(a, tx.Tombstone)
		}
	}
	if t.collect {
		a.Writes = append(a.Writes, unmarkUpload(t.id))
		if a.Head.Sequence == 0 {
			a.Drop, a.Head = true, journal.Head{}
		}
	}
	if t.upload != nil {
		if a.Head.Sequence == 0 {
			t.engine.markUpload(a, tx.Tombstone)
		}
		if err := a.AddChunks(t.ctx, chunks, t.upload); err != nil {
			return nil, err
		}
	}
	for _, event := range tx.Events {
		if err := a.AddEvent(t.ctx, chunks, encodeEvent(event), event.Payload.Bytes); err != nil {
			return nil, err
		}
	}
	if len(tx.Events) > 0 || tx.Dropped() {
		for _, w := range tx.Writes() {
			a.Writes = append(a.Writes, journal.Write{Space: space(w), Key: w.Key, Value: w.Value, Delete: w.Delete, SetOnce: w.Index})
		}
	}
	return a, nil
}

// confirm is the commit of a decision with nothing to write but perhaps a lease record.
func (e *Engine) confirm(ctx context.Context, t *turn) error {
	s := t.slot
	if expiry := t.leaseRecord(); !expiry.Equal(s.tip.LeaseExpiry) && !t.skipRenewal() {
		if err := e.store.Renew(ctx, s.id, s.tip, expiry); err != nil {
			return err
		}
		s.tip.LeaseExpiry = expiry
		return nil
	}
	if e.shared != nil && t.entryRead { // that read was on condition of the head
		return nil
	}
	tip, err := e.store.Tip(ctx, s.id)
	if err == nil && tip.Head != s.tip.Head {
		return journal.ErrConflict
	}
	return err
}

// settle does what follows from a decision that stands.
func (e *Engine) settle(s *slot, c Caller, t *turn) {
	if s.state.HeldBy(t.lease) {
		s.renewed = s.tip.LeaseExpiry
	}
	if t.tx.Dropped() {
		e.collected.Store(false)
	}
	s.claimed.Store(s.state.HasClaims())
	s.bind(c.Session, t.lease, len(t.tx.Events) > 0 || t.tx.Dropped(), t.loaded && e.shared != nil)
	if e.renewedElsewhere(s) { // its holder has failed over, and is told of changes there
		s.holder.Store(nil)
	}
	e.announce(s.state, t.quiet)
	e.schedule(s, s.state.Due())
	if e.shared != nil {
		e.see(s, s.tip.Head)
	}
}

func space(w workflow.Write) journal.Space {
	if w.Index {
		return journal.Index
	}
	return journal.Entries
}
