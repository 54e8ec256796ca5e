package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/cursor"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A cachedLog is a log in memory, with its lock. It is there only while a call or a watcher
// refers to it, or while it has a timer in the heap. A held lease always has such a timer.
type cachedLog struct {
	id   string
	kind txn.Kind

	// Engine.mu guards these fields.
	refs int
	// due and position are its time and place in the timer heap. due is zero if it is not there.
	due      time.Time
	position int
	// changed is closed when the log next changes.
	changed chan struct{}
	// stepWaiters has the notifier of each call of AwaitStep, by its step's ID.
	stepWaiters map[string][]cursor.Notifier
	// seen is, in a shared store, the last head for which its waiters were woken.
	seen *journal.Head

	// locked is a mutex that a context can cancel the wait for. It is held from before a
	// command is decided until the decision is durable, and guards the three fields below.
	locked chan struct{}
	state  txn.State
	tip    journal.Tip
	// renewed is the lease record as the holder's last call to this sidecar left it.
	renewed time.Time

	staged stagedValues

	queueMu sync.Mutex
	// queue has the calls that wait to be committed in a group.
	queue []*queuedCall
	// arrivals counts the calls that have ever joined the queue.
	arrivals uint64

	// appending is set during an append of this engine, until the store has given notice of it.
	appending atomic.Bool
	// delivering is set while a large message of its outbox is being delivered.
	delivering atomic.Bool
	// stale says that state must be loaded again. Anyone may set it.
	stale atomic.Bool

	// These are written under the lock, and read without it.
	claimed atomic.Bool
	holder  atomic.Pointer[holder]
}

// acquire returns a log's place in the cache, and keeps it there until release is called.
func (e *Engine) acquire(id string) *cachedLog {
	e.mu.Lock()
	defer e.mu.Unlock()
	log := e.cache[id]
	if log == nil {
		log = &cachedLog{id: id, kind: logs.Kinds.Of(id), locked: make(chan struct{}, 1)}
		e.cache[id] = log
	}
	log.refs++
	return log
}

func (e *Engine) release(log *cachedLog) {
	e.mu.Lock()
	defer e.mu.Unlock()
	log.refs--
	if log.refs == 0 && log.due.IsZero() {
		delete(e.cache, log.id)
	}
}

func (log *cachedLog) tryLock() bool {
	select {
	case log.locked <- struct{}{}:
		return true
	default:
		return false
	}
}

func (log *cachedLog) lock(ctx context.Context) error {
	if log.tryLock() { // The common case needs no look at ctx.
		return nil
	}
	select {
	case log.locked <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// isLocked is only a hint, since the answer can change at once.
func (log *cachedLog) isLocked() bool { return len(log.locked) > 0 }

func (log *cachedLog) unlock() { <-log.locked }

// Loaded returns how many logs are in memory.
func (e *Engine) Loaded() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.cache)
}

// cachedIDs returns the IDs of the cached logs that match, in order.
func (e *Engine) cachedIDs(match func(*cachedLog) bool) []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	var ids []string
	for id, log := range e.cache {
		if match(log) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// nextChange returns a channel that is closed when the log next changes.
// Call it before reading the log, so that no change falls between the two.
func (e *Engine) nextChange(log *cachedLog) <-chan struct{} {
	e.mu.Lock()
	defer e.mu.Unlock()
	if log.changed == nil {
		log.changed = make(chan struct{})
	}
	return log.changed
}

// changed wakes a log's waiters. An empty ID means that the store's clock has been set.
func (e *Engine) changed(id string) {
	if id == "" {
		e.wakeAll()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	log := e.cache[id]
	if log == nil {
		return
	}
	log.wake()
	if own := log.appending.Swap(false); !own {
		log.wakeAllSteps()
	}
}

func (log *cachedLog) wake() {
	if log.changed != nil {
		close(log.changed)
		log.changed = nil
	}
}

// await calls check until it says that the wait is over. It calls check after each change
// of the log, and at the time that check last returned, unless that is zero.
func (e *Engine) await(ctx context.Context, id string, check func() (waiting bool, until time.Time, err error)) error {
	log := e.acquire(id)
	defer e.release(log)
	for {
		changed := e.nextChange(log)
		waiting, until, err := check()
		if !waiting || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-cursor.After(e.store, until):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
