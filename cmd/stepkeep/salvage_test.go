package main

import (
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/pgtest"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/sidecar"
)

func TestADatabaseThatGoesBackRepeatsNoGuardedEffect(t *testing.T) {
	t.Parallel()
	database := pgtest.Start(t)
	dir := t.TempDir()
	config := sidecar.Config{StoreURL: database.NewURL(), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}
	var serving *sidecar.Sidecar
	serve := func() {
		t.Helper()
		var err error
		serving, err = sidecar.Start(config)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = serving.Close() })
	}
	run := func(args ...string) string {
		cmd := exec.Command("stepkeep", args...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "STEPKEEP_ADDR="+serving.Addr())
		output, _ := cmd.CombinedOutput() // The output says what went wrong.
		return string(output)
	}
	want := func(output, words string) {
		t.Helper()
		if !strings.Contains(output, words) {
			t.Fatalf("got %q, want %q", output, words)
		}
	}
	charge := func(id string) string {
		return run("step", id, "charge", "--at-most-once", "--", "sh", "-c", "echo "+id+" | tee -a bank.log")
	}

	serve()
	want(run("step", "partial", "quote", "--", "echo", "40"), "40")
	promote := database.LaggingStandby(t)
	want(charge("partial"), "partial")
	want(charge("forgotten"), "forgotten")
	promote()
	advisesSalvage := func() bool { return strings.Contains(run("health"), "stepkeep salvage --store") }
	if !poll.Holds(advisesSalvage) {
		t.Fatalf("health says %q", run("health"))
	}
	if err := serving.Close(); err != nil {
		t.Fatal(err)
	}
	want(run("serve", "--store", config.StoreURL, "--listen", "127.0.0.1:0"), "gone back in time")

	want(run("salvage", "--store", config.StoreURL), "salvaged postgres://")
	serve()
	want(charge("partial"), "stepkeep resume partial")
	want(charge("forgotten"), "stepkeep resume forgotten")
	run("resume", "partial")
	want(charge("partial"), "may or may not have had its effect")
	if charges, _ := os.ReadFile(filepath.Join(dir, "bank.log")); string(charges) != "partial\nforgotten\n" {
		t.Errorf("the bank has %q", charges)
	}
}
