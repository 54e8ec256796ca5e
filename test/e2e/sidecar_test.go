package e2e

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

const (
	parked    = pb.WorkflowState_WORKFLOW_STATE_PARKED
	completed = pb.WorkflowState_WORKFLOW_STATE_COMPLETED
)

// isOver reports whether a workflow is parked or has ended, which are the last states.
func isOver(w *pb.Workflow) bool { return w.GetState() >= parked }

// A sidecar is the stepkeep binary serving one data directory, or a store in PostgreSQL.
type sidecar struct {
	*process
	data, store, addr string
}

// startSidecar listens on a unix socket: while a sidecar is down, another
// program could take its port.
func startSidecar(t *testing.T) *sidecar {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "")
	check(t, err)
	return startSidecarAt(t, "unix://"+dir+"/socket")
}

func startSidecarAt(t *testing.T, addr string) *sidecar {
	t.Helper()
	s := &sidecar{process: &process{t: t}, data: t.TempDir(), addr: addr}
	s.serve()
	return s
}

// serve starts the sidecar, or starts it again, and waits until it is ready.
func (s *sidecar) serve() {
	s.t.Helper()
	if s.store != "" {
		s.process = s.cli("serve", "--store", s.store, "--listen", s.addr)
	} else {
		s.process = s.cli("serve", "--data", s.data, "--listen", s.addr, "--log-level", "debug")
	}
	s.awaitAddress()
}

func (s *sidecar) awaitAddress() {
	s.t.Helper()
	s.await("the sidecar's address", func() bool { return strings.HasSuffix(s.stdout.String(), "\n") })
	s.addr = strings.TrimSpace(strings.TrimPrefix(s.stdout.String(), "stepkeep listening on "))
}

func (s *sidecar) env() []string { return []string{"STEPKEEP_ADDR=" + s.addr} }

func (s *sidecar) cli(args ...string) *process {
	s.t.Helper()
	return start(s.t, command(s.env(), binary(s.t, "cmd/stepkeep"), args...))
}

// stepkeep runs a command that must succeed, and returns its output.
func (s *sidecar) stepkeep(args ...string) string {
	s.t.Helper()
	return s.cli(args...).exits(0)
}

func (s *sidecar) read(reply proto.Message, args ...string) {
	s.t.Helper()
	check(s.t, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(s.stepkeep(append(args, "--json")...)), reply))
}

func (s *sidecar) workflow() *pb.Workflow {
	s.t.Helper()
	return s.status(workflowID).GetWorkflow()
}

func (s *sidecar) status(id string) *pb.GetWorkflowResponse {
	s.t.Helper()
	var reply pb.GetWorkflowResponse
	s.read(&reply, "status", id)
	return &reply
}

// settles waits until a workflow has ended or parked, and fails the test unless
// it is then in the given state.
func (s *sidecar) settles(id string, want pb.WorkflowState) (reply *pb.GetWorkflowResponse) {
	s.t.Helper()
	s.await("the end of workflow "+id, func() bool {
		reply = s.status(id)
		return isOver(reply.GetWorkflow())
	})
	if reply.GetWorkflow().GetState() != want {
		s.t.Fatalf("want %v, got %v", want, reply)
	}
	return reply
}

// approvals waits until n approvals are pending.
func (s *sidecar) approvals(n int) []*pb.Approval {
	s.t.Helper()
	var reply pb.ListApprovalsResponse
	s.await("pending approvals", func() bool {
		s.read(&reply, "approvals")
		return len(reply.GetApprovals()) == n
	})
	return reply.GetApprovals()
}

// stepsIn returns the IDs of the steps that are in a state.
func (s *sidecar) stepsIn(state string) (ids []string) {
	s.t.Helper()
	var reply pb.ListStepsResponse
	s.read(&reply, "steps", workflowID, "--state", state)
	for _, step := range reply.GetSteps() {
		ids = append(ids, step.GetStepId())
	}
	return ids
}

func (s *sidecar) history() []*pb.Event {
	s.t.Helper()
	var reply pb.ListEventsResponse
	s.read(&reply, "history", workflowID)
	return reply.GetEvents()
}
