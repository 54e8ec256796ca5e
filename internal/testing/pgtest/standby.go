package pgtest

import (
	"context"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// Standby gives a server of the test's own a synchronous standby, which is pg_receivewal.
// While the link that it returns is stalled, every commit waits.
func (s *Server) Standby(t testing.TB) *Link {
	t.Helper()
	link := s.Link(t)
	url := link.Through("postgres://test@" + s.Addr + "/?sslmode=disable&application_name=spare")
	cmd, err := s.command("pg_receivewal", "--dbname", url, "--directory", ".", "--synchronous")
	if err != nil {
		t.Fatal(err)
	}
	background(t, cmd)
	s.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = 'spare'", "SELECT pg_reload_conf()")

	// The server takes the setting up in the background, and only a commit that waits shows that it has.
	watcher, writer := s.Connect(t), s.Connect(t)
	link.Set(Stalled)
	committed := make(chan error, 1)
	committed <- nil
	poll.Until(t, "a commit waits for the standby", func() bool {
		if len(committed) > 0 {
			if err := <-committed; err != nil {
				t.Fatal(err)
			}
			go func() {
				_, err := writer.Exec(context.Background(), "SELECT lo_create(0)")
				committed <- err
			}()
		}
		var waits bool
		err := watcher.QueryRow(context.Background(),
			"SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')").Scan(&waits)
		return err == nil && waits
	})
	link.Set(None)
	poll.Until(t, "the standby answers", func() bool { return len(committed) > 0 })
	return link
}
