package pgtest

import (
	"bytes"
	"net/url"
	"os"
	"path/filepath"
	"testing"
)

// LaggingStandby gives a server of the test's own a standby that has all its commits so far,
// and receives no more. The function that it returns crashes the server and promotes the
// standby at the same address.
func (s *Server) LaggingStandby(t testing.TB) (promote func()) {
	t.Helper()
	s.run(t, nil, "pg_basebackup", "--dbname", s.adminURL(), "--pgdata", "standby", "--checkpoint", "fast", "--no-sync")
	return func() {
		t.Helper()
		s.Crash()
		data := filepath.Join(s.dir, "data")
		if err := os.RemoveAll(data); err != nil {
			t.Fatal(err)
		}
		if err := os.Rename(filepath.Join(s.dir, "standby"), data); err != nil {
			t.Fatal(err)
		}
		// With these, the server replays what it has and then takes writes on a new timeline.
		if err := os.WriteFile(filepath.Join(data, "recovery.signal"), nil, 0o644); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(data, "postgresql.auto.conf"), []byte(
			"restore_command = 'false'\nhot_standby = off\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		s.Restart(t)
	}
}

// Dump takes a dump of the store at one of the server's URLs. The function that it returns
// loads the dump in the store's place, in one transaction, and breaks no connection.
func (s *Server) Dump(t testing.TB, storeURL string) (load func()) {
	t.Helper()
	parsed, err := url.Parse(storeURL)
	if err != nil {
		t.Fatal(err)
	}
	schema := parsed.Query().Get("schema")
	dump := s.run(t, nil, "pg_dump", "--dbname", s.adminURL(), "--schema", schema)
	return func() {
		t.Helper()
		// This is the order in which a sidecar's statements lock the tables, so none can deadlock with the load.
		drop := "SET search_path = " + schema + "; LOCK logs, records, listings, store, receipts; DROP SCHEMA " + schema + " CASCADE"
		s.run(t, dump, "psql", "--dbname", s.adminURL(), "--no-psqlrc", "--single-transaction", "--set", "ON_ERROR_STOP=1", "--command",
			drop, "--file", "-")
	}
}

func (s *Server) adminURL() string { return "postgres://test@" + s.Addr + "/postgres?sslmode=disable" }

// run runs one of the server's programs, and returns its output.
func (s *Server) run(t testing.TB, input []byte, program string, args ...string) []byte {
	t.Helper()
	cmd, err := s.command(program, args...)
	if err != nil {
		t.Fatal(err)
	}
	var complaints bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaints
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, &complaints)
	}
	return output
}
