package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// patience bounds every wait. It is there to end a hang, not to time anything.
const patience = 5 * time.Minute

var childAttributes *syscall.SysProcAttr

// command returns a command that has env and none of the user's Stepkeep settings.
func command(env []string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "STEPKEEP_") })
	cmd.Env = append(append(cmd.Env, "GORACE=atexit_sleep_ms=0 halt_on_error=1"), env...)
	cmd.SysProcAttr, cmd.WaitDelay = childAttributes, 10*time.Second
	return cmd
}

// A process is a child that ends with its test at the latest.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // it may have ended
		<-p.done
		if strings.Contains(p.output(), "DATA RACE") {
			t.Errorf("%s has a data race:\n%s", cmd, p.output())
		}
	})
	return p
}

func (p *process) output() string { return p.stdout.String() + p.stderr.String() }

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) signal(s syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatalf("cannot signal %s: %v\n%s", p.cmd, err, p.output())
	}
}

// kill sends SIGKILL, and fails the test if the process had ended by itself.
func (p *process) kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	p.exits(-1)
}

// exits waits for the process to end with a status, and returns its standard output.
func (p *process) exits(status int) string {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s has not ended:\n%s", p.cmd, p.output())
	}
	if p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%s ended with %v, want status %d:\n%s", p.cmd, p.cmd.ProcessState, status, p.output())
	}
	return strings.TrimSpace(p.stdout.String())
}

// fails waits for the process to end with a non-zero status and say why.
func (p *process) fails(status int, says ...string) {
	p.t.Helper()
	p.exits(status)
	wantText(p.t, p.stderr.String(), says...)
}

// await polls a condition that cannot come true once the process has ended.
func (p *process) await(what string, holds func() bool) {
	p.t.Helper()
	// The pauses stay short, because some tests kill the process as soon as the condition holds.
	held := false
	poll.Schedule{Patience: patience, LongestPause: 2 * time.Millisecond}.Holds(func() bool {
		ended := p.ended()
		held = holds()
		return held || ended
	})
	if !held {
		p.t.Fatalf("gave up waiting for %s; %s wrote:\n%s", what, p.cmd, p.output())
	}
}

func (p *process) says(text string) {
	p.t.Helper()
	p.await("the words "+text, func() bool { return strings.Contains(p.output(), text) })
}

// A transcript can be read while its process writes to it.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
