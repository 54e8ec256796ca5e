package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stepkeep/stepkeep/client"
)

// A latch is an environment whose restore lasts until a file exists.
type latch string

func (latch) Snapshot(context.Context) ([]byte, error) { return nil, nil }

func (l latch) Restore(context.Context, []byte) error {
	fmt.Fprintln(os.Stderr, "at the latch")
	_, err := os.ReadFile(string(l))
	return err
}

// spoil overwrites every file of a directory, and adds one.
func spoil(dir string) error {
	paths, err := filepath.Glob(dir + "/*")
	for _, path := range append(paths, dir+"/added") {
		if err == nil {
			err = os.WriteFile(path, []byte("spoiled"), 0o600)
		}
	}
	return err
}

// regretfulAgent spoils a directory and rewinds. Given a third argument, it also asks
// for a step before it has reached its checkpoint.
var regretfulAgent = defineAgent("regretful", func(ctx context.Context, args []string) (any, error) {
	var eager errgroup.Group
	if len(args) > 2 {
		eager.Go(func() error {
			_, err := client.Run(client.Scope(ctx, "eager"), "act", act)
			return err
		})
	}
	mark, err := client.Checkpoint(ctx, "clean", nil, client.Workspace(args[0]), client.Include("latch", latch(args[1])))
	if err != nil {
		return nil, err
	} else if len(mark.Notes) > 0 {
		return mark.Notes, eager.Wait()
	}
	if err := client.Do(ctx, "spoil", func(context.Context) error { return spoil(args[0]) }); err != nil {
		return nil, err
	}
	fmt.Fprintln(os.Stderr, "spoiled")
	return nil, client.Rewind(ctx, mark.ID(), "spoiled them")
})

func TestRestoreThatIsKilledIsFinishedBeforeAnyStep(t *testing.T) {
	w := newWorld(t)
	dir, pipe, files := t.TempDir(), filepath.Join(t.TempDir(), "latch"), map[string]string{}
	for i := range 200 {
		files[fmt.Sprintf("%03d", i)] = fmt.Sprint("file ", i)
	}
	writeFiles(t, dir, files)
	check(t, syscall.Mkfifo(pipe, 0o600))

	// The kill nearly always lands among the files. The latch keeps it within the restore.
	first := w.start(regretfulAgent, dir, pipe)
	first.says("spoiled")
	first.await("a restored file", func() bool {
		content, _ := os.ReadFile(dir + "/000") // it may be between two renames
		return string(content) == files["000"]
	})
	first.kill()
	t.Logf("the kill left %d files spoiled", strings.Count(fmt.Sprint(readFiles(t, dir)), "spoiled"))
	w.sidecar.kill()
	w.sidecar.serve()

	second := w.start(regretfulAgent, dir, pipe, "eager")
	second.says("at the latch")
	wantEqual(t, "the directory", readFiles(t, dir), files)
	wantText(t, w.sidecar.stepkeep("status", workflowID), "restore")
	wantEqual(t, "steps during the restore", w.destination.all(), nil)
	check(t, os.WriteFile(pipe, nil, 0o600))
	wantEqual(t, "the notes", second.exits(0), `["spoiled them"]`)
	wantEqual(t, "attempts after the restore", w.destination.attempts("eager/act"), []int{1})
}

// carelessAgent spoils a directory, has an effect and fails, until it has a note.
var carelessAgent = defineAgent("careless", func(ctx context.Context, args []string) (any, error) {
	mark, err := client.Checkpoint(ctx, "clean", nil, client.Workspace(args[0]))
	if err != nil {
		return nil, err
	}
	if _, err := client.Run(ctx, "email", act, client.AtMostOnce(), client.Input("ann")); err != nil || len(mark.Notes) > 0 {
		return mark.Notes, err
	}
	if err := client.Do(ctx, "spoil", func(context.Context) error { return spoil(args[0]) }); err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%q is spoiled", args[0])
})

func TestOperatorRewindsRestoresAndUndoes(t *testing.T) {
	w := newWorld(t)
	s, dir, clean := w.sidecar, t.TempDir(), map[string]string{"report.txt": "clean"}
	writeFiles(t, dir, clean)
	w.start(carelessAgent, dir).fails(1, "is spoiled")
	writeFiles(t, dir, map[string]string{"mine/notes.txt": "a person wrote this"})
	spoiled, events := readFiles(t, dir), len(s.history())

	wantText(t, s.stepkeep("rewind", workflowID, "clean", "--dry-run", "--keep", "email"), "spoil", "email", "report.txt", "added",
		"mine/notes.txt")
	s.cli("rewind", workflowID, "clean", "--restore").fails(1, `"email"`, "keep")
	wantEqual(t, "the directory after a dry run and a refusal", readFiles(t, dir), spoiled)
	wantEqual(t, "events after them", len(s.history()), events)

	s.stepkeep("rewind", workflowID, "clean", "--restore", "--keep", "email", "--note", "leave the report")
	wantEqual(t, "the directory after the restore", readFiles(t, dir), clean)
	s.stepkeep("workspace", "undo", workflowID)
	wantEqual(t, "the directory after the undo", readFiles(t, dir), spoiled)

	wantEqual(t, "the notes", w.start(carelessAgent, dir).exits(0), `["leave the report"]`)
	wantEqual(t, "the directory after the next run", readFiles(t, dir), spoiled)
	wantEqual(t, "attempts of the kept effect", w.destination.attempts("email"), []int{1})
}

func TestScriptGoesOnFromItsLastSaveAfterTheSidecarIsKilled(t *testing.T) {
	t.Parallel()
	const script = `
		set -euo pipefail
		for ((page = $1; page <= $2; page++)); do
			printf '{"page": %d, "id": 9007199254740993}' "$page" > state.json
			stepkeep checkpoint save job --state state.json --step "extract-$page" > /dev/null
			echo "$page"
		done`
	s := startSidecar(t)
	run := func(script string, args ...string) *process {
		cmd := command(append(s.env(), shellPath(t)), "bash", append([]string{"-c", script, "script"}, args...)...)
		cmd.Dir = t.TempDir()
		return start(t, cmd)
	}
	const load = `stepkeep checkpoint load job --json | jq -r '.number, .last_completed_step'; stepkeep checkpoint load job`
	state := func(page int) string {
		return fmt.Sprintf("%d\nextract-%[1]d\n"+`{"page": %[1]d, "id": 9007199254740993}`, page)
	}

	saving := run(script, "1", "100000")
	saving.says("3\n")
	s.kill()
	acknowledged := len(strings.Fields(saving.exits(1)))
	s.serve()

	// A save that was under way may be on disk too.
	last := acknowledged
	if got := run(load).exits(0); got == state(last+1) {
		last++
	} else {
		wantEqual(t, "the state after the kill", got, state(last))
	}
	run(script, fmt.Sprint(last+1), fmt.Sprint(last+2)).exits(0)
	wantEqual(t, "the state at the end", run(load).exits(0), state(last+2))
}
