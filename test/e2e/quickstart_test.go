package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// variable matches the parts of the output that depend on the Go installation.
var variable = regexp.MustCompile(`"/[^"]*net/http"|\d+`)

func quickstart(t *testing.T, args ...string) *process {
	t.Helper()
	return example(t, "quickstart", args...)
}

// example runs an example, and checks that it leaves no temporary file.
func example(t *testing.T, name string, args ...string) *process {
	t.Helper()
	temp := t.TempDir()
	t.Cleanup(func() {
		if left, err := os.ReadDir(temp); err != nil || len(left) > 0 {
			t.Errorf("the %s left %v behind (%v)", name, left, err)
		}
	})
	return start(t, command([]string{"TMPDIR=" + temp}, binary(t, "examples/"+name), args...))
}

func TestQuickstartPrintsWhatTheReadmeShows(t *testing.T) {
	t.Parallel()
	p := quickstart(t)
	got := p.exits(0)
	if logged := p.stderr.String(); strings.Contains(logged, "the sidecar has started") {
		t.Errorf("the sidecar's routine lines, which the README does not show, are in the output:\n%s", logged)
	}
	for _, b := range readPage(t, root+"/README.md").blocks("text") {
		if strings.Contains(b.text, "run 1:") {
			wantEqual(t, "the output", variable.ReplaceAllString(got, "N"), variable.ReplaceAllString(strings.TrimSpace(b.text), "N"))
			wantText(t, got, "the service counted 1 delivery")
			return
		}
	}
	t.Error("the README does not show the quickstart's output")
}

func TestQuickstartCountsEveryFileOnce(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  []string
	}{
		"one file": {
			map[string]string{"a": "1\n"},
			[]string{"run 1: counted 0 files", "run 3: replayed 1 file, counted 0", "1 line in 1 file."},
		},
		"odd names": {
			map[string]string{
				"new\nline":      "1\n",
				"a#2 %2F":        "1\r\n2\r\n",
				"-日本語/\x1b[2J":   "\x00\xff\n",
				"not UTF-8 \xff": "1\n",
				"empty":          "",
				".git/HEAD":      "1\n",
			},
			[]string{"run 1: counted 2 files", "run 2: replayed 2 files, counted 3", "run 3: replayed 5 files, counted 0",
				"5 lines in 5 files."},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, link := filepath.Join(t.TempDir(), ".files"), filepath.Join(t.TempDir(), "it's \"a\"\x1b[2J link")
			writeFiles(t, dir, c.files)
			check(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
			check(t, os.Symlink(dir, filepath.Join(dir, "loop")))
			check(t, os.Symlink(dir, link))

			got := quickstart(t, link).exits(0)
			wantText(t, got, append(c.want, "the service counted 1 delivery")...)
			if strings.Contains(got, "\x1b") {
				t.Errorf("an escape reached the terminal: %q", got)
			}
		})
	}
}

func TestQuickstartSaysWhyItCannotUseADirectory(t *testing.T) {
	t.Parallel()
	empty := t.TempDir()
	quickstart(t, empty).fails(1, "has no files")
	quickstart(t, filepath.Join(empty, "missing\x1b[2J")).fails(1, "missing?[2J: no such file")
	quickstart(t, empty, empty).fails(2, "usage:")
}

func TestQuickstartCleansUpWhenInterrupted(t *testing.T) {
	t.Parallel()
	p := quickstart(t)
	p.says("run 1:")
	p.signal(syscall.SIGINT)
	p.fails(1, "interrupt")
}
