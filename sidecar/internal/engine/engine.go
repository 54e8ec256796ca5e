// Package engine runs the rules against a store. It locks a log for each command, commits
// what the rules decide, fires timers and delivers the outbox.
//
// It imports the rules and the journal's interface, and neither gRPC nor a back end.
// Requests reach it already validated. Its memory is only a cache: every decision is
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

	"golang.org/x/sync/semaphore"

	"github.com/stepkeep/stepkeep/internal/recent"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/dispatch"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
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
	// Parallel is how many logs are served at once when no caller drives them, as
	// when their timers fire. A simulation sets it to 1.
	Parallel int
	// Contended, for a simulation, says when a step's call is to be queued for a group
	// although its workflow is not locked.
	Contended func() bool
	// Retain, if set, is how long a workflow is kept after it has ended.
	Retain time.Duration
	// Observer, if set, sees each durable decision.
	Observer Observer
}

// An Engine serves the logs of one store.
type Engine struct {
	store journal.Store
	// shared is nil unless other sidecars use the store too.
	shared     journal.Sharing
	logger     *slog.Logger
	random     io.Reader
	parallel   int
	contended  func() bool
	retain     time.Duration
	notify     func(context.Context, *workflow.Notification) error
	observer   Observer
	dispatcher *dispatch.Dispatcher

	timerCursor        *cursor.Cursor
	notificationCursor *cursor.Cursor
	// sweeps and collections wake the goroutines that apply retention and collect old marks.
	sweeps, collections cursor.Notifier
	// stopNotices stops the store's calls of changed.
	stopNotices     func()
	longReads       *semaphore.Weighted
	largeDeliveries *semaphore.Weighted
	deltaMemory     *semaphore.Weighted
	bases           recent.Values[*journal.CutValue] // what deltas have made, since each is likely to be the next one's base
	// sessions counts the sessions that have begun.
	sessions atomic.Uint64
	// incomplete is false once the store is known to have lost no whole workflow.
	incomplete atomic.Bool
	// noMarks says that the last collection left no mark, so an idle engine need not look for any.
	noMarks atomic.Bool
	// webhookGone stops the sending of notifications. See [Engine.WebhookGone].
	webhookGone atomic.Bool
	// failoverWarning is that of NoteFailover, which is logged once.
	failoverWarning sync.Once

	mu     sync.Mutex
	cache  map[string]*cachedLog
	timers timerHeap
}

// New returns an Engine that has taken up the leases which were held when the store was
// last closed. Timers fire only while [Engine.Run] runs.
func New(ctx context.Context, cfg Config) (*Engine, error) {
	e := &Engine{
		store:              cfg.Store,
		shared:             cfg.Store.Sharing(),
		logger:             cmp.Or(cfg.Logger, slog.Default()),
		random:             cmp.Or(cfg.Random, rand.Reader),
		parallel:           cmp.Or(cfg.Parallel, 64),
		retain:             cfg.Retain,
		contended:          cfg.Contended,
		notify:             cfg.Notify,
		observer:           cfg.Observer,
		timerCursor:        cursor.New(txn.Timers),
		notificationCursor: cursor.New(txn.Notifications),
		sweeps:             cursor.NewNotifier(),
		collections:        cursor.NewNotifier(),
		longReads:          semaphore.NewWeighted(maxLongReads),
		largeDeliveries:    semaphore.NewWeighted(maxLargeDeliveries),
		deltaMemory:        semaphore.NewWeighted(maxDeltaMemory),
		cache:              map[string]*cachedLog{},
	}
	e.dispatcher = dispatch.New(e.store, e.randomBytes)
	if err := e.loadIncomplete(ctx); err != nil {
		return nil, err
	}
	if e.shared == nil { // A shared store keeps its lease records, and is polled for them.
		if err := e.takeUpLeases(ctx); err != nil {
			return nil, err
		}
	}
	e.stopNotices = e.store.Notify(e.changed)
	return e, nil
}

// takeUpLeases loads each workflow whose lease is held, which sets the timer for its expiry.
func (e *Engine) takeUpLeases(ctx context.Context) error {
	for pair, err := range e.store.Scan(ctx, journal.Range{Space: journal.Index, Prefix: workflow.OwnedPrefix}) {
		if errors.Is(err, journal.ErrDamaged) {
			e.logger.Error("the list of leases is damaged; each is taken up when its workflow is next used", "error", err)
			break
		}
		if err != nil {
			return err
		}
		e.background(ctx, pair.Key[len(workflow.OwnedPrefix):], func(*workflow.Tx) {})
	}
	return nil
}

// Close journals the claims that are only in memory. Leases are left as they
// are, for their holders to come back to. No call may be under way.
func (e *Engine) Close(ctx context.Context) {
	e.stopNotices()
	withClaims := e.cachedIDs(func(log *cachedLog) bool { return log.claimed.Load() })
	e.backgroundAll(ctx, withClaims, (*workflow.Tx).JournalClaims)
}

// Store returns the store that the engine serves.
func (e *Engine) Store() journal.Store { return e.store }

// randomBytes returns 16 fresh bytes.
func (e *Engine) randomBytes() []byte {
	b := make([]byte, 16)
	if _, err := io.ReadFull(e.random, b); err != nil {
		panic(err) // crypto/rand cannot fail.
	}
	return b
}
