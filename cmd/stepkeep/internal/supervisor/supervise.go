//go:build linux || darwin

package supervisor

import (
	"encoding/gob"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// poll is how often the supervisor checks the conditions that nothing signals.
const poll = 50 * time.Millisecond

// Main takes over a process that was started as a supervisor, and returns in any other.
func Main() {
	if len(os.Args) != 2+pipeCount || os.Args[1] != marker {
		return
	}
	runtime.LockOSThread() // Linux kills the command when the thread that started it ends.
	s := &supervision{orders: make(chan order), exits: make(chan exit), sentTerm: map[identity]bool{}}
	for i, arg := range os.Args[2:] {
		fd, err := strconv.Atoi(arg)
		if err != nil {
			os.Exit(2)
		}
		syscall.CloseOnExec(fd)
		s.pipes[i] = os.NewFile(uintptr(fd), "pipe")
	}
	s.run()
	os.Exit(0)
}

// A supervision is the state of a supervisor. Only the main goroutine changes it.
type supervision struct {
	commandSpec
	pipes  [pipeCount]*os.File
	orders chan order
	exits  chan exit
	relays []*relay
	tree   tree

	// command is the command's process ID until it has ended.
	command int
	result  Result
	canary  canary

	interrupted, toldOfInterrupt, released bool
	// ended says that no descendant is left.
	ended bool
	// killTime is when SIGKILL is due, or zero if nothing has been terminated.
	killTime time.Time
	// sentTerm holds the processes that have had their SIGTERM.
	sentTerm map[identity]bool
}

type exit struct {
	pid    int
	status syscall.WaitStatus
}

func (s *supervision) run() {
	// A signal that is sent to every stepkeep process must not end the one that cleans up. The
	// supervisor catches it, because the command would inherit a signal that was ignored.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		if !signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	orders := gob.NewDecoder(s.pipes[ordersPipe])
	if err := orders.Decode(&s.commandSpec); err != nil {
		return
	}
	go readOrders(orders, s.orders)

	s.await(func() bool { return s.stopping() || s.Lock == "" || s.Lock.TryLock() })
	if !s.stopping() {
		s.start()
	}
	s.awaitEnd()
	for _, r := range s.relays {
		r.cut()
	}
	_ = gob.NewEncoder(s.pipes[reportsPipe]).Encode(s.result) // stepkeep may have died.
	s.closeUnusedOutputs()

	// Until its success is on record the command may run again, so its descendants may yet have to be ended.
	s.await(func() bool { return s.released || s.terminating() })
	if s.result.Started && !s.released && !s.ended {
		s.endAll()
	}
	s.Lock.Unlock()
	_ = s.pipes[reportsPipe].Close()

	if s.released {
		s.linger()
	}
}

// linger waits while any descendant that lives on has an output open. Such a process would die
// of SIGPIPE if nobody read that output.
func (s *supervision) linger() {
	signal.Reset()
	for _, r := range s.relays {
		for r.isOpen() {
			select {
			case <-s.exits:
			case <-r.closed:
			}
		}
	}
}

func readOrders(from *gob.Decoder, to chan<- order) {
	for {
		var o order
		if err := from.Decode(&o); err != nil {
			to <- terminate
			return
		}
		to <- o
	}
}

func (s *supervision) start() {
	if err := s.startCommand(); err != nil {
		s.result = unstarted(err)
	}
	// The supervisor must survive a SIGKILL that is sent to the script's process group, so it
	// starts a session. A new group in the same session would not do. Under a daemon, the kernel
	// would then treat each exit of a child as orphaning the script's group, and would send that
	// group SIGHUP if any of its members is stopped.
	_, _ = syscall.Setsid() // It fails only for a group's leader.
	// The supervisor may live long, and must keep neither a pipeline nor a mount busy.
	_ = os.Stdin.Close()
	_ = os.Chdir("/")
	go reap(s.exits)
}

func (s *supervision) startCommand() error {
	destinations := s.pipes[stdoutPipe:]
	if s.MergeOutputs {
		destinations = destinations[:1]
	}
	var outputs []*os.File
	for _, destination := range destinations {
		from, output, err := os.Pipe()
		if err != nil {
			return err
		}
		defer output.Close()
		outputs = append(outputs, output)
		s.relays = append(s.relays, startRelay(from, destination))
	}
	command := exec.Command(s.Words[0], s.Words[1:]...)
	command.Dir = s.Dir
	command.Stdin = os.Stdin
	command.Stdout = outputs[0]
	command.Stderr = outputs[len(outputs)-1]
	command.SysProcAttr = &syscall.SysProcAttr{}
	bindDescendants(command.SysProcAttr)
	s.canary.start(command.SysProcAttr)
	if err := command.Start(); err != nil {
		return err
	}
	s.command = command.Process.Pid
	s.result.Started = true
	return nil
}

// closeUnusedOutputs closes the pipes to stepkeep that no relay will.
func (s *supervision) closeUnusedOutputs() {
	for _, pipe := range s.pipes[stdoutPipe+len(s.relays):] {
		_ = pipe.Close()
	}
}

// reap collects every child, adopted ones included.
func reap(exits chan<- exit) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if err == nil {
			exits <- exit{pid, status}
		} else if err != syscall.EINTR {
			return
		}
	}
}

