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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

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
	// Retain, if set, is how long a workflow is kept after it has ended.
	Retain time.Duration
	// Observer, if set, sees each durable decision.
	Observer Observer
}

// An Engine serves the workflows of one store.
type Engine struct {
	store       journal.Store
	shared      journal.Sharing // nil unless other sidecars use the store too
	presence    presence
	longReads   *semaphore.Weighted
	log         *slog.Logger
	random      io.Reader
	parallel    int
	retain      time.Duration
	sweeps      bell
	notify      func(context.Context, *workflow.Notification) error
	observer    Observer
	stopNotice  func()
	dispatch    dispatch
	due, outbox *cursor
	sessions    atomic.Uint64
	// incomplete says that the store may have forgotten whole workflows.
	incomplete atomic.Bool
	// collected says that no upload is marked, so that an idle engine need not look.
	collected atomic.Bool
	// unshared is the warning of NoteFailover.
	unshared sync.Once

	mu     sync.Mutex
	slots  map[string]*slot
	timers timerHeap
}

// New returns an Engine that has taken up the leases held when the store was
// last closed. Timers fire only while [Engine.Run] runs.
func New(ctx context.Context, cfg Config) (*Engine, error) {
	e := &Engine{
		store:     cfg.Store,
		shared:    cfg.Store.Sharing(),
		longReads: semaphore.NewWeighted(maxLongReads),
		log:       cmp.Or(cfg.Logger, slog.Default()),
		random:    cmp.Or(cfg.Random, rand.Reader),
		parallel:  cmp.Or(cfg.Parallel, 64),
		notify:    cfg.Notify,
		observer:  cfg.Observer,
		retain:    cfg.Retain,
		sweeps:    newBell(),
		due:       newCursor(workflow.Timers),
		outbox:    newCursor(workflow.Outbox),
		slots:     map[string]*slot{},
	}
	if err := e.loadIncomplete(ctx); err != nil {
		return nil, err
	}
	if e.shared == nil { // a shared store keeps its lease records, and is polled for them
		if err := e.takeUpLeases(ctx); err != nil {
			return nil, err
		}
	}
	e.stopNotice = e.store.Notify(e.changed)
	return e, nil
}

func (e *Engine) takeUpLeases(ctx context.Context) error {
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: workflow.OwnedPrefix}) {
		if errors.Is(err, journal.ErrDamaged) {
			e.log.Error("the list of leases is damaged; each is taken up when its workflow is next used", "error", err)
			break
		} else if err != nil {
			return err
		}
		e.background(ctx, pair.Key[len(workflow.OwnedPrefix):], func(*workflow.Tx) {})
	}
	return nil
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
	// Named says that a token vouches for Actor, so that no other name stands in for it.
	Named bool
	// Prefix starts every workflow ID and namespace that it may use.
	Prefix string
	// Session is nil for a unary call.
	Session *Session
}

// MayUse refuses a workflow or a namespace that is outside the caller's prefix.
func (c Caller) MayUse(name string) error {
	if !strings.HasPrefix(name, c.Prefix) {
		return refusal.New(pb.Reason_REASON_DENIED, "token %q may use only the workflows and namespaces that start with %q, which %q does not", c.Actor, c.Prefix, name)
	}
	return nil
}

var sidecar = Caller{Actor: workflow.SidecarActor}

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

// explain turns a store's error into a refusal, and passes others on.
func explain(id string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if c, ok := errors.AsType[contested](err); ok {
		return c
	} else if r, ok := errors.AsType[*refusal.Error](err); ok {
		return r
	}
	subject, verify := "the list of workflows", shell.Command("verify")
	if id != "" {
		subject, verify = workflow.Subject(id)
	}
	switch {
	case errors.Is(err, journal.ErrConflict):
		return contested{refusal.New(pb.Reason_REASON_UNAVAILABLE, "%s is being changed through another sidecar; send the call again", subject)}
	case errors.Is(err, journal.ErrDamaged):
		return refusal.New(pb.Reason_REASON_DAMAGED, "%s: %v; see how much with: %s", subject, err, verify)
	case errors.Is(err, journal.ErrNoSpace):
		return refusal.New(pb.Reason_REASON_NO_SPACE, "%s cannot go on: %v; free some space, or remove ended workflows with: stepkeep delete ID", subject, err)
	case errors.Is(err, journal.ErrNotFound):
		return refusal.New(pb.Reason_REASON_NOT_FOUND, "%s: %v; store it with WriteBlob first", subject, err)
	}
	return refusal.New(pb.Reason_REASON_UNAVAILABLE, "%s: the store failed: %v; send the call again", subject, err)
}

// contested is a refusal that is still a conflict, so that a turn can try again.
type contested struct{ error }

func (c contested) Unwrap() []error { return []error{c.error, journal.ErrConflict} }
