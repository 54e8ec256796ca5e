package browser

import (
	"bufio"
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/port"
	"github.com/stepkeep/stepkeep/internal/testing/need"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/token"
)

// A stack is a sidecar in a process of its own. Each token's secret is its role.
type stack struct {
	*testing.T
	dir, addr string
	stop      func()
	client    *client.Client
	operator  pb.OperatorServiceClient
}

var tokenNames = map[token.Role]string{token.Admin: "on-call", token.Approver: "finance", token.Viewer: "audit", token.Agent: "agent"}

func start(t *testing.T) *stack {
	t.Helper()
	need.Program(t, "chromium")
	need.Program(t, "stepkeep")
	addr, release, err := port.Hold()
	s := &stack{T: t, dir: t.TempDir(), addr: addr}
	s.must(err)
	t.Cleanup(release)
	var file token.File
	for role, name := range tokenNames {
		file.Tokens = append(file.Tokens, token.Token{Name: name, Role: role, SHA256: token.Digest(string(role))})
	}
	document, err := json.Marshal(file)
	s.must(err)
	s.must(os.WriteFile(filepath.Join(s.dir, "tokens.json"), document, 0o600))
	s.serve()
	s.client = s.dial(token.Agent)
	s.operator = pb.NewOperatorServiceClient(s.dial(token.Admin).Conn())
	return s
}

func (s *stack) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stack) serve() {
	_, s.stop = s.spawn("", "serve", "--listen", s.addr, "--data", filepath.Join(s.dir, "data"), "--tokens",
		filepath.Join(s.dir, "tokens.json"))
}

// spawn runs stepkeep until the test ends, and returns the last word of its first line.
func (s *stack) spawn(role token.Role, args ...string) (word string, stop func()) {
	s.Helper()
	cmd := exec.Command("stepkeep", args...)
	cmd.Env = append(os.Environ(), "STEPKEEP_TOKEN="+string(role))
	cmd.Stderr = s.Output()
	stdout, err := cmd.StdoutPipe()
	s.must(err)
	s.must(cmd.Start())
	stop = sync.OnceFunc(func() {
		s.must(cmd.Process.Signal(os.Interrupt))
		s.must(cmd.Wait())
	})
	s.Cleanup(stop)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	s.must(err)
	return strings.TrimSpace(line[strings.LastIndex(line, " "):]), stop
}

// run runs stepkeep to its end, as an admin.
func (s *stack) run(args ...string) {
	s.Helper()
	cmd := exec.Command("stepkeep", args...)
	cmd.Env = append(os.Environ(), "STEPKEEP_TOKEN="+string(token.Admin))
	cmd.Stderr = s.Output()
	s.must(cmd.Run())
}

func (s *stack) dial(role token.Role) *client.Client {
	c, err := client.Dial(s.addr, client.Token(string(role)), client.Logger(slog.New(slog.DiscardHandler)))
	s.must(err)
	s.Cleanup(func() { c.Close() })
	return c
}

// execute runs a workflow in the background. The function that it returns waits for the outcome.
func execute[T any](s *stack, id string, fn func(context.Context) (T, error), opts ...client.WorkflowOption) func() (T, error) {
	var result T
	var err error
	var running sync.WaitGroup
	running.Go(func() {
		ctx, cancel := context.WithTimeout(s.Context(), 10*poll.Patience)
		defer cancel()
		result, err = client.Execute(ctx, s.client, id, fn, opts...)
	})
	s.Cleanup(running.Wait)
	return func() (T, error) {
		running.Wait()
		return result, err
	}
}

// interrupt runs a workflow until it calls stop, as when its agent is shut down.
func (s *stack) interrupt(id string, fn func(ctx context.Context, stop func() error) error, opts ...client.WorkflowOption) {
	s.Helper()
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	_, err := client.Execute(ctx, s.client, id, func(ctx context.Context) (any, error) {
		return nil, fn(ctx, func() error { cancel(); return context.Canceled })
	}, opts...)
	if ctx.Err() == nil {
		s.Fatalf("workflow %s ended before it was stopped: %v", id, err)
	}
}

func (s *stack) workflow(id string) *pb.Workflow {
	s.Helper()
	reply, err := s.operator.GetWorkflow(s.Context(), &pb.GetWorkflowRequest{WorkflowId: id})
	s.must(err)
	return reply.GetWorkflow()
}

func (s *stack) govern(namespace string) {
	_, err := pb.NewMemoryServiceClient(s.dial(token.Admin).Conn()).GovernNamespace(s.Context(),
		&pb.GovernNamespaceRequest{Namespace: namespace, Governed: new(true)})
	s.must(err)
}

func nothing(context.Context) error { return nil }
