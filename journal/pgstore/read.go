package pgstore

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/stepkeep/stepkeep/journal"
)

// A scan's first page is small, since most scans want only a few keys. Its pages then grow
// until they have maxPage rows, or about maxPageBytes.
const (
	firstPage    = 16
	maxPage      = 2048
	maxPageBytes = 2 << 20
)

// A query runs a statement, and calls row after scanning each row into columns.
type query func(ctx context.Context, statement string, args, columns []any, row func() error) error

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

func (s *Store) queryOn(q querier, statement string, args, columns []any, row func() error) error {
	return s.attempt(callTimeout, func(ctx context.Context) error {
		rows, _ := q.Query(ctx, statement, args...) // ForEachRow returns the error too.
		_, err := pgx.ForEachRow(rows, columns, row)
		return err
	})
}

// queryPool is the [query] of the store itself. It returns once all that it has read is durable.
func (s *Store) queryPool(ctx context.Context, statement string, args, columns []any, row func() error) error {
	if err := s.enter(ctx); err != nil {
		return err
	}
	defer s.users.Done()
	var from primary
	var batch pgx.Batch
	batch.Queue(statement, args...).Query(func(rows pgx.Rows) error {
		_, err := pgx.ForEachRow(rows, columns, row)
		return err
	})
	batch.Queue("SELECT " + primaryColumn).QueryRow(func(row pgx.Row) error { return row.Scan(&from) })
	err := s.attempt(callTimeout, func(ctx context.Context) error { return s.pool.SendBatch(ctx, &batch).Close() })
	if err != nil {
		return err
	}
	return s.confirm(ctx, from)
}

// A lookup asks for a log's tip and, as of the same moment, at most one of its values.
type lookup struct {
	log string
	key []byte

	head   []byte
	expiry int64
	value  []byte
	from   primary
	err    error
}

func (l *lookup) tip() (tip journal.Tip, err error) {
	if l.err != nil {
		return tip, l.err
	}
	if l.expiry != 0 {
		tip.LeaseExpiry = time.Unix(0, l.expiry)
	}
	tip.Head, err = decodeHead(l.head)
	return tip, err
}

func (s *Store) lookUp(batch []*lookup) { s.lookUpBy(context.Background(), s.queryUnconfirmed, batch) }

// queryUnconfirmed is the [query] of a caller that calls enter and confirm itself.
func (s *Store) queryUnconfirmed(_ context.Context, statement string, args, columns []any, row func() error) error {
	return s.queryOn(s.pool, statement, args, columns, row)
}

func (s *Store) lookUpBy(ctx context.Context, q query, batch []*lookup) {
	logs := make([][]byte, len(batch))
	keys := make([][]byte, len(batch))
	for i, l := range batch {
		logs[i] = []byte(l.log)
		keys[i] = l.key
	}
	statement, args := s.sql.lookUp, []any{logs, keys}
	if len(batch) == 1 && keys[0] == nil {
		statement, args = s.sql.tip, []any{logs[0]}
	}
	var row lookup
	next := 0
	err := q(ctx, statement, args, []any{&row.head, &row.expiry, &row.value, &row.from}, func() error {
		l := batch[next]
		l.head = row.head
		l.expiry = row.expiry
		l.value = row.value
		l.from = row.from
		next++
		return nil
	})
	for _, l := range batch {
		l.err = err
	}
}

// A reader is a [journal.BulkReader] of the store or of a snapshot.
type reader struct {
	sql   *statements
	query query
	find  func(context.Context, *lookup)
}

func (s *Store) findInBatch(ctx context.Context, l *lookup) {
	l.err = s.enter(ctx)
	if l.err != nil {
		return
	}
	defer s.users.Done()
	s.lookups.do(l)
	if l.err == nil {
		l.err = s.confirmLookups(ctx, l)
	}
}

// Tip implements [journal.Store].
func (s *Store) Tip(ctx context.Context, log string) (journal.Tip, error) {
	l := &lookup{log: log}
	s.find(ctx, l)
	return l.tip()
}

// Head implements [journal.Reader].
func (r reader) Head(ctx context.Context, log string) (journal.Head, error) {
	l := &lookup{log: log}
	r.find(ctx, l)
	tip, err := l.tip()
	return tip.Head, err
}

// Get implements [journal.Reader].
func (r reader) Get(ctx context.Context, log string, space journal.Space, key string) ([]byte, error) {
	l := &lookup{log: log, key: storedKey(space, key)}
	if space == journal.Index {
		values, err := r.GetAll(ctx, log, space, []string{key})
		if err != nil {
			return nil, err
		}
		l.value = values[0]
	} else {
		r.find(ctx, l)
	}
	if l.err != nil || l.value == nil {
		return nil, cmp.Or(l.err, journal.ErrNotFound)
	}
	return l.value, nil
}

// GetAll implements [journal.BulkReader].
func (r reader) GetAll(ctx context.Context, log string, space journal.Space, keys []string) ([][]byte, error) {
	return r.readKeys(ctx, r.sql.values[table(space)], log, space, keys)
}

// Has implements [journal.Reader].
func (r reader) Has(ctx context.Context, log string, space journal.Space, keys []string) ([]bool, error) {
	marks, err := r.readKeys(ctx, r.sql.has[table(space)], log, space, keys)
	has := make([]bool, len(marks))
	for i, mark := range marks {
		has[i] = mark != nil
	}
	return has, err
}

func (r reader) readKeys(ctx context.Context, statement, log string, space journal.Space, keys []string) (values [][]byte, _ error) {
	if len(keys) == 0 {
		return nil, nil
	}
	stored := make([][]byte, len(keys))
	for i, key := range keys {
		stored[i] = storedKey(space, key)
	}
	var value []byte
	err := r.query(ctx, statement, []any{[]byte(log), stored}, []any{&value}, func() error {
		values = append(values, value)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// table picks a space's statement from one of the pairs in [statements].
func table(space journal.Space) int {
	if space == journal.Index {
		return 1
	}
	return 0
}

// Scan implements [journal.Reader]. It holds no connection while it yields.
func (r reader) Scan(ctx context.Context, span journal.Range) iter.Seq2[journal.Pair, error] {
	return func(yield func(journal.Pair, error) bool) {
		from := storedKey(span.Space, max(span.Prefix, span.From))
		// end is the first key after all those that have the prefix. The space's byte is never 0xff, so the loop ends.
		end := storedKey(span.Space, span.Prefix)
		for end[len(end)-1] == 0xff {
			end = end[:len(end)-1]
		}
		end[len(end)-1]++
		for rows := firstPage; bytes.Compare(from, end) < 0; {
			var page []journal.Pair
			var key, value []byte
			size := 0
			err := r.query(ctx, r.sql.page[table(span.Space)], []any{[]byte(span.Log), from, end, rows}, []any{&key, &value}, func() error {
				page = append(page, journal.Pair{Key: string(key[1:]), Value: value})
				size += len(key) + len(value)
				return nil
			})
			if err != nil {
				yield(journal.Pair{}, err)
				return
			}
			for _, pair := range page {
				if !yield(pair, nil) {
					return
				}
			}
			if len(page) < rows {
				return
			}
			from = slices.Concat(key, []byte{0})
			rows = max(1, min(8*rows, maxPage, maxPageBytes*rows/size))
		}
	}
}
