package conformance

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/need"
)

// An sdk is known to the suite by the command that starts its agent.
type sdk struct {
	name, language string
	command        []string
	// programs must be runnable, and trees, which the agent loads, must exist.
	programs, trees []string
	// lacks are the needs of the scenarios that it cannot play.
	lacks []string
}

func (s sdk) plays(sc scenario) bool { return !slices.Contains(s.lacks, sc.Needs) }

func sdks() []sdk {
	const python = "../python/.venv/bin/python"
	pythonTrees := []string{"../python/src", "../python/.venv/lib", "agents"}
	all := []sdk{
		{name: "go", language: "Go", command: []string{os.Args[0], goAgentArgument}, lacks: []string{"event loop"}},
		{"python", "Python", []string{python, "-B", "agents/agent.py"}, []string{python, "stepkeep"}, pythonTrees, []string{"event loop", "cancellation"}},
		{"asyncio", "Python", []string{python, "-B", "agents/agent.py", "asyncio"}, []string{python, "stepkeep"}, pythonTrees, nil},
		{"typescript", "TypeScript", []string{"node", "agents/agent.mjs"}, []string{"node", "stepkeep"}, []string{"../typescript/dist", "../typescript/node_modules", "agents"}, nil},
	}
	if command := os.Getenv("STEPKEEP_CONFORMANCE_AGENT"); command != "" {
		lacks := strings.FieldsFunc(os.Getenv("STEPKEEP_CONFORMANCE_LACKS"), func(r rune) bool { return r == ',' })
		all = append(all, sdk{name: "other", language: "other", command: []string{"sh", "-c", "exec " + command}, lacks: lacks})
	}
	return all
}

// require skips the test unless the agent can run. It also looks at all that the agent
// will load, since the cache of go test knows only the files that the test itself opens.
func (s sdk) require(t *testing.T) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			need.Missing(t, fmt.Sprintf("the %s SDK, which `make test` sets up: %v", s.language, err))
		}
	}
	for _, program := range s.programs {
		_, err := exec.LookPath(program)
		check(err)
	}
	for _, tree := range s.trees {
		check(filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
			// Installing a package changes the directory that holds them, so its files need no look.
			if parent := filepath.Base(filepath.Dir(path)); err == nil && entry.IsDir() && (parent == "site-packages" || parent == "node_modules") {
				return fs.SkipDir
			}
			return err
		}))
	}
}
