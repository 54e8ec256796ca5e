package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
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
	joined *turn
	// lease is the caller's, if it has one.
	lease workflow.Lease
	// upload holds chunks to store, if the command is an upload.
	upload *journal.ValueWriter
	// collect ends the wait for a workflow to claim the log's uploads.
	collect bool
	// quiet keeps the workflow's next timer from the cursor.
	quiet bool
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
	if err := s.take(ctx); err != nil {
		return err
	}
	defer func() { <-s.turn }()

	for range maxConflicts {
		t := &turn{source: newSource(ctx, e.store, e.store, id, c), engine: e, slot: s}
		now := e.store.Now()
		if err := t.begin(now, c); err != nil {
			return explain(id, err)
		}
		refused := rule(t)
		if e.notify != nil {
			t.tx.QueueNotifications()
		}
		err := e.commit(ctx, t)
		t.leave()
		if err == nil {
			e.settle(s, c, t)
			return explain(id, refused)
		}
		t.tx.Abort()
		s.stale = true
		if !errors.Is(err, journal.ErrConflict) {
			if len(t.tx.Events) > 0 { // the append may have landed all the same
				e.schedule(s, now.Add(retryAfter))
			}
			if due := s.state.Due(); !due.IsZero() {
				e.schedule(s, due)
			}
			return explain(id, err)
		}
	}
	return refusal.New(pb.Reason_REASON_UNAVAILABLE, "workflow %q keeps changing through another sidecar; send the call again", id)
}

func (t *turn) begin(now time.Time, c Caller) error {
	if err := t.engine.load(t.ctx, t.slot, &t.source, now); err != nil {
		return err
	}
	t.now, t.caller, t.tx = now, c, t.slot.state.Begin(t, now, c.Actor)
	if t.engine.observer.Counts {
		t.before = t.tx.Summary()
	}
	return nil
}

// load brings the slot's state up to date, as far as the engine can know.
func (e *Engine) load(ctx context.Context, s *slot, src *source, now time.Time) error {
	// A lease that looks expired may have been renewed through another sidecar.
	if s.state != nil && !s.stale && (!s.state.Owned() || now.Before(s.state.Expiry)) {
		return nil
	}
	tip, err := e.store.Tip(ctx, s.id)
	if err != nil {
		return err
	}
	state, err := workflow.Load(s.id, src, s.state)
	if err != nil {
		return err
	}
	if state.Owned() {
		state.Expiry = cmp.Or(tip.LeaseExpiry, now.Add(state.Grace()))
	}
	s.state, s.tip, s.stale = state, tip, false
	if state.Sequence() == tip.Head.Sequence {
		return nil
	}
	s.stale = true
	if again, err := e.store.Tip(ctx, s.id); err != nil {
		return err
	} else if again.Head != tip.Head {
		return e.load(ctx, s, src, now)
	}
	return errDisagrees
}

var errDisagrees = errors.Join(journal.ErrDamaged, errors.New("its record disagrees with its history"))

// commit makes a decision durable, or if it has no events checks that it was
// made on the newest state.
func (e *Engine) commit(ctx context.Context, t *turn) error {
	if err := t.tx.Err(); err != nil {
		return err
	}
	if len(t.tx.Events) == 0 && !t.tx.Dropped() && t.upload == nil && !t.collect {
		return e.confirm(ctx, t.slot)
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
	a.LeaseExpiry = tx.Expiry
	if tx.Dropped() {
		a.Drop, a.Head = true, journal.Head{}
	}
	if t.collect {
		a.Drop, a.Writes = a.Head.Sequence == 0, append(a.Writes, unmarkUpload(t.id))
	}
	if t.upload != nil {
		if a.Head.Sequence == 0 {
			a.Writes = append(a.Writes, markUpload(t.id, t.now))
		}
		if err := a.AddChunks(t.ctx, t.store, t.upload); err != nil {
			return nil, err
		}
	}
	for _, event := range tx.Events {
		if err := a.AddEvent(t.ctx, t.store, encodeEvent(event), event.Payload.Bytes); err != nil {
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

func (e *Engine) confirm(ctx context.Context, s *slot) error {
	if !s.state.Expiry.Equal(s.tip.LeaseExpiry) {
		seen := s.tip
		s.tip.LeaseExpiry = s.state.Expiry
		return e.store.Renew(ctx, s.id, seen, s.state.Expiry)
	}
	tip, err := e.store.Tip(ctx, s.id)
	if err == nil && tip.Head != s.tip.Head {
		return journal.ErrConflict
	}
	return err
}

// settle does what follows from a decision that stands.
func (e *Engine) settle(s *slot, c Caller, t *turn) {
	s.claimed.Store(s.state.HasClaims())
	s.bind(c.Session, t.lease, len(t.tx.Events) > 0 || t.tx.Dropped())
	e.announce(s.state, t.quiet)
	e.schedule(s, s.state.Due())
}

func space(w workflow.Write) journal.Space {
	if w.Index {
		return journal.Index
	}
	return journal.Entries
}
