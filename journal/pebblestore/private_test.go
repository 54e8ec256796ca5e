package pebblestore

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stepkeep/stepkeep/internal/testing/need"
)

func TestFilesArePrivateInADirectoryThatExisted(t *testing.T) {
	dir := t.TempDir()
	ok(t, os.Chmod(dir, 0o755))
	eachFile := func(visit func(path string)) {
		paths, err := filepath.Glob(dir + "/[0-9A-Za-z]*")
		ok(t, err)
		for _, path := range paths {
			visit(path)
		}
	}
	for range 2 {
		s := openWith(t, dir, Options{})
		s.put("log", []byte("secret"))
		ok(t, s.Close())
		eachFile(func(path string) {
			info, err := os.Stat(path)
			ok(t, err)
			if info.Mode().Perm() != 0o600 {
				t.Errorf("%s has mode %v", path, info.Mode())
			}
			ok(t, os.Chmod(path, 0o644)) // An earlier release left them so.
		})
	}
}

func TestGitSeesNoFileOfAStoreAndEveryOtherFile(t *testing.T) {
	need.Program(t, "git")
	project := t.TempDir()
	git := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "git", args...)
		cmd.Dir, cmd.Env = project, []string{"GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		ok(t, err)
		return string(out)
	}
	git("init")
	ok(t, os.Mkdir(project+"/shared", 0o755))
	ok(t, os.WriteFile(project+"/shared/build.log", nil, 0o644))

	for _, name := range []string{"new", "old", "shared"} {
		s := openWith(t, filepath.Join(project, name), Options{})
		s.put("log", nil)
		ok(t, s.Close())
	}
	ok(t, os.Remove(project+"/old/.gitignore"))
	openWith(t, project+"/old", Options{})

	if seen := git("status", "--porcelain", "--untracked-files=all"); seen != "?? shared/build.log\n" {
		t.Errorf("git sees:\n%s", seen)
	}
}
