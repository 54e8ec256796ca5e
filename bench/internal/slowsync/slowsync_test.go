package slowsync

import (
	"errors"
	"os/exec"
	"testing"
)

// runScript runs a shell script in an empty directory. Given a file, sync(1) calls fsync, or fdatasync with --data.
func runScript(t *testing.T, script string) (delayed int, err error) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = t.TempDir()
	running, err := Start(cmd)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
	return running.Wait()
}

func TestEachSyncOfEveryDescendantIsDelayedOnce(t *testing.T) {
	for script, want := range map[string]int{
		"echo x >f; cat f":                                  0,
		"echo x >f; sync f":                                 1,
		"echo x >f; sync --data f f":                        2,
		"echo x >f; sh -c 'sync f; sync f; sync f'":         3,
		"echo x >f; for i in 1 2 3 4; do sync f f f & done": 12,
	} {
		delayed, err := runScript(t, script)
		if delayed != want || err != nil {
			t.Errorf("%s: %d calls were delayed (%v), want %d", script, delayed, err, want)
		}
	}
}

func TestADelayedSyncStillReachesTheFile(t *testing.T) {
	// Only the real call can know that /dev/null cannot be synced.
	delayed, err := runScript(t, "sync /dev/null || exit 7")
	var failed *exec.ExitError
	if delayed != 1 || !errors.As(err, &failed) || failed.ExitCode() != 7 {
		t.Errorf("%d calls were delayed and the script gave %v, want 1 and the status 7", delayed, err)
	}
}

func TestACommandThatCannotStartIsAnError(t *testing.T) {
	_, err := Start(exec.Command(t.TempDir()))
	if err == nil {
		t.Error("a directory was started")
	}
}
