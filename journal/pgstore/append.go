package pgstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/stepkeep/stepkeep/journal"
)

// The verdicts that the SQL function append gives for each log.
const (
	applied = iota
	conflict
	reserved       // Another process has reserved the log.
	alreadyApplied // The log has the new head, so an earlier try may have applied the append.
)

const (
	// bulkBytes is the size from which a change has a statement to itself.
	bulkBytes = 256 << 10
	// resolveTime is how long a commit whose connection broke is sent again, to learn its outcome.
	resolveTime = 3 * time.Second
)

// A change is the appends of one call, on their way to the database.
type change struct {
	appends []*journal.Append
	// quiet says that no notice is sent of the change.
	quiet bool
	// bulk says that the change is large, and so has a statement to itself and a longer timeout.
	bulk bool
	// resent says that an earlier try may have committed.
	resent bool

	verdict int32
	err     error
}

// Append implements [journal.Store].
func (s *Store) Append(ctx context.Context, appends ...*journal.Append) error {
	c := &change{appends: appends}
	size := 0
	for _, a := range appends {
		c.bulk = c.bulk || a.Drop
		for _, w := range a.Writes {
			size += len(w.Key) + len(w.Value)
			keySize := len(w.Key)
			if w.Space != journal.Index {
				keySize += len(a.Log)
			}
			if keySize > journal.MaxKey {
				return fmt.Errorf("a key of %d bytes is too long for PostgreSQL", len(w.Key))
			}
		}
	}
	c.bulk = c.bulk || size >= bulkBytes
	return s.apply(ctx, c)
}

// Renew implements [journal.Store].
func (s *Store) Renew(ctx context.Context, log string, seen journal.Tip, expiry time.Time) error {
	renewal := &journal.Append{Log: log, Expect: seen.Head, Head: seen.Head, LeaseSeen: seen.LeaseExpiry, LeaseExpiry: expiry}
	return s.apply(ctx, &change{appends: []*journal.Append{renewal}, quiet: true})
}

