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

// What the function append says of each log.
const (
	applied = iota
	conflict
	reserved
	already
)

const (
	// bulkBytes is the size from which a change has a statement to itself.
	bulkBytes = 256 << 10
	// settleTime is how long a commit whose connection broke is looked into.
	settleTime = 3 * time.Second
)

// A change is the appends of one call, on their way to the database.
type change struct {
	appends []*journal.Append
	quiet   bool
	bulk    bool
	// resent says that an earlier try may have committed.
	resent bool

	verdict int32
	err     error
}

// Append implements [journal.Store].
func (s *Store) Append(ctx context.Context, appends ...*journal.Append) error {
	c, size := &change{appends: appends}, 0
	for _, a := range appends {
		c.bulk = c.bulk || a.Drop
		for _, w := range a.Writes {
			size += len(w.Key) + len(w.Value)
			if len(a.Log)+len(w.Key) > journal.MaxKey && (w.Space != journal.Index || len(w.Key) > journal.MaxKey) {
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
// If the connection breaks, the commit may have happened, or may yet. Sending it again
// settles that: the second waits for the first, and its condition then finds the old
// head or the new one. Any other head leaves it open, for the caller to read. A commit whose
// wait for a standby was canceled is settled in the same way, as the second waits in its place.
func (s *Store) apply(ctx context.Context, c *change) error {
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.users.Done()
	var doubt error
	var giveUp time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if c.bulk || len(c.appends) > 1 {
			s.commit([]*change{c})
		} else {
			s.appends.do(c)
		}
		switch {
		case c.err == nil && (c.verdict == applied || c.verdict == already && doubt != nil):
			for _, a := range c.appends {
				s.durable.add(a.Log, encodeHead(a.Head))
			}
			s.announce(c)
			return nil
		case c.err == nil && c.verdict != reserved:
			return cmp.Or(doubt, journal.ErrConflict)
		case c.err == nil:
		case doubt == nil && undone(c.err):
			return c.err
		case doubt == nil:
			doubt, giveUp = fmt.Errorf("the outcome of a commit is unknown: %w", c.err), time.Now().Add(settleTime)
			c.resent = true
		case time.Now().After(giveUp):
			return doubt
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// undone reports whether a statement that failed surely changed nothing.
func undone(err error) bool {
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refused.SeverityUnlocalized == "ERROR" // a worse one can come after the commit
	}
	return errors.As(err, &notSent{})
}

// fits keeps two changes to one log or one key of the index out of one statement,
// which could not apply them in order.
func fits(batch []*change, next *change) bool {
	a := next.appends[0]
	if slices.ContainsFunc(batch, func(c *change) bool { return c.appends[0].Log == a.Log }) {
		return false
	}
	for _, w := range a.Writes {
		sameKey := func(other journal.Write) bool { return other.Space == journal.Index && other.Key == w.Key }
		if w.Space == journal.Index && slices.ContainsFunc(batch, func(c *change) bool { return slices.ContainsFunc(c.appends[0].Writes, sameKey) }) {
			return false
		}
	}
	return true
}

// commit sends one change to several logs, or several to one log each.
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
	slices.SortFunc(parts, func(a, b part) int { return strings.Compare(a.Log, b.Log) })
	var args arguments
	for _, p := range parts {
		args.add(p.Append)
		args.resent = args.resent || p.of.resent
	}
	statement, timeout := s.sql.append, callTimeout
	if len(parts) > len(batch) {
		statement = s.sql.appendTogether
	}
	if batch[0].bulk {
		timeout = bulkTimeout
	}
	var verdicts []int32
	err := s.attempt(timeout, func(ctx context.Context) error {
		return s.write(ctx, func(conn *pgx.Conn) error {
			if done, err := s.extend(ctx, conn, &args); done || err != nil {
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
		c.verdict, c.err = applied, err
	}
	for i, verdict := range verdicts {
		// Of several logs, one that has its new head shows that all were written.
		if c := parts[i].of; verdict == already || c.verdict == applied || c.verdict == reserved && verdict == conflict {
			c.verdict = verdict
		}
	}
}

// extend is a short cut for the usual step of a lone workflow, which only sets keys of a
// log that exists: entering the function append costs about as much as its statements.
// Whatever it does not apply, it leaves untouched for that function to judge.
func (s *Store) extend(ctx context.Context, conn *pgx.Conn, args *arguments) (done bool, _ error) {
	sets := len(args.records.keys) > 0 && !slices.ContainsFunc(args.records.values, func(v []byte) bool { return v == nil })
	if !sets || len(args.logs) > 1 || len(args.listings.keys) > 0 || len(args.expected[0]) == 0 || len(args.heads[0]) == 0 || args.drops[0] {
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

// arguments are those of the function append, and what decides on a receipt.
type arguments struct {
	logs, expected, heads [][]byte
	seen, expiries        []int64
	drops                 []bool
	records, listings     writes
	recorded, resent      bool
}

type writes struct {
	of           []int32
	keys, values [][]byte
}

func (args *arguments) add(a *journal.Append) {
	args.recorded = args.recorded || a.Records()
	args.logs, args.drops = append(args.logs, []byte(a.Log)), append(args.drops, a.Drop)
	args.expected, args.heads = append(args.expected, encodeHead(a.Expect)), append(args.heads, encodeHead(a.Head))
	args.seen, args.expiries = append(args.seen, cmp.Or(nanos(a.LeaseSeen), math.MaxInt64)), append(args.expiries, nanos(a.LeaseExpiry))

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
		to, value := &args.records, w.Value
		if w.Space == journal.Index {
			to = &args.listings
		}
		if w.Delete {
			value = nil
		} else if value == nil {
			value = []byte{}
		}
		to.of, to.keys, to.values = append(to.of, int32(len(args.logs))), append(to.keys, storedKey(w.Space, w.Key)), append(to.values, value)
	}
}

func storedKey(space journal.Space, key string) []byte {
	return append(append(make([]byte, 0, 1+len(key)), byte(space)), key...)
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
	} else if len(b) != headSize {
		return journal.Head{}, fmt.Errorf("%w: a log's head is malformed", journal.ErrDamaged)
	}
	return journal.Head{Sequence: binary.BigEndian.Uint64(b), Hash: journal.Hash(b[8:])}, nil
}
