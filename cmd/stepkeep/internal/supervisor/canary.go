//go:build linux || darwin

package supervisor

import (
	"io"
	"os/exec"
	"syscall"
)

// A canary is an idle shell in the command's process group. A process cannot tell whether a
// signal was sent to it alone or, like Ctrl-C, to its whole group. If the canary has died of
// that signal, then the command has had it too, and must not be sent a second one.
type canary struct {
	// pid is 0 once it has ended, or if there is no shell.
	pid    int
	stdin  io.Closer
	signal syscall.Signal
}

func (w *canary) start(attributes *syscall.SysProcAttr) {
	shell := exec.Command("/bin/sh", "-c", "read line")
	shell.SysProcAttr = attributes
	shell.Env = []string{}
	stdin, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err == nil {
		w.pid = shell.Process.Pid
		w.stdin = stdin
	}
}

// dismiss makes the witness exit, unless a signal has reached it first.
func (w *canary) dismiss() {
	if w.stdin != nil {
		_ = w.stdin.Close()
	}
}

func (w *canary) noteExit(status syscall.WaitStatus) {
	w.pid = 0
	if status.Signaled() {
		w.signal = status.Signal()
	}
}
