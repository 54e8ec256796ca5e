package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/stepkeep/stepkeep/client"
)

const (
	// agentVariable names the agent that the test binary is to run as.
	agentVariable       = "E2E_AGENT"
	destinationVariable = "E2E_DESTINATION"
	workflowID          = "job"
)

// An agent is a workflow that runs in a process of its own. It prints its result
// as JSON, or exits with status 1 and its error.
type agent struct {
	name     string
	workflow func(ctx context.Context, args []string) (any, error)
	options  []client.WorkflowOption
	// register is set if the agent is a worker, which serves until SIGTERM.
	register func(w *client.Worker, args []string)
}

var agents = map[string]agent{}

// defineAgent must initialise a package variable, so that the child has it too.
func defineAgent(name string, workflow func(ctx context.Context, args []string) (any, error), options ...client.WorkflowOption) agent {
	agents[name] = agent{name: name, workflow: workflow, options: options}
	return agents[name]
}

// defineWorker is defineAgent for a worker.
func defineWorker(name string, register func(w *client.Worker, args []string)) agent {
	agents[name] = agent{name: name, register: register}
	return agents[name]
}

func (a agent) serve(c *client.Client) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	serving, drain := context.WithCancel(context.Background())
	defer drain()
	context.AfterFunc(ctx, func() {
		drain()
		fmt.Println("draining")
	})
	w := client.NewWorker(c, client.IdleTime(100*time.Millisecond), client.DrainTime(patience))
	a.register(w, os.Args[1:])
	fmt.Println("serving")
	return w.Serve(serving)
}

func (a agent) execute(c *client.Client) error {
	result, err := client.Execute(context.Background(), c, workflowID, func(ctx context.Context) (any, error) {
		return a.workflow(ctx, os.Args[1:])
	}, a.options...)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

func (a agent) main() (status int) {
	c, err := client.Dial("", client.FirstContact(patience))
	if err != nil {
		panic(err)
	}
	defer c.Close()
	if a.register != nil {
		err = a.serve(c)
	} else {
		err = a.execute(c)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	for name, halt := range map[string]error{
		"ErrLeaseLost": client.ErrLeaseLost,
		"ErrUncertain": client.ErrUncertain,
		"ErrParked":    client.ErrParked,
		"ErrMismatch":  client.ErrMismatch,
	} {
		if errors.Is(err, halt) {
			fmt.Fprintln(os.Stderr, "is", name)
		}
	}
	return 1
}

// A world is a sidecar and a destination for agents to work with.
type world struct {
	sidecar     *sidecar
	destination *destination
}

// newWorld also makes the test parallel.
func newWorld(t *testing.T) world {
	t.Helper()
	t.Parallel()
	return world{startSidecar(t), startDestination(t)}
}

func (w world) start(a agent, args ...string) *process {
	t := w.sidecar.t
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	env := append(w.sidecar.env(), agentVariable+"="+a.name, destinationVariable+"="+w.destination.url)
	return start(t, command(env, self, args...))
}

// startUntil starts an agent, and waits until it has had its nth effect in a step.
func (w world) startUntil(step string, n int, a agent, args ...string) *process {
	w.sidecar.t.Helper()
	p := w.start(a, args...)
	p.await(fmt.Sprintf("effect %d of step %s", n, step), func() bool { return len(w.destination.effects(step)) >= n })
	return p
}

// crash kills the agent and the sidecar, and starts the sidecar again.
func (w world) crash(agent *process) {
	w.sidecar.t.Helper()
	w.sidecar.kill()
	agent.kill()
	w.sidecar.serve()
}
