package pgstore

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A primary identifies the server that answered a read, by the time at which the server started.
// It is empty if the server has no synchronous standby. Everything that such a server shows is durable.
type primary string

const (
	startColumn   = "extract(epoch FROM pg_postmaster_start_time())::text"
	primaryColumn = "CASE WHEN current_setting('synchronous_standby_names') = '' THEN '' ELSE " + startColumn + " END"
)

var (
	errWaitCanceled = errors.New("its wait for a synchronous standby was canceled")
	errOtherPrimary = errors.New("PostgreSQL has restarted or failed over before its standby confirmed what was read")
)

// A barrier keeps a read from showing a commit that only the primary has.
//
// PostgreSQL hides a commit while it waits for a synchronous standby. But if the wait is
// canceled, its backend is terminated or the server restarts, every session sees the commit,
// and a failover can still lose it. Nothing marks its rows, and its writer may be another
// process. So each read is followed by a commit that changes nothing. A standby receives the
// WAL in order: once it has that commit, it has all that the read saw.
//
// Reads share these commits. One that arrives while a commit is under way waits for the next.
type barrier struct {
	mu      sync.Mutex
	running bool
	// next is the commit that has not been sent yet. It is nil unless a read waits for it.
	next *barrierCommit
}

type barrierCommit struct {
	done chan struct{}
	on   primary
	err  error
}

// confirm returns once all that a server has shown so far is durable. The caller must have called enter.
func (s *Store) confirm(ctx context.Context, from primary) error {
	if from == "" {
		return nil
	}
	commit := s.joinBarrier()
	select {
	case <-commit.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if commit.err == nil && commit.on != from {
		return errOtherPrimary
	}
	return commit.err
}

// confirmLookups is confirm for the lookups of one statement. It skips the barrier if each has
// found a head that is known to be durable, as most lookups on the path of a step do.
func (s *Store) confirmLookups(ctx context.Context, batch ...*lookup) error {
	from := batch[0].from
	if from == "" || s.durable.hasAll(batch) {
		return nil
	}
	if err := s.confirm(ctx, from); err != nil {
		return err
	}
	for _, l := range batch {
		s.durable.add(l.log, l.head)
	}
	return nil
}

func (s *Store) joinBarrier() *barrierCommit {
	b := &s.barrier
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &barrierCommit{done: make(chan struct{})}
	}
	if !b.running {
		b.running = true
		s.background.Go(s.runBarrier)
	}
	return b.next
}

// runBarrier commits for as long as reads wait.
func (s *Store) runBarrier() {
	for {
		commit := s.barrier.take()
		if commit == nil {
			return
		}
		commit.on, commit.err = s.commitNothing()
		for errors.Is(commit.err, errWaitCanceled) {
			commit.on, commit.err = s.commitNothing()
		}
		close(commit.done)
	}
}

// take returns the commit to send next. After nil, the caller must stop.
func (b *barrier) take() *barrierCommit {
	b.mu.Lock()
	defer b.mu.Unlock()
	commit := b.next
	b.next = nil
	b.running = commit != nil
	return commit
}

// commitNothing makes the barrier's commit. It waits for the standby, or until the store is closed.
func (s *Store) commitNothing() (on primary, _ error) {
	var synchronous bool
	err := s.attempt(callTimeout, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stop := context.AfterFunc(s.lifetime, cancel)
		defer stop()
		return s.write(ctx, func(conn *pgx.Conn) error {
			return conn.QueryRow(ctx, s.sql.barrier).Scan(&on, &synchronous)
		})
	})
	if err == nil && !synchronous {
		return "", errNotDurable
	}
	return on, err
}

// canceledWait is the key under which a connection notes that a wait was canceled.
const canceledWait = "canceled wait"

// noteCanceledWait handles a connection's notices. PostgreSQL reports a commit whose wait was
// canceled as a success, with a warning. The warning has no code of its own and its text may be
// translated, so it is recognized by the function that raises it.
func noteCanceledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" {
		conn.CustomData()[canceledWait] = true
	}
}

// write lends a connection to a function that commits, and fails with errWaitCanceled if
// a standby may lack the commit.
func (s *Store) write(ctx context.Context, commit func(*pgx.Conn) error) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	notes := conn.Conn().PgConn().CustomData()
	delete(notes, canceledWait)
	err = commit(conn.Conn())
	if err == nil && notes[canceledWait] != nil {
		return errWaitCanceled
	}
	return err
}

// maxDurableHeads bounds the heads that are remembered. Forgetting one costs a barrier's commit.
const maxDurableHeads = 10_000

// durableHeads has the last head of each log that this process has committed or confirmed.
type durableHeads struct {
	mu    sync.Mutex
	heads map[string]string
}

func (d *durableHeads) add(log string, head []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(head) == 0 { // A log can be empty more than once, so an empty head proves nothing.
		delete(d.heads, log)
		return
	}
	if d.heads == nil || len(d.heads) >= maxDurableHeads {
		d.heads = map[string]string{}
	}
	d.heads[log] = string(head)
}

func (d *durableHeads) hasAll(batch []*lookup) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range batch {
		if len(l.head) == 0 || d.heads[l.log] != string(l.head) {
			return false
		}
	}
	return true
}
