package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/sidecar/sidecartest"
)

// A lab is a sidecar and its agents, which serve one scenario after another.
type lab struct {
	sidecar *sidecartest.Sidecar
	plays   int

	mu     sync.Mutex
	agents map[string]*agent
}

func newLab(t *testing.T) *lab {
	l := &lab{sidecar: sidecartest.Start(t), agents: map[string]*agent{}}
	t.Cleanup(func() { l.killAgents() })
	return l
}

// agent returns an SDK's agent, which it starts if none is alive, and puts it at p's service.
func (l *lab) agent(s sdk, p *play) (a *agent, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a = l.agents[s.name]
	if a == nil || a.isDead() {
		a, err = startAgent(s, l.sidecar.Addr(), p)
		if err != nil {
			return nil, err
		}
		l.agents[s.name] = a
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.play = p
	return a, nil
}

// killAgents returns what they wrote to their standard error.
func (l *lab) killAgents() (logs string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, a := range l.agents {
		a.kill()
		if a.log.Len() > 0 {
			logs += fmt.Sprintf("the %s agent wrote:\n%s", name, &a.log)
		}
	}
	clear(l.agents)
	return logs
}

// A report is a line from an agent.
type report struct {
	Frame string
	// Enter, unless it is 0, is the function that the SDK has called, with what it has Seen.
	Enter int
	Seen  object
	// Left says that the SDK has cut the function off between two calls.
	Left bool
	// Value and Error are the outcome of the frame's call.
	Value any
	Error object
}

// An agent is a process that makes calls on an SDK as it is told.
type agent struct {
	cmd  *exec.Cmd
	log  bytes.Buffer // not to be read before dead is closed
	dead chan struct{}

	sending sync.Mutex
	orders  io.Writer

	mu     sync.Mutex
	frames map[string]chan report
	play   *play // the one that it serves now
	killed bool
}

func startAgent(s sdk, addr string, p *play) (*agent, error) {
	a := &agent{cmd: exec.Command(s.command[0], s.command[1:]...), dead: make(chan struct{}), frames: map[string]chan report{}, play: p}
	a.cmd.Env = append(os.Environ(), "STEPKEEP_ADDR="+addr, "GORACE=halt_on_error=1")
	a.cmd.Stderr, a.cmd.WaitDelay = &a.log, time.Second
	reports, err := a.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	a.orders, err = a.cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := a.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(a.dead)
		why := a.listen(reports)
		_ = a.cmd.Process.Kill() // it may have ended
		_ = a.cmd.Wait()         // its log says why
		if why != io.EOF {       //nolint:errorlint // a Decoder does not wrap it
			fmt.Fprintln(&a.log, "its output is not a report:", why)
		}
		a.mu.Lock()
		p, killed := a.play, a.killed
		a.mu.Unlock()
		if !killed {
			p.fail(errors.New("the agent has died"))
		}
	}()
	return a, nil
}

func (a *agent) listen(reports io.Reader) error {
	d := json.NewDecoder(reports)
	d.UseNumber()
	d.DisallowUnknownFields()
	for {
		var r report
		if err := d.Decode(&r); err != nil {
			return err
		}
		a.mu.Lock()
		inbox, p := a.frames[r.Frame], a.play
		a.mu.Unlock()
		if r.Enter != 0 {
			p.enter(a.open(r.Frame), r)
			continue
		}
		select {
		case inbox <- r:
		default:
			return fmt.Errorf("frame %q has no call to report on", r.Frame)
		}
	}
}

func (a *agent) open(id string) *frame {
	f := &frame{agent: a, id: id, inbox: make(chan report, 2)} // an outcome, and that it has left
	a.mu.Lock()
	defer a.mu.Unlock()
	a.frames[id] = f.inbox
	return f
}

func (a *agent) send(order object) {
	a.sending.Lock()
	defer a.sending.Unlock()
	_, _ = a.orders.Write(append(encode(order), '\n')) // whoever awaits the report learns of a death
}

func (a *agent) kill() {
	a.mu.Lock()
	a.killed = true
	a.mu.Unlock()
	_ = a.cmd.Process.Kill() // it may have ended
	<-a.dead
}

func (a *agent) isDead() bool {
	select {
	case <-a.dead:
		return true
	default:
		return false
	}
}
