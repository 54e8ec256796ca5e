// Package supervisor runs a user's command, and ends it and its descendants if stepkeep
// stops or is killed. Of Stepkeep it imports only locks.
//
// A process that is killed can clean nothing up, so the command's parent is a second
// stepkeep process, the supervisor. It takes orders through a pipe, and the end of that
// pipe is an order to end everything. The command stays in the process group of
// stepkeep, so it reads the terminal and gets Ctrl-C and Ctrl-Z as any command does. The
// supervisor has a session of its own, so it survives a SIGKILL of that group.
//
// Systems other than Linux and macOS have no supervisor, and end only the command.
package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/locks"
)

const (
	// StopGrace is the time between SIGTERM and SIGKILL.
	StopGrace = 5 * time.Second
	// outputGrace is how long the output of a command's descendants still counts after it has ended.
	outputGrace = 2 * time.Second
)

// credentials are the variables that hold a secret of Stepkeep's, or say where one is.
var credentials = []string{
	"STEPKEEP_TOKEN", "STEPKEEP_TOKEN_FILE", "STEPKEEP_CLIENT_CERT", "STEPKEEP_CLIENT_KEY",
	"STEPKEEP_TOKENS", "STEPKEEP_TLS_KEY", "STEPKEEP_STORE", "STEPKEEP_OTLP_ENDPOINT",
	"STEPKEEP_WEBHOOK_URL", "STEPKEEP_WEBHOOK_SECRET", "STEPKEEP_WEBHOOK_SECRET_FILE",
}

// A Command says what to run.
type Command struct {
	Words []string
	// Dir is where it runs, if not in this process's directory.
	Dir string
	// Env is added to this process's environment, less Stepkeep's credentials.
	Env   []string
	Stdin io.Reader
	// Stdout also gets standard error, in the order of writing, if Stderr is nil.
	Stdout, Stderr io.Writer
	// Lock, if set, delays the start until no process is left of another command with the same lock.
	Lock locks.Lock
}

func (c Command) environment() []string {
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(credentials, strings.ToUpper(name))
	})
	return append(inherited, c.Env...)
}

// A Result says how a command ended.
type Result struct {
	// Started is false if it could not start, or was stopped before it did.
	Started bool
	// Status is as a shell gives it: 126 or 127 if it could not start, and 128 more than
	// the number of a signal that ended it.
	Status int
	// Signaled says that it did not exit by itself.
	Signaled bool
	// Failure is why it could not start.
	Failure string
}

// An order is what stepkeep tells the supervisor.
type order int

const (
	interrupt order = iota + 1
	terminate
	release
)

// Interrupt passes on a SIGINT that this process got, unless the command got it too.
// The command has as long as it needs, until a second Interrupt terminates it.
func (p *Process) Interrupt() { p.send(interrupt) }

// Terminate sends SIGTERM to the command and its descendants, and SIGKILL after [StopGrace].
func (p *Process) Terminate() { p.send(terminate) }

// Release lets the descendants that a successful command has left live on after [Process.Close].
func (p *Process) Release() { p.send(release) }

// Signal passes on a SIGINT or a SIGTERM that this process got.
func (p *Process) Signal(s os.Signal) {
	if s == os.Interrupt {
		p.Interrupt()
	} else {
		p.Terminate()
	}
}

// Done is closed when the command has ended and its output has been written. Unless it
// succeeded undisturbed, its descendants have ended too.
func (p *Process) Done() <-chan struct{} { return p.done }

// Result waits for [Process.Done].
func (p *Process) Result() Result {
	<-p.done
	return p.result
}

// Run runs a command to its end, and leaves nothing of it running. A command that ctx
// or a signal has stopped counts as Signaled, however it ended.
func Run(ctx context.Context, c Command) (Result, error) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	p, err := Start(c)
	if err != nil {
		return Result{}, err
	}
	defer p.Close()
	stopped := false
	canceled := ctx.Done()
	for {
		select {
		case s := <-signals:
			stopped = true
			p.Signal(s)
		case <-canceled:
			stopped = true
			p.Terminate()
			canceled = nil
		case <-p.Done():
			result := p.Result()
			result.Signaled = result.Signaled || stopped
			return result, nil
		}
	}
}

// unstarted returns the result of a command that could not start.
func unstarted(err error) Result {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		return Result{Status: 127, Failure: err.Error()}
	}
	return Result{Status: 126, Failure: err.Error()}
}
