package sidecartest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestCheckCrashesTriesEachCheckpointAndEachSideOfARewind(t *testing.T) {
	report, runs := check(t, func(ctx context.Context, b *bank) (string, error) {
		mark, err := client.Checkpoint(ctx, "start", nil)
		if err != nil {
			return "", err
		}
		receipt, err := client.Run(ctx, "pay", b.pay("ann"), client.AtMostOnce())
		if err == nil && mark.Notes == nil {
			err = client.Rewind(ctx, mark.ID(), "once more", client.RedoEffects())
		}
		return receipt, err
	})
	const before, after = 1 + 3 + 3 + 1, 1 + 3 + 1 // checkpoint, pay, the step "rewind", the rewind; checkpoint, pay, close
	if want := 2 + before + after; report != "" || runs != want {
		t.Errorf("%d runs, want %d; report: %s", runs, want, report)
	}
}

func TestCheckCrashesPassesAnAuditedLoopThatRewindsItsFiles(t *testing.T) {
	sidecartest.CheckCrashes(t, func() (func(context.Context) (string, error), func() any) {
		dir := t.TempDir()
		audit := client.Audit(func(context.Context, string) (client.Finding, error) {
			_, err := os.Stat(filepath.Join(dir, "bad"))
			return client.Finding{Passed: err != nil}, nil
		})
		turn := func(ctx context.Context, _ string) (string, bool, error) {
			id, err := client.NewID(ctx)
			return id, true, errors.Join(err, client.Do(ctx, "edit", func(context.Context) error {
				return os.WriteFile(filepath.Join(dir, []string{"bad", "good"}[len(client.Notes(ctx))]), nil, 0o600)
			}))
		}
		workflow := func(ctx context.Context) (string, error) {
			id, err := client.Loop(ctx, "work", "", turn, client.Workspace(dir), audit)
			if errors.Is(err, client.ErrRejected) {
				err = client.Rewind(ctx, client.Trusted, "try the other file")
			}
			return id, err
		}
		return workflow, func() any {
			entries, err := os.ReadDir(dir)
			if err != nil || len(entries) != 1 || entries[0].Name() != "good" {
				t.Errorf("the directory holds %v: %v", entries, err)
			}
			return nil
		}
	})
}

func TestCheckCrashesGivesEachRunItsOwnMemory(t *testing.T) {
	memory := sidecartest.Start(t).Client().Memory("agent")
	report, _ := check(t, func(ctx context.Context, _ *bank) (string, error) {
		var visits int
		version, err := memory.Get(ctx, "visits", &visits)
		if !errors.Is(err, client.ErrNotFound) {
			return "it is remembered", err
		}
		version, err = memory.Put(ctx, "visits", visits+1, client.IfVersion(version))
		return fmt.Sprint(version), err
	})
	if report != "" {
		t.Error(report)
	}
}

// A tally is an Environment whose Restore cannot be repeated.
type tally struct{ *bank }

func (tally) Snapshot(context.Context) ([]byte, error) { return nil, nil }

func (e tally) Restore(context.Context, []byte) error {
	e.paid["refunds"]++
	return nil
}

func TestCheckCrashesFindsMistakesWithLoopsRewindsAndMemory(t *testing.T) {
	memory := sidecartest.Start(t).Client().Memory("agent")
	rewinding := func(ctx context.Context, opts ...client.CheckpointOption) error {
		mark, err := client.Checkpoint(ctx, "start", nil, opts...)
		if err == nil && mark.Notes == nil {
			err = client.Rewind(ctx, mark.ID(), "again")
		}
		return err
	}
	for want, w := range map[string]workflow{
		`before checkpoint "count/2"`: func(ctx context.Context, _ *bank) (string, error) {
			seen := "" // it is not in the state
			_, err := client.Loop(ctx, "count", 0, func(_ context.Context, n int) (int, bool, error) {
				seen += fmt.Sprint(n)
				return n + 1, n == 1, nil
			})
			return seen, err
		},
		`the body of step "pay" and the record of its outcome, following rewind 1`: func(ctx context.Context, b *bank) (string, error) {
			if err := rewinding(ctx); err != nil {
				return "", err
			}
			return client.Run(ctx, "pay", b.pay("ann"))
		},
		`the restore of "db"`: func(ctx context.Context, b *bank) (string, error) {
			return "", rewinding(ctx, client.Include("db", tally{b}))
		},
		"Memory:": func(ctx context.Context, b *bank) (string, error) {
			b.lookups++
			_, err := memory.Put(ctx, "executions", b.lookups)
			return "", err
		},
	} {
		if report, _ := check(t, w); !strings.Contains(report, want) {
			t.Errorf("the report does not say %s:\n%s", want, report)
		}
	}
}
