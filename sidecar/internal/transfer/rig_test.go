package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/location"
	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/journal/pgstore"
	"github.com/stepkeep/stepkeep/sidecar/internal/engine"
)

func TestMain(m *testing.M) {
	m.Run()
	if admin.conn != nil {
		_ = admin.conn.Close(context.Background())
	}
	pgtest.StopShared()
	if err := goleak.Find(); err != nil {
		panic(err)
	}
}

var (
	quiet = slog.New(slog.DiscardHandler)
	agent = engine.Caller{Actor: "agent"}
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, mentions ...string) {
	t.Helper()
	for _, mention := range mentions {
		if err == nil || !strings.Contains(err.Error(), mention) {
			t.Fatalf("got %v, want an error with %q", err, mention)
		}
	}
}

func newDir(t *testing.T) string { return filepath.Join(t.TempDir(), "data") }
func newURL(t *testing.T) string { return pgtest.Shared(t).NewURL() }

func eachWay(t *testing.T, test func(t *testing.T, newSource, newDestination func(*testing.T) string)) {
	t.Parallel()
	t.Run("to PostgreSQL", func(t *testing.T) { t.Parallel(); test(t, newDir, newURL) })
	t.Run("to Pebble", func(t *testing.T) { t.Parallel(); test(t, newURL, newDir) })
}

// admin is one connection for all the tests, since making one costs more than most of them.
var admin struct {
	sync.Mutex
	conn *pgx.Conn
}

// released waits until PostgreSQL has noticed that every user of a store has gone.
func released(t *testing.T, where string) {
	t.Helper()
	if !location.IsURL(where) {
		return
	}
	_, schema, _ := strings.Cut(where, "schema=")
	admin.Lock()
	defer admin.Unlock()
	if admin.conn == nil {
		var err error
		admin.conn, err = pgx.Connect(t.Context(), "postgres://test@"+pgtest.Shared(t).Addr+"/postgres?sslmode=disable")
		ok(t, err)
	}
	poll.Until(t, "the store's connections have closed", func() bool {
		var users int
		ok(t, admin.conn.QueryRow(t.Context(), "SELECT count(*) FROM pg_stat_activity WHERE application_name = $1", schema).Scan(&users))
		return users == 0
	})
}

// named has a store's connections carry the name of its schema.
func named(where string) string {
	if _, schema, isURL := strings.Cut(where, "schema="); isURL {
		return where + "&application_name=" + schema
	}
	return where
}

// serve opens a store as a sidecar does.
func serve(t *testing.T, where string) (journal.Store, error) {
	released(t, where)
	if location.IsURL(where) {
		return pgstore.Open(t.Context(), named(where), pgstore.Options{Logger: quiet})
	}
	return pebblestore.Open(where, pebblestore.Options{MinFree: 1, Logger: quiet})
}

func withEngine(t *testing.T, where string, f func(*engine.Engine, journal.Store)) {
	t.Helper()
	store, err := serve(t, where)
	ok(t, err)
	defer store.Close()
	e, err := engine.New(t.Context(), engine.Config{Store: store, Logger: quiet})
	ok(t, err)
	defer e.Close(t.Context())
	f(e, store)
}

func upload(t *testing.T, e *engine.Engine, id string, size int) *pb.Value {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.Read(data)
	ref, err := e.WriteBlob(t.Context(), agent, id, false, func() (part []byte, _ error) {
		part, data = data, nil
		if part == nil {
			return nil, io.EOF
		}
		return part, nil
	})
	ok(t, err)
	return &pb.Value{Kind: &pb.Value_Blob{Blob: ref}}
}

// heads are those of a store's logs.
type heads map[string]string

// populate starts some workflows, and returns the heads of all.
func populate(t *testing.T, where string, ids ...string) (all heads) {
	t.Helper()
	withEngine(t, where, func(e *engine.Engine, _ journal.Store) {
		for _, id := range ids {
			_, err := e.StartWorkflow(t.Context(), agent, &pb.StartWorkflowRequest{WorkflowId: id, Name: "order"})
			ok(t, err)
		}
		all = verified(t, e)
	})
	return all
}

func verified(t *testing.T, e *engine.Engine) heads {
	t.Helper()
	all := heads{}
	ok(t, e.Verify(t.Context(), agent, &pb.VerifyRequest{}, func(finding *pb.VerifyResponse) error {
		all[finding.GetWorkflowId()] = string(finding.GetHeadHash()) + finding.GetDamage()
		return nil
	}))
	return all
}

func holds(t *testing.T, where string, want heads) {
	t.Helper()
	if diff := cmp.Diff(want, populate(t, where)); diff != "" {
		t.Fatalf("the heads of %s (-want +got):\n%s", where, diff)
	}
}

func servable(t *testing.T, where string) bool {
	t.Helper()
	store, err := serve(t, where)
	if err == nil {
		ok(t, store.Close())
	} else {
		refused(t, err, "is sealed")
	}
	return err == nil
}

func moveBy(t *testing.T, open opener, from, to string) (Progress, error) {
	released(t, from)
	released(t, to)
	return open.move(t.Context(), from, to, func(Progress) {})
}

// openNamed is openPlace for a test that goes on to use the place.
func openNamed(ctx context.Context, where string, create bool) (place, error) {
	return openPlace(ctx, named(where), create)
}

func tryMove(t *testing.T, from, to string) error {
	_, err := moveBy(t, openNamed, from, to)
	return err
}

var errKilled = errors.New("killed")

// A fate lets a number of changes to places happen. The one after them happens too but
// seems to have failed, and unless the process survives no other happens.
type fate struct {
	changes  int
	survives bool
}

func (f *fate) change(do func() error) error {
	f.changes--
	if f.changes < -1 && !f.survives {
		return errKilled
	} else if err := do(); err != nil || f.changes != -1 {
		return err
	}
	return errKilled
}

func (f *fate) open(ctx context.Context, where string, create bool) (place, error) {
	p, err := openNamed(ctx, where, create)
	return mortal{p, f}, err
}

type mortal struct {
	place
	*fate
}

func (m mortal) Reseal(ctx context.Context, old, seal string) error {
	return m.change(func() error { return m.place.Reseal(ctx, old, seal) })
}

func (m mortal) Erase(ctx context.Context, seal string) error {
	return m.change(func() error { return m.place.Erase(ctx, seal) })
}

func (m mortal) write(f func(journal.Store) error) error {
	return m.change(func() error { return m.place.write(f) })
}

// The changes of a move, in order.
const (
	afterClaim = iota
	afterErase
	afterLeaving
	afterCopy
	afterFilled
	afterMoved
	afterUnseal
)

func killMove(t *testing.T, f fate, from, to string) {
	t.Helper()
	if _, err := moveBy(t, f.open, from, to); !errors.Is(err, errKilled) {
		t.Fatalf("the move was not killed: %v", err)
	}
}
