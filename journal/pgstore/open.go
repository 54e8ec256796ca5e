package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Options adjust a [Store]. The zero value is right for a sidecar.
type Options struct {
	// Logger hears when the database goes out of reach and comes back. The default is slog.Default.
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

// defaultPool is how many connections each of the two pools may have, unless the URL
// has pool_max_conns.
const defaultPool = 8

// session is run on each connection. Every statement here walks a primary key, and
// the planner is kept from choosing otherwise while the tables are still small. A
// frozen process must not hold back vacuuming for long with a snapshot, nor may a
// machine that has vanished keep its locks and connections for the system's two hours.
const session = `SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan;
	SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
	SET enable_memoize = off; SET jit = off; SET max_parallel_workers_per_gather = 0; SET idle_in_transaction_session_timeout = '10min';
	SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4; SET tcp_user_timeout = '30s'`

// session also puts the schema first in the search path, for its functions.
func (s schema) session() string {
	return fmt.Sprintf(`%s; SELECT set_config('search_path', concat_ws(', ', '"%s"', nullif(current_setting('search_path'), '')), false)`, session, s)
}

var schemaName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,62}$`)

// Open connects to the database at url, and creates or migrates the store's schema.
//
// url is a connection string as libpq takes it, with the same environment variables.
// The parameter schema names the schema, which is stepkeep by default.
func Open(ctx context.Context, url string, o Options) (_ *Store, err error) {
	s := &Store{log: cmp.Or(o.Logger, slog.Default()), id: rand.Int64(), exclusive: o.Exclusive}
	if s.config, s.schema, err = parse(url); err != nil {
		return nil, err
	}
	s.reader = reader{newStatements(s.schema), s.queryPool, s.findInBatch}
	s.contact.fake, s.contact.poke, s.contact.stallTime = o.Now, make(chan struct{}, 1), cmp.Or(o.stallTime, beatTimeout)
	s.appends.run, s.appends.fits, s.lookups.run = s.commit, fits, s.lookUp
	s.outgoing.ready = make(chan struct{}, 1)
	s.config.AfterConnect = s.setUp

	conn, err := s.establish(ctx, o.MustExist)
	if err != nil {
		c := s.config.ConnConfig
		if errors.As(err, new(*pgconn.ConnectError)) {
			err = plain(err)
		}
		return nil, fmt.Errorf("cannot use PostgreSQL (host %s, port %d, database %q): %w", c.Host, c.Port, cmp.Or(c.Database, c.User), err)
	}
	life, end := context.WithCancel(context.Background())
	s.end = end
	// Neither connects yet, and the size of each has been checked.
	s.pool, _ = pgxpool.NewWithConfig(life, s.config.Copy())
	s.snapshots, _ = pgxpool.NewWithConfig(life, s.config.Copy())
	s.background.Go(func() { s.keepContact(life, conn) })
	s.life = life
	return s, nil
}

func parse(url string) (*pgxpool.Config, schema, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil { // its text quotes the URL, and cannot hide a password that is not escaped
		return nil, "", fmt.Errorf("the PostgreSQL URL cannot be used: %s", parseFault(err))
	}
	c := config.ConnConfig
	name := cmp.Or(c.RuntimeParams["schema"], "stepkeep")
	if delete(c.RuntimeParams, "schema"); !schemaName.MatchString(name) {
		return nil, "", fmt.Errorf("%q cannot name the schema; use at most 63 lower-case letters, digits and underscores, and no digit first", name)
	}
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "stepkeep")
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, beatTimeout)
	// A standby would show old heads, so of several hosts this picks the primary.
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	if plain, _ := pgconn.ParseConfig(url); plain.RuntimeParams["pool_max_conns"] == "" {
		config.MaxConns = defaultPool
	}
	return config, schema(name), nil
}

var quotedURL = regexp.MustCompile("(?s)^cannot parse `.*`: ")

func parseFault(err error) string {
	fault := quotedURL.ReplaceAllString(err.Error(), "")
	if malformed := regexp.MustCompile(`^failed to parse as`); malformed.MatchString(fault) {
		return "it is malformed; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode the password or put it in $PGPASSWORD"
	}
	return fault
}

// dial puts its error on one line. The driver gives one to each try, and tries a host with TLS and without.
func (s *Store) dial(ctx context.Context) (*pgx.Conn, error) {
	conn, err := pgx.ConnectConfig(ctx, s.config.ConnConfig)
	if err == nil {
		return conn, nil
	} else if who, tries, several := strings.Cut(err.Error(), "\n\t"); several {
		return nil, errors.New(who + " " + strings.Join(slices.Compact(strings.Split(tries, "\n\t")), "; "))
	}
	return nil, err
}

// establish makes the first connection, and checks all that a store relies on.
func (s *Store) establish(ctx context.Context, mustExist bool) (conn *pgx.Conn, err error) {
	if conn, err = s.dial(ctx); err != nil {
		return nil, err
	}
	var fsync bool
	var version int
	err = conn.QueryRow(ctx, "SELECT current_setting('fsync')::boolean, current_setting('server_version_num')::integer").Scan(&fsync, &version)
	if err == nil && version < 14_00_00 {
		err = errors.New("it is older than version 14")
	}
	if err == nil {
		_, err = conn.Exec(ctx, s.schema.session())
	}
	if err == nil && mustExist {
		err = s.schema.exists(ctx, conn)
	}
	if err == nil {
		s.format, err = s.schema.migrate(ctx, conn, migrations)
	}
	if err == nil {
		err = s.admit(ctx, conn, true)
	}
	if err == nil {
		err = s.beat(ctx, conn)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	if !fsync { // some hosted services turn it off, and sync elsewhere
		s.log.Warn("PostgreSQL has fsync off, so a loss of power can lose steps that were acknowledged")
	}
	return conn, nil
}

// connect makes a connection outside the pools.
func (s *Store) connect(ctx context.Context, first bool) (*pgx.Conn, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return nil, err
	}
	if _, err = conn.Exec(ctx, s.schema.session()); err == nil {
		err = s.admit(ctx, conn, first)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

func (s *Store) setUp(ctx context.Context, conn *pgx.Conn) error {
	if _, err := conn.Exec(ctx, s.schema.session()); err != nil {
		return err
	}
	return s.admit(ctx, conn, false)
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // it is closed either way
	<-conn.PgConn().CleanupDone()
}
