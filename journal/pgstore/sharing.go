package pgstore

import (
	"context"
	"slices"
	"time"

	"github.com/stepkeep/stepkeep/journal"
)

// sharing implements [journal.Sharing].
type sharing struct{ s *Store }

func (h sharing) At(log string, head journal.Head) journal.Reader {
	s := h.s
	find := func(ctx context.Context, l *lookup) {
		s.find(ctx, l)
		tip, err := l.tip()
		if err != nil {
			l.err = err
		} else if l.log == log && tip.Head != head {
			l.err = journal.ErrConflict
		}
	}
	// A log never returns to an earlier head. So if it has the head after the query, it had it during the query.
	query := func(ctx context.Context, statement string, args, columns []any, row func() error) error {
		if err := s.query(ctx, statement, args, columns, row); err != nil {
			return err
		}
		l := &lookup{log: log}
		find(ctx, l)
		return l.err
	}
	return reader{s.sql, query, find}
}

func (h sharing) Reserve(ctx context.Context, log string, d time.Duration) error {
	return h.s.call(ctx, callTimeout, func(ctx context.Context) error {
		_, err := h.s.pool.Exec(ctx, h.s.sql.reserve, []byte(log), h.s.id, d)
		return err
	})
}

func (h sharing) Heads(ctx context.Context, logs []string) (heads []journal.Head, _ error) {
	if err := h.s.enter(ctx); err != nil {
		return nil, err
	}
	defer h.s.users.Done()
	for some := range slices.Chunk(logs, maxPage) {
		batch := make([]*lookup, len(some))
		for i, log := range some {
			batch[i] = &lookup{log: log}
		}
		h.s.lookUp(batch)
		if err := batch[0].err; err != nil { // The lookups of one batch all have the same error.
			return nil, err
		}
		if err := h.s.confirmLookups(ctx, batch...); err != nil {
			return nil, err
		}
		for _, l := range batch {
			head, _ := decodeHead(l.head) // Whoever reads that log is told of the damage.
			heads = append(heads, head)
		}
	}
	return heads, nil
}

func (h sharing) Expired(ctx context.Context, now time.Time) (logs []string, _ error) {
	var log []byte
	err := h.s.query(ctx, h.s.sql.expired, []any{now.UnixNano()}, []any{&log}, func() error {
		logs = append(logs, string(log))
		return nil
	})
	return logs, err
}

func (h sharing) Listen(heard func(journal.Notice)) (stop func()) {
	ctx, cancel := context.WithCancel(h.s.lifetime)
	done := make(chan struct{})
	go func() {
		defer close(done)
		h.s.listen(ctx, heard)
	}()
	return func() {
		cancel()
		<-done
	}
}

func (h sharing) Contact() (time.Time, error) { return h.s.contact.since() }
