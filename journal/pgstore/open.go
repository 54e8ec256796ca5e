package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stepkeep/stepkeep/internal/location"
)

// Options adjust a [Store]. The zero value is right for a sidecar.
type Options struct {
	// Logger is told when the database goes out of reach and comes back. The default is slog.Default.
	Logger *slog.Logger
	// Exclusive keeps every other process out, and fails if one has the store open.
	// It opens a sealed store too.
	Exclusive bool
	// MustExist fails with [ErrNoStore] where a store would be created.
	MustExist bool
	// Now replaces the database's clock, for tests.
	Now func() time.Time

	stallTime time.Duration
}

// Open connects to the database at url, and creates or migrates the store's schema.
//
// url is a URL as libpq takes it, with the same environment variables.
// The parameter schema names the schema, which is stepkeep by default.
func Open(ctx context.Context, url string, o Options) (_ *Store, err error) {
	s := &Store{log: cmp.Or(o.Logger, slog.Default()), id: rand.Int64(), exclusive: o.Exclusive}
	s.target, err = parse(url)
	if err != nil {
		return nil, err
	}
	s.lostSeal = location.LostSeal(url)
	s.reader = reader{sql: newStatements(s.schema), query: s.queryPool, find: s.findInBatch}
	s.contact.fake = o.Now
	s.contact.poke = make(chan struct{}, 1)
	s.contact.stallTime = cmp.Or(o.stallTime, heartbeatTimeout)
	s.appends.run = s.commit
	s.appends.fits = fits
	s.lookups.run = s.lookUp
	s.outgoing.ready = make(chan struct{}, 1)
	s.config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error { return s.setUp(ctx, conn, false) }
	s.config.ConnConfig.OnNotice = noteCanceledWait

	conn, err := s.establish(ctx, o.MustExist)
	if err != nil {
		c := s.config.ConnConfig
		if errors.As(err, new(*pgconn.ConnectError)) {
			err = flatten(err)
		}
		return nil, fmt.Errorf("cannot use PostgreSQL (host %s, port %d, database %q): %w", c.Host, c.Port, cmp.Or(c.Database, c.User), err)
	}
	lifetime, end := context.WithCancel(context.Background())
	s.end = end
	// Neither call can fail: a new pool does not connect yet, and its size has been checked.
	s.pool, _ = pgxpool.NewWithConfig(lifetime, s.config.Copy())
	s.snapshots, _ = pgxpool.NewWithConfig(lifetime, s.config.Copy())
	s.background.Go(func() { s.keepContact(lifetime, conn) })
	s.lifetime = lifetime
	return s, nil
}

// dial connects, and puts any error on one line. The driver tries a host with TLS and without, and gives each try a line.
func (s *Store) dial(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, s.config.ConnConfig)
	if err == nil {
		return conn, nil
	}
	heading, lines, several := strings.Cut(err.Error(), "\n\t")
	if !several {
		return nil, err
	}
	tries := slices.Compact(strings.Split(lines, "\n\t"))
	return nil, errors.New(heading + " " + strings.Join(tries, "; "))
}

// establish makes the first connection, and checks all that a store relies on.
func (s *Store) establish(ctx context.Context, mustExist bool) (conn *pgx.Conn, err error) {
	conn, err = s.dial(ctx)
	if err != nil {
		return nil, err
	}
	var fsync bool
	err = checkVersion(ctx, conn)
	if err == nil {
		err = s.claimSession(ctx, conn)
	}
	if err == nil {
		err = s.configure(ctx, conn)
	}
	if err == nil {
		err = conn.QueryRow(ctx, "SELECT current_setting('fsync')::boolean").Scan(&fsync)
	}
	if err == nil {
		err = s.schema.exists(ctx, conn)
	}
	creates := errors.Is(err, ErrNoStore) && !mustExist
	if creates {
		err = nil
	}
	if err == nil {
		s.format, err = s.schema.migrate(ctx, conn, migrations)
	}
	if err == nil {
		err = s.admit(ctx, conn, true)
	}
	if err == nil {
		err = s.beginWitness(ctx, conn)
	}
	if err == nil {
		err = s.heartbeat(ctx, conn)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	if creates { // This line is how an operator notices a mistyped schema or database.
		s.log.Info("created a new, empty store", "database", cmp.Or(conn.Config().Database, conn.Config().User), "schema", string(s.schema))
	}
	if !fsync { // This is no error, since some hosted services turn fsync off and sync elsewhere.
		s.log.Warn("PostgreSQL has fsync off, so a loss of power can lose steps that were acknowledged")
	}
	return conn, nil
}

func checkVersion(ctx context.Context, conn *pgx.Conn) error {
	recent, err := askText(ctx, conn, "SELECT current_setting('server_version_num')::integer >= 140000")
	if err == nil && recent != "t" {
		return errors.New("it is older than version 14")
	}
	return err
}

// connect makes a connection outside the pools.
func (s *Store) connect(ctx context.Context, first bool) (*pgx.Conn, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.setUp(ctx, conn, first); err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// setUp prepares a new connection. first says that it is the one that sends heartbeats.
func (s *Store) setUp(ctx context.Context, conn *pgx.Conn, first bool) error {
	if first {
		if err := s.claimSession(ctx, conn); err != nil {
			return err
		}
	}
	if err := s.configure(ctx, conn); err != nil {
		return err
	}
	if err := s.admit(ctx, conn, first); err != nil {
		return err
	}
	if s.exclusive {
		return nil
	}
	return s.checkReceipts(ctx, conn)
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // The connection is closed either way.
	<-conn.PgConn().CleanupDone()
}
