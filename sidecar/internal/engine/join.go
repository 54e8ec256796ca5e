package engine

import (
	"context"
	"errors"

	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/sidecar/internal/logs"
	"github.com/stepkeep/stepkeep/sidecar/internal/txn"
)

// A joinedLock is the lock of a second log that a command changes, as a step does when it
// writes to memory. The command keeps it until it is over.
//
// A command never waits for the second lock while it holds the first. It releases the first,
// waits, and is decided again. So two locks cannot deadlock, and a long queue for a namespace
// cannot keep a workflow's owner from renewing its lease.
type joinedLock struct {
	log  *cachedLog
	held bool
}

// Join implements [txn.Source].
func (t *transaction) Join(id string) (txn.Tx, error) {
	if err := t.caller.MayUse(logs.Name(id)); err != nil {
		return nil, err
	}
	e, second := t.engine, t.joinedLock
	if second == nil { // The transaction is a member of a group.
		return nil, errors.ErrUnsupported
	}
	if second.log == nil || second.log.id != id {
		second.release(e)
		second.log = e.acquire(id)
		second.held = second.log.tryLock()
		if !second.held {
			return nil, journal.ErrConflict
		}
	}
	// An earlier try may have changed the cached state. It must also be fresh because a
	// decision that only reads the second log is not checked against that log's head.
	second.log.stale.Store(true)
	t.joined = e.newTransaction(t.Context, t.caller, second.log)
	if err := t.joined.begin(t.now); err != nil {
		return nil, logs.Explain(id, err)
	}
	return t.joined.tx, nil
}

// wanted reports whether the last try stopped because the second log was locked.
func (j *joinedLock) wanted() bool { return j.log != nil && !j.held }

func (j *joinedLock) await(ctx context.Context) error {
	err := j.log.lock(ctx)
	j.held = err == nil
	return err
}

func (j *joinedLock) release(e *Engine) {
	if j.held {
		j.log.stale.Store(true) // The cached state has changed, whether or not that was committed.
		j.log.unlock()
	}
	if j.log != nil {
		e.release(j.log)
	}
	*j = joinedLock{}
}
