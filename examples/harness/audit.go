package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

// audit passes only if the tests are the original ones, and go test reports that each
// of the claimed ones passed. An error means that it could not look.
//
// It is no sandbox: the model's code runs with your rights, and could forge a report.
func audit(ctx context.Context, m module, claimed []string) (client.Finding, error) {
	files, err := m.read()
	if err != nil {
		return client.Finding{}, err
	}
	if name := tampered(files); name != "" {
		return client.Finding{Reason: name + " is not as it was given: leave the tests alone"}, nil
	}

	cmd := exec.CommandContext(ctx, "go", "test", "-json", "-count=1", "-vet=off", "-timeout=1m", "-run=^("+strings.Join(claimed, "|")+")$")
	cmd.Dir, cmd.Env = string(m), append(os.Environ(), "GOFLAGS=-mod=readonly", "GOWORK=off", "GOPROXY=off")
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 5*time.Second
	report, err := cmd.Output()
	exit, failed := errors.AsType[*exec.ExitError](err)
	if ctx.Err() != nil || err != nil && (!failed || !exit.Exited()) {
		return client.Finding{}, cmp.Or(ctx.Err(), err)
	}
	passed, output := parseReport(report)
	if failed {
		return client.Finding{Reason: "go test failed: " + strings.TrimSpace(output+string(exit.Stderr))}, nil
	}
	// Status 0 is not enough: code can exit before any test has run.
	for _, test := range claimed {
		if !slices.Contains(passed, test) {
			return client.Finding{Reason: "go test did not run " + test}, nil
		}
	}
	return client.Finding{Passed: true, Evidence: map[string]string{"tests": strings.Join(passed, " ")}}, nil
}

// tampered names a file that decides what go test checks, and is changed, gone or new.
func tampered(files map[string]string) string {
	names := slices.Concat(slices.Sorted(maps.Keys(given)), slices.Sorted(maps.Keys(files)))
	for _, name := range names {
		if (name == "go.mod" || strings.HasSuffix(name, "_test.go")) && files[name] != given[name] {
			return name
		}
	}
	return ""
}

// parseReport returns the tests that passed, and what the tests and the compiler said.
func parseReport(report []byte) (passed []string, output string) {
	for line := range bytes.Lines(report) {
		var event struct{ Action, Test, Output string }
		switch err := json.Unmarshal(line, &event); {
		case err != nil:
			output += string(line)
		case event.Action == "pass" && event.Test != "":
			passed = append(passed, event.Test)
		case !slices.ContainsFunc([]string{"=== ", "--- ", "FAIL", "exit status"},
			func(frame string) bool { return strings.HasPrefix(event.Output, frame) }):
			output += event.Output
		}
	}
	return passed, output
}
