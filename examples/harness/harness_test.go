package main

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/stepkeep/stepkeep/client"
	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAuditIsNotFooled(t *testing.T) {
	for name, c := range map[string]struct{ file, content, reason string }{
		"by deleted tests":     {"stats_test.go", "", "stats_test.go is not as it was given"},
		"by an edited test":    {"stats_test.go", strings.ReplaceAll(given["stats_test.go"], "got != 3", "got != 0"), "stats_test.go is not as it was given"},
		"by an added TestMain": {"main_test.go", "package stats\nimport \"testing\"\nfunc TestMain(*testing.M) {}", "main_test.go is not as it was given"},
		"by an early exit":     {"exit.go", "package stats\nimport \"os\"\nfunc init() { os.Exit(0) }", "did not run TestMean"},
		"by a failed build":    {"mean.go", "package stats", "undefined: Mean"},
	} {
		t.Run(name, func(t *testing.T) {
			m := module(t.TempDir())
			if err := errors.Join(m.create(), m.apply(Edit{Files: map[string]string{c.file: c.content}}, func(string) {})); err != nil {
				t.Fatal(err)
			}
			found, err := audit(t.Context(), m, []string{"TestMean"})
			if err != nil || found.Passed || !strings.Contains(found.Reason, c.reason) {
				t.Errorf("got %+v, %v; want a rejection with %q", found, err, c.reason)
			}
		})
	}
}

// A stubborn model makes the same edit whatever it is told.
type stubborn struct {
	standIn
	edit   Edit
	briefs []Brief
}

func (s *stubborn) Execute(_ context.Context, b Brief, _ string) (Edit, error) {
	s.briefs = append(s.briefs, b)
	return s.edit, nil
}

func TestModelThatNeverLearnsGetsCleanFilesAndEveryNoteUntilTheBound(t *testing.T) {
	for name, c := range map[string]struct{ file, note string }{
		"rejected in its first round": {"stats_test.go", "leave the tests alone"},
		"writing outside the module":  {"b/../../outside.go", "is not a name"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			model := &stubborn{edit: Edit{Files: map[string]string{"a.go": mean, c.file: mean}}}
			h := harness{model, module(filepath.Join(dir, "stats")), func(_, _ string) {}}
			if _, err := h.run(t.Context(), sidecartest.Start(t).Client()); !errors.Is(err, client.ErrRewindLimit) || len(model.briefs) != 4 {
				t.Fatalf("got %v after %d tries, want ErrRewindLimit after 4", err, len(model.briefs))
			}
			for try, b := range model.briefs {
				if strings.Count(strings.Join(b.Notes, "\n"), c.note) != try || len(b.Log) > 0 || !maps.Equal(b.Files, given) {
					t.Errorf("try %d was given %+v", try+1, b)
				}
			}
			if entries, err := os.ReadDir(dir); len(entries) != 1 {
				t.Errorf("the module's parent has %v (%v)", entries, err)
			}
		})
	}
}