// apply sends a change until it has a verdict.
//
// If the connection breaks, the commit is in doubt: it may have happened, or may still happen.
// Sending the change again resolves that. The second try waits for the first one's row lock, and
// then finds either the old head, and applies the change, or the new head, and has nothing to do.
// Any other head leaves the outcome unknown, and the caller must read the log to learn it.
//
// A commit whose wait for a standby was canceled is resolved in the same way. The second
// try waits for the standby in place of the first.
func (s *Store) apply(ctx context.Context, c *change) error {
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.users.Done()
	// inDoubt is set from the first try whose outcome is unknown.
	var inDoubt error
	var giveUp time.Time
	for delay := time.Millisecond; ; delay = min(2*delay, 50*time.Millisecond) {
		if c.bulk || len(c.appends) > 1 {
			s.commit([]*change{c})
		} else {
			s.appends.do(c)
		}
		committed := c.verdict == applied || (c.verdict == alreadyApplied && inDoubt != nil)
		switch {
		case c.err == nil && committed:
			for _, a := range c.appends {
				s.durable.add(a.Log, encodeHead(a.Head))
			}
			s.announce(c)
			return nil
		case c.err == nil && c.verdict == reserved:
			// Try again until the reservation ends.
		case c.err == nil:
			return cmp.Or(inDoubt, journal.ErrConflict)
		case inDoubt == nil && hadNoEffect(c.err):
			return c.err
		case inDoubt == nil:
			inDoubt = fmt.Errorf("the outcome of a commit is unknown: %w", c.err)
			giveUp = time.Now().Add(resolveTime)
			c.resent = true
		case time.Now().After(giveUp):
			return inDoubt
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// hadNoEffect reports whether a statement that failed surely changed nothing.
func hadNoEffect(err error) bool {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refused.SeverityUnlocalized == "ERROR" // A FATAL or a PANIC can come after the commit.
	}
	return errors.As(err, &notSent{})
}

// fits reports whether a change may join a batch. Two changes to one log, or to one key
// of the index, cannot share a statement, which would not apply them in order.
func fits(batch []*change, next *change) bool {
	a := next.appends[0]
	if slices.ContainsFunc(batch, func(c *change) bool { return c.appends[0].Log == a.Log }) {
		return false
	}
	for _, w := range a.Writes {
		if w.Space == journal.Index && writesIndexKey(batch, w.Key) {
			return false
		}
	}
	return true
}

func writesIndexKey(batch []*change, key string) bool {
	for _, c := range batch {
		for _, w := range c.appends[0].Writes {
			if w.Space == journal.Index && w.Key == key {
				return true
			}
		}
	}
	return false
}

// commit sends a batch in one statement, and sets each change's verdict and error. The batch is
// either one change to several logs, or several changes to one log each.
func (s *Store) commit(batch []*change) {
	type part struct {
		*journal.Append
		of *change
	}
	var parts []part
	for _, c := range batch {
		for _, a := range c.appends {
			parts = append(parts, part{a, c})
		}
	}
	// Every process locks rows in the order of the logs' names, so none can deadlock.
	slices.SortFunc(parts, func(a, b part) int { return strings.Compare(a.Log, b.Log) })
	var args arguments
	for _, p := range parts {
		args.add(p.Append)
		args.resent = args.resent || p.of.resent
	}
	statement := s.sql.append
	if len(parts) > len(batch) {
		statement = s.sql.appendTogether
	}
	timeout := callTimeout
	if batch[0].bulk {
		timeout = bulkTimeout
	}
	var verdicts []int32
	err := s.attempt(timeout, func(ctx context.Context) error {
		return s.write(ctx, func(conn *pgx.Conn) error {
			done, err := s.extend(ctx, conn, &args)
			if done || err != nil {
				return err
			}
			var queued pgx.Batch
			call := queued.Queue(statement, s.id, args.logs, args.expected, args.heads, args.seen, args.expiries, args.drops,
				args.records.of, args.records.keys, args.records.values, args.listings.of, args.listings.keys, args.listings.values)
			call.QueryRow(func(row pgx.Row) error { return row.Scan(&verdicts) })
			return s.commitWitnessed(ctx, conn, &queued, &args)
		})
	})
	for _, c := range batch {
		c.verdict = applied
		c.err = err
	}
	for i, verdict := range verdicts {
		parts[i].of.addVerdict(verdict)
	}
}

// addVerdict merges the verdict on one log into that on the whole change. A log that already has its
// new head shows that all the logs were written. Otherwise a conflict outranks a reservation.
func (c *change) addVerdict(verdict int32) {
	outranks := verdict == alreadyApplied || (verdict == conflict && c.verdict == reserved)
	if c.verdict == applied || outranks {
		c.verdict = verdict
	}
}

// extend is the fast path for the usual step of a lone workflow. It applies the append with one plain
// statement, since calling the SQL function append costs about as much as that function's statements.
// If extend does not apply the append, it has changed nothing, and the SQL function gives the verdict.
func (s *Store) extend(ctx context.Context, conn *pgx.Conn, args *arguments) (done bool, _ error) {
	if !args.onlyExtends() {
		return false, nil
	}
	var queued pgx.Batch
	call := queued.Queue(s.sql.extend, args.logs[0], args.expected[0], args.heads[0], args.seen[0], args.expiries[0],
		args.records.keys, args.records.values)
	call.Exec(func(tag pgconn.CommandTag) error {
		done = tag.RowsAffected() > 0
		return nil
	})
	err := s.commitWitnessed(ctx, conn, &queued, args)
	return done, err
}

// arguments are those of the SQL function append. Each slice has an element for each log.
type arguments struct {
	logs, expected, heads [][]byte
	seen, expiries        []int64
	drops                 []bool
	// records are the writes to the logs' own spaces, and listings are those to the index.
	records, listings writes
	// recorded and resent decide whether the commit leaves a receipt. See [Store.commitWitnessed].
	recorded, resent bool
}

// writes has an element of each slice for each write.
type writes struct {
	// of is the position of the write's log, counted from 1.
	of []int32
	// A nil value deletes its key.
	keys, values [][]byte
}

// onlyExtends reports whether the arguments do no more than set keys of one log that exists, and goes on existing.
func (args *arguments) onlyExtends() bool {
	if len(args.records.keys) == 0 || len(args.logs) > 1 || len(args.listings.keys) > 0 {
		return false
	}
	deletesKey := slices.ContainsFunc(args.records.values, func(v []byte) bool { return v == nil })
	keepsLog := len(args.expected[0]) > 0 && len(args.heads[0]) > 0 && !args.drops[0]
	return keepsLog && !deletesKey
}

func (args *arguments) add(a *journal.Append) {
	args.recorded = args.recorded || a.Records()
	args.logs = append(args.logs, []byte(a.Log))
	args.drops = append(args.drops, a.Drop)
	args.expected = append(args.expected, encodeHead(a.Expect))
	args.heads = append(args.heads, encodeHead(a.Head))
	args.seen = append(args.seen, cmp.Or(nanos(a.LeaseSeen), math.MaxInt64))
	args.expiries = append(args.expiries, nanos(a.LeaseExpiry))

	// A statement can write a row only once, so only the last write to each key is sent.
	type place struct {
		space journal.Space
		key   string
	}
	last := make(map[place]int, len(a.Writes))
	for i, w := range a.Writes {
		last[place{w.Space, w.Key}] = i
	}
	for i, w := range a.Writes {
		if last[place{w.Space, w.Key}] != i {
			continue
		}
		to := &args.records
		if w.Space == journal.Index {
			to = &args.listings
		}
		value := w.Value
		if w.Delete {
			value = nil
		} else if value == nil {
			value = []byte{}
		}
		to.of = append(to.of, int32(len(args.logs)))
		to.keys = append(to.keys, storedKey(w.Space, w.Key))
		to.values = append(to.values, value)
	}
}

func storedKey(space journal.Space, key string) []byte {
	stored := make([]byte, 0, 1+len(key))
	stored = append(stored, byte(space))
	return append(stored, key...)
}

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

const headSize = 8 + len(journal.Hash{})

func encodeHead(h journal.Head) []byte {
	if h == (journal.Head{}) {
		return []byte{}
	}
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, headSize), h.Sequence), h.Hash[:]...)
}

func decodeHead(b []byte) (journal.Head, error) {
	if b == nil {
		return journal.Head{}, nil
	}
	if len(b) != headSize {
		return journal.Head{}, fmt.Errorf("%w: a log's head is malformed", journal.ErrDamaged)
	}
	return journal.Head{Sequence: binary.BigEndian.Uint64(b), Hash: journal.Hash(b[8:])}, nil
}
