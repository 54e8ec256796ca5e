package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

var tests = []string{"TestMean", "TestMedian"}

// given is the module as the model first sees it.
var given = map[string]string{
	"go.mod":    "module stats\n\ngo 1.22\n",
	"mean.go":   "package stats\n\nfunc Mean(xs []float64) float64 { return 0 }\n",
	"median.go": "package stats\n\nfunc Median(xs []float64) float64 { return 0 }\n",
	"stats_test.go": `package stats

import "testing"

func TestMean(t *testing.T) {
	if got := Mean([]float64{1, 2, 6}); got != 3 {
		t.Errorf("Mean(1, 2, 6) = %v, want 3", got)
	}
}

func TestMedian(t *testing.T) {
	if got := Median([]float64{6, 1, 2}); got != 2 {
		t.Errorf("Median(6, 1, 2) = %v, want 2", got)
	}
	if got := Median([]float64{4, 1, 3, 2}); got != 2.5 {
		t.Errorf("Median(4, 1, 3, 2) = %v, want 2.5", got)
	}
}
`,
}

// A module is the directory that the model works in.
type module string

// claim returns the module in dir, which must be absent, empty or claimed before.
// A rewind removes files, so the harness works in no directory of anybody else's.
func claim(dir string) (module, error) {
	const marker = "made-by-the-stepkeep-harness"
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	switch {
	case err != nil:
	case len(entries) == 0:
		err = os.WriteFile(filepath.Join(dir, marker), nil, 0o600)
	case !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == marker }):
		err = fmt.Errorf("%q has files that the harness did not make; name a new or empty directory", dir)
	}
	return module(filepath.Join(dir, "stats")), err
}

func (m module) create() error {
	err := os.MkdirAll(string(m), 0o700)
	for name, content := range given {
		err = errors.Join(err, os.WriteFile(filepath.Join(string(m), name), []byte(content), 0o600))
	}
	return err
}

func (m module) read() (map[string]string, error) {
	entries, err := os.ReadDir(string(m))
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		content, err := os.ReadFile(filepath.Join(string(m), entry.Name()))
		if err != nil {
			return nil, err
		}
		files[entry.Name()] = string(content)
	}
	return files, nil
}

// editable keeps an edit inside the module, and away from .gitignore, with which it
// could hide a file from a rewind.
var editable = regexp.MustCompile(`^\w{1,100}\.go$`)

// apply makes an edit, and reports each change. It is safe to repeat.
func (m module) apply(edit Edit, changed func(string)) error {
	for _, name := range slices.Sorted(maps.Keys(edit.Files)) {
		if !editable.MatchString(name) {
			return fmt.Errorf("%w: %q is not a name such as mean.go", errBadAnswer, name)
		}
		path, content := filepath.Join(string(m), name), edit.Files[name]
		if content == "" {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
			changed("deleted " + name)
			continue
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			return err
		}
		changed("wrote " + name)
	}
	return nil
}
