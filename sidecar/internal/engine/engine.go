// Package engine runs the rules against a store. It loads workflows, gives each
// command its turn, commits what the rules decide, and keeps the timers.
//
// It imports the rules and the journal's seam, and neither gRPC nor a back end.
// Requests reach it already validated. Its memory is a cache: every decision is
// checked against the head in the store before anyone hears of it.
package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/internal/shell"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/workflow"
)

// Config sets up an Engine. Only Store is required.
type Config struct {
	Store  journal.Store
	Logger *slog.Logger
	// Notify, if set, is called with each notification until it succeeds or the
	// rules give up. Without it none is queued.
	Notify func(context.Context, *workflow.Notification) error
	// Random replaces crypto/rand, for a simulation.
	Random io.Reader
	// Parallel is how many workflows are served at once when no caller drives
	// them, as when their timers fire. A simulation sets it to 1.
	Parallel int
}

// An Engine serves the workflows of one store.
type Engine struct {
	store       journal.Store
	log         *slog.Logger
	random      io.Reader
	parallel    int
	notify      func(context.Context, *workflow.Notification) error
	stopNotice  func()
	dispatch    dispatch
	due, outbox *cursor
	sessions    atomic.Uint64

	mu     sync.Mutex
	slots  map[string]*slot
	timers timerHeap
}

// New returns an Engine that has taken up the leases held when the store was
// last closed. Timers fire only while [Engine.Run] runs.
func New(ctx context.Context, cfg Config) (*Engine, error) {
	e := &Engine{
		store:    cfg.Store,
		log:      cmp.Or(cfg.Logger, slog.Default()),
		random:   cmp.Or(cfg.Random, rand.Reader),
		parallel: cmp.Or(cfg.Parallel, 64),
		notify:   cfg.Notify,
		due:      newCursor(workflow.Timers),
		outbox:   newCursor(workflow.Outbox),
		slots:    map[string]*slot{},
	}
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: workflow.OwnedPrefix}) {
		if errors.Is(err, journal.ErrDamaged) {
			e.log.Error("the list of leases is damaged; each is taken up when its workflow is next used", "error", err)
			break
		} else if err != nil {
			return nil, err
		}
		e.background(ctx, pair.Key[len(workflow.OwnedPrefix):], func(*workflow.Tx) {})
	}
	e.stopNotice = e.store.Notify(e.changed)
	return e, nil
}

// Close journals the claims that are only in memory. Leases are left as they
// are, for their holders to come back to. No call may be under way.
func (e *Engine) Close(ctx context.Context) {
	e.stopNotice()
	e.each(ctx, e.loaded(func(s *slot) bool { return s.claimed.Load() }), (*workflow.Tx).JournalClaims)
}

// A Caller is who made a call, and how.
type Caller struct {
	// Actor is recorded in the events.
	Actor string
	// Session is nil for a unary call.
	Session *Session
}

var sidecar = Caller{Actor: workflow.SidecarActor}

// maxConflicts bounds how often a command is decided again because another
// sidecar got in first.
const maxConflicts = 100

// decide runs a rule in the workflow's turn, and returns once what it decided
// is durable. A rule may run more than once, so it must have no other effect.
func decide[R any](ctx context.Context, e *Engine, c Caller, id string, rule func(*workflow.Tx) (R, error)) (R, error) {
	var reply R
	err := e.transact(ctx, c, id, func(t *turn) (err error) {
		reply, err = rule(t.tx)
		return err
	})
	if err != nil {
		var none R
		return none, err
	}
	return reply, nil
}

// leased is decide for a command that carries a lease.
func leased[R any](ctx context.Context, e *Engine, c Caller, token string, rule func(*workflow.Tx, workflow.Lease) (R, error)) (R, error) {
	var reply R
	lease, err := workflow.ParseLease(token)
	if err == nil {
		err = e.transact(ctx, c, lease.WorkflowID, func(t *turn) (err error) {
			t.lease = lease
			reply, err = rule(t.tx, lease)
			return err
		})
	}
	if err != nil {
		var none R
		return none, err
	}
	return reply, nil
}