// awaitEnd waits for the command and, unless it succeeds undisturbed, for its descendants.
func (s *supervision) awaitEnd() {
	s.await(func() bool { return s.command == 0 })
	ended := time.Now()
	s.await(func() bool { return s.stopping() || s.outputsClosed() || time.Since(ended) > outputGrace })
	if s.interrupted {
		// A shell dies of Ctrl-C at once, while the program that it ran is still cleaning up.
		heedsInterrupt := func(p process) bool { return p.group == s.Group && !p.ignoresInterrupt }
		s.await(func() bool { return s.terminating() || !slices.ContainsFunc(s.descendants(), heedsInterrupt) })
	}
	if s.result.Started && (s.stopping() || s.result.Status != 0) {
		s.endAll()
	}
}

func (s *supervision) endAll() {
	if !s.terminating() {
		s.terminate()
	}
	// One scan can miss the child of a process that forks and exits during it, so scan twice.
	s.await(func() bool {
		first := s.descendants()
		second := s.descendants()
		return len(first) == 0 && len(second) == 0
	})
	s.ended = true
}

// await handles orders and exits until a condition holds.
func (s *supervision) await(condition func() bool) {
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for !condition() {
		var closed <-chan struct{}
		if i := slices.IndexFunc(s.relays, (*relay).isOpen); i >= 0 {
			closed = s.relays[i].closed
		}
		select {
		case o := <-s.orders:
			s.handleOrder(o)
		case e := <-s.exits:
			s.noteExit(e)
		case <-closed:
		case <-ticker.C:
			s.tick()
		}
	}
}

func (s *supervision) tick() {
	if s.terminating() && time.Now().After(s.killTime) {
		for _, p := range s.descendants() {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // It may have ended.
		}
	} else if !adoptsOrphans {
		s.descendants() // The tree must see a process before its parent ends.
	}
}

func (s *supervision) handleOrder(o order) {
	switch {
	case s.released || s.terminating():
	case o == release:
		s.released = true
		s.canary.dismiss()
	case o == interrupt && !s.toldOfInterrupt:
		s.interrupted = true
		s.toldOfInterrupt = true
		if s.groupSignal() != syscall.SIGINT {
			s.sendTerm(false)
		}
	default:
		s.terminate()
	}
}

func (s *supervision) terminate() {
	s.killTime = time.Now().Add(StopGrace)
	s.sendTerm(s.groupSignal() == syscall.SIGTERM)
}

// sendTerm sends SIGTERM to each descendant that has not had one.
func (s *supervision) sendTerm(groupHasHadIt bool) {
	for _, p := range s.descendants() {
		if !s.sentTerm[p.identity] && (!groupHasHadIt || p.group != s.Group) {
			_ = syscall.Kill(p.pid, syscall.SIGTERM) // It may have ended.
		}
		s.sentTerm[p.identity] = true
	}
}

// groupSignal returns the signal that the command's process group has had, or 0.
func (s *supervision) groupSignal() syscall.Signal {
	s.canary.dismiss()
	timeout := time.After(time.Second) // A canary that is suspended does not end.
	for s.canary.pid != 0 {
		select {
		case e := <-s.exits:
			s.noteExit(e)
		case <-timeout:
			return 0
		}
	}
	return s.canary.signal
}

func (s *supervision) noteExit(e exit) {
	switch e.pid {
	case s.canary.pid:
		s.canary.noteExit(e.status)
	case s.command:
		s.command = 0
		s.result.Status = e.status.ExitStatus()
		s.result.Signaled = e.status.Signaled()
		if e.status.Signaled() {
			s.result.Status = 128 + int(e.status.Signal())
		}
	default:
		return
	}
	// The order that reports a Ctrl-C can arrive after the command has died of it.
	if e.status.Signaled() && e.status.Signal() == syscall.SIGINT {
		s.interrupted = true
	}
}

func (s *supervision) descendants() []process { return s.tree.descendants(s.canary.pid) }

func (s *supervision) terminating() bool { return !s.killTime.IsZero() }

func (s *supervision) stopping() bool { return s.interrupted || s.terminating() }

func (s *supervision) outputsClosed() bool { return !slices.ContainsFunc(s.relays, (*relay).isOpen) }
