package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/need"
)

const (
	root   = "../.."
	module = "github.com/stepkeep/stepkeep"
)

// goTool runs the go command in dir, and returns its standard output.
func goTool(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := command([]string{"GOWORK=off"}, "go", args...)
	cmd.Dir = dir
	return start(t, cmd).exits(0)
}

func goBuild(t *testing.T, dir string, args ...string) {
	t.Helper()
	goCompile(t, dir, "build", args...)
}

// goCompile builds or tests with the race detector if the tests have it, so that it
// watches the sidecar too and no package is compiled twice.
func goCompile(t *testing.T, dir, verb string, args ...string) string {
	t.Helper()
	check(t, watchSource())
	words := []string{verb, "-buildvcs=false", "-ldflags=-w"} // linking is faster without debug information
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		words = append(words, "-race")
	}
	return goTool(t, dir, append(words, args...)...)
}

// watchSource reads the repository's directories. The cache of go test knows
// only what the test binary opens, and would miss a change to what it builds.
var watchSource = sync.OnceValue(func() error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return err
	})
})

// programs holds a *build for each name.
var programs sync.Map

// A build has a lock of its own, so that a test that is running a program never waits for another program to link.
type build struct {
	sync.Mutex
	done bool
}

// program returns the path of a program in scratch, which create makes once.
func program(name string, create func(path string)) string {
	stored, _ := programs.LoadOrStore(name, &build{})
	b := stored.(*build)
	b.Lock()
	defer b.Unlock()
	path := filepath.Join(scratch, name)
	if !b.done {
		create(path)
		b.done = true
	}
	return path
}

// binary returns the program that a main package of the repository builds.
func binary(t *testing.T, pkg string) string {
	t.Helper()
	return program(filepath.Base(pkg), func(path string) { goBuild(t, root, "-o", path, "./"+pkg) })
}

func grpcurlBinary(t *testing.T) string {
	t.Helper()
	return program("grpcurl", func(path string) {
		check(t, os.Symlink(goTool(t, root, "tool", "-modfile=tools/go.mod", "-n", "grpcurl"), path))
	})
}

// shellPath returns a setting of PATH that has bash, jq, grpcurl and stepkeep.
func shellPath(t *testing.T) string {
	t.Helper()
	need.Program(t, "bash")
	need.Program(t, "jq")
	binary(t, "cmd/stepkeep") // beside grpcurl
	return "PATH=" + filepath.Dir(grpcurlBinary(t)) + string(filepath.ListSeparator) + os.Getenv("PATH")
}

func writeFiles(t *testing.T, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		check(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

// readFiles is the inverse of writeFiles.
func readFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = readFile(t, filepath.Join(dir, name))
		}
		return err
	}))
	return files
}

// otherModule returns a module that uses this clone. It starts with the clone's
// requirements, so that nothing has to be downloaded.
func otherModule(t *testing.T, files map[string]string) string {
	t.Helper()
	clone, err := filepath.Abs(root)
	check(t, err)
	dir := t.TempDir()
	writeFiles(t, dir, files)
	writeFiles(t, dir, map[string]string{"go.mod": readFile(t, root+"/go.mod"), "go.sum": readFile(t, root+"/go.sum")})
	goTool(t, dir, "mod", "edit", "-module=example.com/agent", "-require="+module+"@v0.0.0", "-replace="+module+"="+clone)
	return dir
}