// A turn is one try at a command.
type turn struct {
	source
	tx *workflow.Tx
	// lease is the caller's, if it has one.
	lease workflow.Lease
	// upload holds chunks to store, if the command is an upload.
	upload *journal.ValueWriter
	// quiet keeps the workflow's next timer from the cursor.
	quiet bool
}

func (e *Engine) transact(ctx context.Context, c Caller, id string, rule func(*turn) error) error {
	s := e.acquire(id)
	defer e.release(s)
	select {
	case s.turn <- struct{}{}:
	default: // the common case above needs no look at ctx
		select {
		case s.turn <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-s.turn }()

	for range maxConflicts {
		t := &turn{source: newSource(ctx, e.store, e.store, id, c)}
		now := e.store.Now()
		if err := e.load(ctx, s, &t.source, now); err != nil {
			return explain(id, err)
		}
		t.tx = s.state.Begin(&t.source, now, c.Actor)
		refused := rule(t)
		if e.notify != nil {
			t.tx.QueueNotifications()
		}
		err := e.commit(ctx, s, t)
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
func (e *Engine) commit(ctx context.Context, s *slot, t *turn) error {
	tx := t.tx
	if err := tx.Err(); err != nil {
		return err
	}
	if len(tx.Events) == 0 && !tx.Dropped() && t.upload == nil {
		return e.confirm(ctx, s)
	}

	a := journal.NewAppend(s.id, s.tip.Head)
	a.LeaseExpiry = tx.Expiry
	if tx.Dropped() {
		a.Drop, a.Head = true, journal.Head{}
	}
	if t.upload != nil {
		if err := a.AddChunks(ctx, e.store, t.upload); err != nil {
			return err
		}
	}
	for _, event := range tx.Events {
		if err := a.AddEvent(ctx, e.store, encodeEvent(event), event.Payload.Bytes); err != nil {
			return err
		}
	}
	if len(tx.Events) > 0 || tx.Dropped() {
		for _, w := range tx.Writes() {
			a.Writes = append(a.Writes, journal.Write{Space: space(w), Key: w.Key, Value: w.Value, Delete: w.Delete, SetOnce: w.Index})
		}
	}
	if err := e.store.Append(ctx, a); err != nil {
		return err
	}
	s.tip = journal.Tip{Head: a.Head, LeaseExpiry: a.LeaseExpiry}
	return nil
}

func (e *Engine) confirm(ctx context.Context, s *slot) error {
	if !s.state.Expiry.Equal(s.tip.LeaseExpiry) {
		s.tip.LeaseExpiry = s.state.Expiry
		return e.store.Renew(ctx, s.id, s.tip)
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

// explain turns a store's error into a refusal, and passes others on.
func explain(id string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if r, ok := errors.AsType[*refusal.Error](err); ok {
		return r
	}
	subject, verify := "the list of workflows", shell.Command("verify")
	if id != "" {
		subject, verify = "workflow "+quote(id), shell.Command("verify", id)
	}
	switch {
	case errors.Is(err, journal.ErrDamaged):
		return refusal.New(pb.Reason_REASON_DAMAGED, "%s: %v; see how much with: %s", subject, err, verify)
	case errors.Is(err, journal.ErrNoSpace):
		return refusal.New(pb.Reason_REASON_NO_SPACE, "%s cannot go on: %v; free some space, or remove ended workflows with: stepkeep delete ID", subject, err)
	case errors.Is(err, journal.ErrNotFound):
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "%s: %v; store it with WriteBlob first", subject, err)
	}
	return refusal.New(pb.Reason_REASON_UNAVAILABLE, "%s: the store failed: %v; send the call again", subject, err)
}
