package e2e

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
)

func TestAnAgentWaitsThroughAMoveThatIsKilledAndAMoveBack(t *testing.T) {
	w := newWorld(t)
	s, database := w.sidecar, pgtest.Start(t)
	url := strings.Replace(database.NewURL(), "test@", "test:hunter2@", 1)
	_, schema, _ := strings.Cut(url, "schema=")
	admin := database.Connect(t)
	sql := func(statement string) {
		t.Helper()
		_, err := admin.Exec(t.Context(), statement)
		check(t, err)
	}
	var printed []*process
	stop := func() {
		t.Helper()
		s.signal(syscall.SIGTERM)
		s.exits(0)
		printed = append(printed, s.process)
	}
	awaitAlone := func() { // PostgreSQL takes a moment to notice that a process has gone
		t.Helper()
		for users := 1; users > 0; {
			check(t, admin.QueryRow(t.Context(),
				"SELECT count(*) FROM pg_stat_activity, pg_sleep(0.002) WHERE application_name = 'stepkeep'").Scan(&users))
		}
	}
	migrate := func(from, to string) *process {
		t.Helper()
		awaitAlone()
		printed = append(printed, s.cli("migrate", "--from", from, "--to", to))
		return printed[len(printed)-1]
	}

	w.destination.holdFirstAttempts()
	agent := w.startUntil("charge", 1, chargingAgent, "guarded")
	migrate(s.data, url).fails(1, "is in use")
	stop()
	close(w.destination.release)
	agent.says("waiting for the Stepkeep sidecar")

	// A trigger holds the copy up, so that the kill comes in the middle of it.
	empty := &sidecar{process: s.process, store: url, addr: "127.0.0.1:0"}
	empty.serve()
	empty.kill()
	sql(`SELECT pg_advisory_lock(1);
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE TRIGGER hold AFTER UPDATE ON ` + schema + `.logs EXECUTE FUNCTION hold()`)
	killed := migrate(s.data, url)
	killed.await("the copy", func() (waits bool) {
		check(t, admin.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM pg_locks WHERE objid = 1 AND NOT granted)").Scan(&waits))
		return waits
	})
	killed.kill()
	sql("SELECT pg_advisory_unlock(1); DROP FUNCTION hold CASCADE")
	s.cli("serve", "--data", s.data, "--listen", s.addr).fails(1, "run the same stepkeep migrate again")

	wantText(t, migrate(s.data, url).exits(0), "moved and verified the journal (workflows and namespaces: 1)")
	wantText(t, migrate(s.data, url).exits(0), "had already moved")
	refusal := s.cli("serve", "--data", s.data, "--listen", s.addr)
	refusal.fails(1, "has moved to", database.Addr)
	back := filepath.Join(t.TempDir(), "back")
	migrate(url, back).exits(0)
	s.store = strings.Replace(url, schema, schema+"_again", 1)
	migrate(back, s.store).exits(0)
	awaitAlone()
	s.serve()

	wantEqual(t, "the result", agent.exits(0), `"charge attempt 1"`)
	wantEqual(t, "attempts", w.destination.attempts("charge"), []int{1})
	wantEqual(t, "executions", s.workflow().GetExecutions(), 1)
	wantText(t, s.stepkeep("verify"), "no damage")
	stop()
	for _, p := range append(printed, refusal) {
		if strings.Contains(p.output(), "hunter2") {
			t.Errorf("the password is in:\n%s", p.output())
		}
	}
}
