package main

import (
	"log/slog"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestHealthSaysWhyWhileTheStoreIsOutOfReach(t *testing.T) {
	t.Parallel()
	database := pgtest.Start(t)
	link := database.Link(t)
	s, err := sidecar.Start(sidecar.Config{StoreURL: link.Through(database.NewURL()), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	awaitHealth := func(status int, words string) {
		t.Helper()
		for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
			cmd := exec.Command("stepkeep", "health", "--addr", s.Addr())
			output, err := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() == status && strings.Contains(string(output), words) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("got %v and %q, want status %d and %q", err, output, status, words)
			}
		}
	}
	link.Set(pgtest.Cut)
	awaitHealth(1, "is not serving: the sidecar cannot use its store")
	link.Set(pgtest.None)
	awaitHealth(0, "is serving")
}
