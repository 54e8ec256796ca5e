//go:build linux || darwin

package supervisor

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"github.com/stepkeep/stepkeep/cmd/stepkeep/internal/locks"
)

// marker is the first argument of a supervisor. The others are the descriptors of its pipes.
const marker = "__supervise"

// The supervisor's pipes, in the order of its arguments.
const (
	ordersPipe = iota
	reportsPipe
	stdoutPipe
	stderrPipe
	pipeCount
)

// A commandSpec is the first message to a supervisor. Orders follow it.
type commandSpec struct {
	Words []string
	Dir   string
	Lock  locks.Lock
	// Group is the script's process group, which the command inherits.
	Group        int
	MergeOutputs bool
}

// A Process is a command under its supervisor.
type Process struct {
	pipes  [pipeCount]*os.File
	orders *gob.Encoder
	done   chan struct{}
	result Result
}

// Start has a supervisor start a command. The caller must call [Process.Close].
func Start(c Command) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	if err := p.startSupervisor(c); err != nil {
		for _, pipe := range p.pipes {
			_ = pipe.Close()
		}
		return nil, fmt.Errorf("cannot start the command's supervisor: %w", err)
	}
	p.orders = gob.NewEncoder(p.pipes[ordersPipe])
	spec := commandSpec{Words: c.Words, Dir: c.Dir, Lock: c.Lock, Group: syscall.Getpgrp(), MergeOutputs: c.Stderr == nil}
	_ = p.orders.Encode(spec) // If the supervisor has died, collect notices.
	go p.collect(c.Stdout, cmp.Or(c.Stderr, io.Discard))
	return p, nil
}

func (p *Process) startSupervisor(c Command) error {
	path, err := executable()
	if err != nil {
		return err
	}
	supervisor := &exec.Cmd{Path: path, Args: []string{os.Args[0], marker}, Env: c.environment(), Stdin: c.Stdin}
	for i := range p.pipes {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		if i == ordersPipe {
			ours, theirs = theirs, ours
		}
		p.pipes[i] = ours
		// ExtraFiles would overwrite descriptors that the script means for the command, as with 3<file.
		inherited, err := syscall.Dup(int(theirs.Fd()))
		closeErr := theirs.Close()
		if err := errors.Join(err, closeErr); err != nil {
			return err
		}
		defer func() { _ = syscall.Close(inherited) }()
		supervisor.Args = append(supervisor.Args, strconv.Itoa(inherited))
	}
	if err := supervisor.Start(); err != nil {
		return err
	}
	go func() { _ = supervisor.Wait() }()
	return nil
}

func (p *Process) collect(stdout, stderr io.Writer) {
	defer close(p.done)
	var copies sync.WaitGroup
	copies.Go(func() { _, _ = io.Copy(stdout, p.pipes[stdoutPipe]) })
	copies.Go(func() { _, _ = io.Copy(stderr, p.pipes[stderrPipe]) })
	reports := gob.NewDecoder(p.pipes[reportsPipe])
	if err := reports.Decode(&p.result); err != nil {
		// The supervisor was killed, perhaps after the command had its effect.
		p.result = Result{Started: true, Status: 128 + int(syscall.SIGKILL), Signaled: true}
	}
	copies.Wait()
}

func (p *Process) send(o order) { _ = p.orders.Encode(o) } // The supervisor may have ended.

// Close ends whatever is left of a command that was not released, and waits for that.
func (p *Process) Close() {
	_ = p.pipes[ordersPipe].Close()
	<-p.done
	_, _ = io.Copy(io.Discard, p.pipes[reportsPipe])
	for _, pipe := range p.pipes {
		_ = pipe.Close()
	}
}
