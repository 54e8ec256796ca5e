//go:build !linux && !darwin

package supervisor

import (
	"cmp"
	"os/exec"
	"sync/atomic"
)

// Main does nothing, since there is no supervisor.
func Main() {}

// A Process is a command that has been started.
type Process struct {
	command             *exec.Cmd
	interrupted, killed atomic.Bool
	done                chan struct{}
	result              Result
}

// Start starts a command. The caller must call [Process.Close].
func Start(c Command) (*Process, error) {
	command := exec.Command(c.Words[0], c.Words[1:]...)
	command.Dir = c.Dir
	command.Env = c.environment()
	command.WaitDelay = outputGrace
	command.Stdin = c.Stdin
	command.Stdout = c.Stdout
	command.Stderr = cmp.Or(c.Stderr, c.Stdout)
	p := &Process{command: command, done: make(chan struct{})}
	if err := command.Start(); err != nil {
		p.result = unstarted(err)
		close(p.done)
		return p, nil
	}
	go func() {
		defer close(p.done)
		_ = command.Wait() // Its state says how it ended.
		state := command.ProcessState
		p.result = Result{Started: true, Status: state.ExitCode(), Signaled: !state.Exited() || p.killed.Load()}
	}()
	return p, nil
}

func (p *Process) send(o order) {
	if o == release || p.command.Process == nil {
		return
	}
	if o == interrupt {
		repeated := p.interrupted.Swap(true)
		if !repeated {
			return // The console has given the first Ctrl-C to the command itself.
		}
	}
	p.killed.Store(true)
	_ = p.command.Process.Kill() // It may have ended.
}

// Close ends the command, and waits for that.
func (p *Process) Close() {
	p.Terminate()
	<-p.done
}
