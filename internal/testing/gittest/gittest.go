// Package gittest runs git for tests, apart from the configuration of whoever runs them.
package gittest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/need"
)

// Home gives the test a home directory of its own, which the code under test sees too, and returns it.
func Home(t *testing.T) string {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", filepath.Join(home, ".config"))
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(home, ".gitconfig"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	return home
}

// Run returns the output of a git command in dir.
func Run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	need.Program(t, "git")
	var flags []string
	for _, setting := range []string{"user.name=test", "user.email=test@example.com", "maintenance.auto=false", "init.defaultBranch=main"} {
		flags = append(flags, "-c", setting)
	}
	cmd := exec.Command("git", append(flags, args...)...)
	cmd.Dir = dir
	cmd.Stderr = t.Output()
	for _, variable := range os.Environ() {
		// A test that a hook runs must not reach the hook's repository.
		if !strings.HasPrefix(variable, "GIT_") || strings.HasPrefix(variable, "GIT_CONFIG_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("git %q: %v", args, err)
	}
	return string(out)
}

// Commit commits all that git does not ignore.
func Commit(t *testing.T, dir string) {
	t.Helper()
	Run(t, dir, "add", "-A")
	Run(t, dir, "commit", "-q", "--allow-empty", "-m", "change")
}
