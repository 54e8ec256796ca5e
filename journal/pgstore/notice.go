package pgstore

import (
	"context"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/stepkeep/stepkeep/journal"
)

// A notice is sent after its commit and in a transaction of its own, because a commit with a NOTIFY
// holds a server-wide lock through its fsync. The channel has the schema's name. The payload is the
// sender's ID, and then the fields of a [journal.Notice] in base64, with spaces between them:
//
//	sender indexed log...
const (
	// noticeGap is the least time between two rounds of notices. Changes in that time share a notice.
	noticeGap = 20 * time.Millisecond
	// maxNotice keeps a notice under PostgreSQL's limit of 8,000 bytes.
	maxNotice = 7000
	// maxUnsent is how many logs may wait for a notice. Other processes find any further changes by polling.
	maxUnsent = 10_000
)

var payloadEncoding = base64.RawStdEncoding

// outgoing is what other processes have yet to be told.
type outgoing struct {
	// ready gets a value when logs stops being nil.
	ready chan struct{}

	mu      sync.Mutex
	logs    map[string]bool
	indexed []byte
}

// announce queues a notice of a committed change, and calls this process's own listeners.
func (s *Store) announce(c *change) {
	if c.quiet {
		return
	}
	o := &s.outgoing
	o.mu.Lock()
	first := o.logs == nil
	if first {
		o.logs = map[string]bool{}
	}
	for _, a := range c.appends {
		if len(o.logs) < maxUnsent {
			o.logs[a.Log] = true
		}
		for _, w := range a.Writes {
			setsIndexKey := w.Space == journal.Index && !w.Delete && w.Key != ""
			if setsIndexKey && !slices.Contains(o.indexed, w.Key[0]) {
				o.indexed = append(o.indexed, w.Key[0])
			}
		}
	}
	o.mu.Unlock()
	if first {
		o.ready <- struct{}{} // This cannot block: the last value was received before o.logs was cleared.
	}
	for _, a := range c.appends {
		s.local.notify(a.Log)
	}
}

func (s *Store) sender() string { return strconv.FormatInt(s.id, 36) }

func (s *Store) sendNotices(ctx context.Context, conn *pgx.Conn) error {
	o := &s.outgoing
	o.mu.Lock()
	logs := o.logs
	start := s.sender() + " " + payloadEncoding.EncodeToString(o.indexed)
	o.logs = nil
	o.indexed = nil
	o.mu.Unlock()

	var notices []string
	for log := range maps.Keys(logs) {
		if len(notices) == 0 || len(notices[len(notices)-1]) > maxNotice {
			notices = append(notices, start)
		}
		notices[len(notices)-1] += " " + payloadEncoding.EncodeToString([]byte(log))
	}
	// A notice need not be durable, so its commit waits for no standby.
	const send = "SELECT set_config('synchronous_commit', 'local', true), pg_notify($1, unnest($2::text[]))"
	_, err := conn.Exec(ctx, send, string(s.schema), notices)
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && hadNoEffect(refused) {
		return nil // The server's queue may be full. The notices are lost, but the connection is sound.
	}
	return err
}

// listen passes on the notices of other processes until lifetime ends.
func (s *Store) listen(lifetime context.Context, heard func(journal.Notice)) {
	for ; lifetime.Err() == nil; sleep(lifetime, retryEvery) {
		period := s.contact.period.Load()
		if period.ctx.Err() != nil {
			continue
		}
		ctx, cancel := context.WithCancel(period.ctx)
		stop := context.AfterFunc(lifetime, cancel)
		conn, err := s.connect(ctx, false)
		if err == nil {
			s.receive(ctx, conn, heard)
			hangUp(conn)
		}
		stop()
		cancel()
	}
}

func (s *Store) receive(ctx context.Context, conn *pgx.Conn, heard func(journal.Notice)) {
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{string(s.schema)}.Sanitize()); err != nil {
		return
	}
	for {
		n, err := conn.WaitForNotification(ctx)
		if err != nil {
			return
		}
		words := strings.Split(n.Payload, " ")
		if len(words) < 2 || words[0] == s.sender() {
			continue
		}
		var notice journal.Notice
		notice.Indexed, _ = payloadEncoding.DecodeString(words[1]) // A wrong notice does no harm.
		for _, w := range words[2:] {
			log, _ := payloadEncoding.DecodeString(w)
			notice.Logs = append(notice.Logs, string(log))
		}
		heard(notice)
	}
}

// listeners is a set of callbacks.
type listeners[T any] struct {
	mu  sync.Mutex
	all []*func(T) // The slice is replaced, and never changed.
}

func (l *listeners[T]) add(f func(T)) (remove func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(slices.Clip(l.all), &f)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.all = slices.DeleteFunc(slices.Clone(l.all), func(other *func(T)) bool { return other == &f })
	}
}

func (l *listeners[T]) notify(news T) {
	l.mu.Lock()
	all := l.all
	l.mu.Unlock()
	for _, f := range all {
		(*f)(news)
	}
}
