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

// Notices go out after their commits and apart from them, since a commit with a NOTIFY
// holds a lock of the whole server through its fsync. Each is sent on the channel
// that has the schema's name, as words in base64:
//
//	sender indexed log...
const (
	// noticeGap is the least time between two sendings, in which changes gather.
	noticeGap = 20 * time.Millisecond
	// maxNotice keeps a notice under PostgreSQL's limit of 8,000 bytes.
	maxNotice = 7000
	// maxUnsent is how many logs may wait for a notice. Any more go without.
	maxUnsent = 10_000
)

var word = base64.RawStdEncoding

// outgoing is what other processes have yet to be told.
type outgoing struct {
	ready chan struct{}

	mu      sync.Mutex
	logs    map[string]bool
	indexed []byte
}

// announce tells of a change that has been committed.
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
			if w.Space == journal.Index && !w.Delete && w.Key != "" && !slices.Contains(o.indexed, w.Key[0]) {
				o.indexed = append(o.indexed, w.Key[0])
			}
		}
	}
	o.mu.Unlock()
	if first {
		o.ready <- struct{}{} // there is room, as the last was taken before its logs were
	}
	for _, a := range c.appends {
		s.local.tell(a.Log)
	}
}

func (s *Store) sender() string { return strconv.FormatInt(s.id, 36) }

func (s *Store) sendNotices(ctx context.Context, conn *pgx.Conn) error {
	o := &s.outgoing
	o.mu.Lock()
	logs, start := o.logs, s.sender()+" "+word.EncodeToString(o.indexed)
	o.logs, o.indexed = nil, nil
	o.mu.Unlock()

	var notices []string
	for log := range maps.Keys(logs) {
		if len(notices) == 0 || len(notices[len(notices)-1]) > maxNotice {
			notices = append(notices, start)
		}
		notices[len(notices)-1] += " " + word.EncodeToString([]byte(log))
	}
	const send = "SELECT set_config('synchronous_commit', 'local', true), pg_notify($1, unnest($2::text[]))" // it waits for no standby
	_, err := conn.Exec(ctx, send, string(s.schema), notices)
	if refused, ok := errors.AsType[*pgconn.PgError](err); ok && undone(refused) {
		return nil // as when the queue is full: they are lost, and contact is not
	}
	return err
}

// listen passes on the notices of other processes until life ends.
func (s *Store) listen(life context.Context, heard func(journal.Notice)) {
	for ; life.Err() == nil; pause(life, retryEvery) {
		spell := s.contact.spell.Load()
		if spell.ctx.Err() != nil {
			continue
		}
		ctx, cancel := context.WithCancel(spell.ctx)
		stop := context.AfterFunc(life, cancel)
		if conn, err := s.connect(ctx, false); err == nil {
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
		notice.Indexed, _ = word.DecodeString(words[1]) // a wrong notice does no harm
		for _, w := range words[2:] {
			log, _ := word.DecodeString(w)
			notice.Logs = append(notice.Logs, string(log))
		}
		heard(notice)
	}
}

// listeners are functions to call with news.
type listeners[T any] struct {
	mu  sync.Mutex
	all []*func(T) // copied on change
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

func (l *listeners[T]) tell(news T) {
	l.mu.Lock()
	all := l.all
	l.mu.Unlock()
	for _, f := range all {
		(*f)(news)
	}
}
