package sidecar_test

import (
	"flag"
	"log"
	"net/url"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/journal"
	"github.com/stepkeep/stepkeep/journal/pebblestore"
	"github.com/stepkeep/stepkeep/journal/pgstore"
)

// storeVariable names the one back end to test: pebble or postgres. Without it the
// tests run twice, once on each.
const storeVariable = "STEPKEEP_TEST_STORE"

func onPostgres() bool { return os.Getenv(storeVariable) == "postgres" }

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the parallel tests mostly wait; the command line still wins
	goleak.VerifyTestMain(onEachStore{m})
}

type onEachStore struct{ *testing.M }

func (m onEachStore) Run() int {
	defer pgtest.StopShared()
	stores := []string{"pebble", "postgres"}
	switch only := os.Getenv(storeVariable); only {
	case "":
	case "pebble", "postgres":
		stores = []string{only}
	default:
		log.Printf("%s is %q; want pebble or postgres", storeVariable, only)
		return 2
	}
	for _, store := range stores {
		_ = os.Setenv(storeVariable, store) // the name is valid
		if code := m.M.Run(); code != 0 {
			return code
		}
	}
	return 0
}

// The only reasons for a test not to run on PostgreSQL too.
const (
	fillsTheDisk       = "PostgreSQL does not tell how much space is left, so there is no floor to reach"
	crashesAtEachWrite = "it crashes at each write to Pebble's files, where PostgreSQL has one transaction"
	readsTheFiles      = "it measures or damages Pebble's files"
)

func onlyOnPebble(t *testing.T, why string) {
	if onPostgres() {
		t.Skip("only on Pebble: " + why)
	}
}

var sharedIsTuned sync.Once

// postgres returns the server that the tests share.
func postgres(t *testing.T) *pgtest.Server {
	server := pgtest.Shared(t)
	sharedIsTuned.Do(func() { tune(t, server) })
	return server
}

// tune spares a server the disk, which it needs only to outlive its machine. One that
// stalls for seconds on a busy disk would count as an outage.
func tune(t *testing.T, server *pgtest.Server) {
	conn := server.Connect(t)
	for _, statement := range []string{"ALTER SYSTEM SET fsync = off", "ALTER SYSTEM SET autovacuum = off", "SELECT pg_reload_conf()"} {
		if _, err := conn.Exec(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
}

const dataDir = "/data"

func (r *rig) openStore() (journal.Store, error) {
	var now func() time.Time
	if r.clock != nil {
		now = func() time.Time { return epoch.Add(time.Duration(r.clock.Load())) }
	}
	if r.disk == nil {
		return pgstore.Open(r.ctx, r.url, pgstore.Options{Logger: quiet, Now: now})
	}
	return pebblestore.Open(dataDir, pebblestore.Options{FS: r.disk, Logger: quiet, Fatal: func(err error) { panic(err) }, Now: now})
}

// cutPower keeps from the next start whatever the sidecar has not synced by now.
func (r *rig) cutPower() {
	if r.disk == nil {
		r.store.dead.Store(true)
	} else {
		r.disk = r.disk.AfterPowerLoss()
	}
}

// table returns the full name of one of the store's tables in PostgreSQL.
func (r *rig) table(name string) string {
	u, err := url.Parse(r.url)
	r.ok(err)
	return u.Query().Get("schema") + "." + name
}

// holdSyncs keeps every commit of an event from ending until release is called.
// held returns once one is waiting.
func (r *rig) holdSyncs() (held, release func()) {
	if r.disk != nil {
		waiting, release := r.disk.HoldSyncs(r.T)
		return func() { <-waiting }, release
	}
	conn, records := postgres(r.T).Connect(r.T), r.table("records")
	_, err := conn.Exec(r.ctx, "BEGIN; LOCK "+records+" IN EXCLUSIVE MODE") // reads go on
	r.ok(err)
	held = func() {
		poll.Until(r, "a commit waits", func() (waits bool) {
			r.ok(conn.QueryRow(r.ctx, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = $1::regclass AND NOT granted)",
				records).Scan(&waits))
			return waits
		})
	}
	return held, sync.OnceFunc(func() { r.ok(conn.Close(r.ctx)) })
}
