package main

import (
	"log/slog"
	"os/exec"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestHealthSaysWhyWhileTheStoreIsOutOfReach(t *testing.T) {
	t.Parallel()
	database := pgtest.Start(t)
	link := database.Link(t)
	s, err := sidecar.Start(sidecar.Config{
		StoreURL: link.Through(database.NewURL()),
		Listen:   "127.0.0.1:0",
		Logger:   slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	awaitHealth := func(status int, words string) {
		t.Helper()
		var output []byte
		var err error
		held := poll.Holds(func() bool {
			cmd := exec.Command("stepkeep", "health", "--addr", s.Addr())
			output, err = cmd.CombinedOutput()
			return cmd.ProcessState.ExitCode() == status && strings.Contains(string(output), words)
		})
		if !held {
			t.Fatalf("got %v and %q, want status %d and %q", err, output, status, words)
		}
	}
	link.Set(pgtest.Cut)
	awaitHealth(1, "is not serving: the sidecar cannot use its store")
	link.Set(pgtest.None)
	awaitHealth(0, "is serving")
}
