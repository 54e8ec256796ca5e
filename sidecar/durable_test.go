package sidecar_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	health "google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/idle"
)

// hiddenUntilSynced blocks the sync of a write, and checks that neither it nor
// any of the reads is answered until the sync is let through. Each read must
// then report that it saw the write.
func hiddenUntilSynced(r *rig, write func() error, reads map[string]func() (saw bool, err error)) {
	r.Helper()
	held, release := r.holdSyncs()
	answered := make(chan string, 1+len(reads))
	var calls sync.WaitGroup
	calls.Go(func() {
		if err := write(); err != nil {
			r.Error(err)
		}
		answered <- "the write"
	})
	held()
	r.awaitIdle() // Pebble makes the write readable in memory while the sync waits.
	released := make(chan struct{})
	for name, read := range reads {
		calls.Go(func() {
			saw, err := read()
			if !saw && err == nil {
				<-released // To show the old state is as good as to wait.
			}
			for !saw && err == nil {
				saw, err = read()
			}
			if err != nil {
				r.Errorf("%s: %v", name, err)
				return
			}
			answered <- name
		})
	}
	r.awaitIdle()
	for range len(answered) {
		r.Errorf("%s showed what was not synced", <-answered)
	}
	release()
	close(released)
	calls.Wait()
}

// awaitIdle returns once every call that the test has begun is either answered or blocked in the sidecar.
func (r *rig) awaitIdle() {
	r.Helper()
	// A round trip on the connection arrives after all that was sent before it. The first
	// therefore delivers the requests, and the second the replies.
	idle.Wait(r, readsFromPostgres)
	for range 2 {
		must(r, health.NewHealthClient(r.conn).Check, &health.HealthCheckRequest{})
		idle.Wait(r, readsFromPostgres)
	}
}

// readsFromPostgres reports whether a goroutine awaits a reply that PostgreSQL will send while commits are held.
func readsFromPostgres(stack string) bool {
	return strings.Contains(stack, "pgconn.(*PgConn)") && strings.Contains(stack, "stepkeep/") &&
		!strings.Contains(stack, "pgstore.(*Store).commit") && !strings.Contains(stack, "WaitForNotification")
}

// watchFor reads on until a watch shows what it is after.
func watchFor(r *rig, shows func(*pb.Workflow) bool) func() (bool, error) {
	watch := must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w"})
	_, err := watch.Recv()
	r.ok(err)
	return func() (bool, error) {
		news, err := watch.Recv()
		return shows(news.GetWorkflow()), err
	}
}

func TestAStepsOutcomeIsShownToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(plain(lease, "s"))
	recorded := func(w *pb.Workflow) bool { return w.GetRecordedSteps() == 1 }
	s := r.attach()
	hiddenUntilSynced(r, func() error {
		return try(r, r.agent.FinishStep, success(lease, "s", jsonValue("1")))
	}, map[string]func() (bool, error){
		"a resend": func() (bool, error) { return true, try(r, r.agent.FinishStep, success(lease, "s", jsonValue("1"))) },
		"BeginStep": func() (bool, error) {
			resp, err := r.agent.BeginStep(r.ctx, plain(lease, "s"))
			return resp.GetRecorded() != nil, err
		},
		"BeginStep on a stream": func() (bool, error) {
			return s.call(beginCall(1, plain(lease, "s"))).GetBeginStep().GetRecorded() != nil, nil
		},
		"ReadOutcomes": func() (bool, error) {
			resp, err := r.agent.ReadOutcomes(r.ctx, &pb.ReadOutcomesRequest{Lease: lease})
			return len(resp.GetSteps()) == 1, err
		},
		"GetStep": func() (bool, error) {
			resp, err := r.operator.GetStep(r.ctx, &pb.GetStepRequest{WorkflowId: "w", StepId: "s"})
			return resp.GetResult() != nil, err
		},
		"ListSteps": func() (bool, error) {
			resp, err := r.operator.ListSteps(r.ctx, &pb.ListStepsRequest{WorkflowId: "w", State: pb.StepState_STEP_STATE_SUCCEEDED})
			return len(resp.GetSteps()) == 1, err
		},
		"ListEvents": func() (bool, error) {
			resp, err := r.operator.ListEvents(r.ctx, &pb.ListEventsRequest{WorkflowId: "w"})
			return len(resp.GetEvents()) > 2, err
		},
		"ListWorkflows": func() (bool, error) {
			resp, err := r.operator.ListWorkflows(r.ctx, &pb.ListWorkflowsRequest{})
			return err == nil && recorded(resp.GetWorkflows()[0]), err
		},
		"WatchWorkflow": watchFor(r, recorded),
	})
}

func TestAWorkflowsOutcomeIsShownToNobodyBeforeItsSync(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	hiddenUntilSynced(r, func() error {
		return try(r, r.agent.CloseWorkflow, completion(lease, jsonValue("1")))
	}, map[string]func() (bool, error){
		"OpenWorkflow": func() (bool, error) {
			resp, err := r.agent.OpenWorkflow(r.ctx, opening("w"))
			return resp.GetResult() != nil, err
		},
		"AwaitWorkflow": func() (bool, error) {
			resp, err := r.agent.AwaitWorkflow(r.ctx, &pb.AwaitWorkflowRequest{WorkflowId: "w"})
			return resp.GetState() == stateCompleted, err
		},
		"GetWorkflow": func() (bool, error) {
			resp, err := r.operator.GetWorkflow(r.ctx, &pb.GetWorkflowRequest{WorkflowId: "w"})
			return resp.GetResult() != nil, err
		},
		"ListWorkflows": func() (bool, error) {
			resp, err := r.operator.ListWorkflows(r.ctx, &pb.ListWorkflowsRequest{State: stateCompleted})
			return len(resp.GetWorkflows()) == 1, err
		},
		"WatchWorkflow": watchFor(r, func(w *pb.Workflow) bool { return w.GetState() == stateCompleted }),
	})
}

func TestAGuardedBodyMayNotStartBeforeItsIntentIsSynced(t *testing.T) {
	r := newRig(t)
	req := guarded(r.open("w"), "pay")
	req.RequestId = "once"
	hiddenUntilSynced(r, func() error { return try(r, r.agent.BeginStep, req) }, map[string]func() (bool, error){
		"a resend": func() (bool, error) { return true, try(r, r.agent.BeginStep, req) },
	})
}

func TestAPlainBodyStartsWithNoSync(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.holdSyncs()
	r.equal(r.begin(plain(lease, "s")).GetAttempt(), uint32(1))
}

func TestPowerLossKeepsOutcomesAndIntents(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.record(lease, "plan", jsonValue(` {"kept" : 1.50} `))
	intent := r.begin(guarded(lease, "pay"))
	r.losePower()
	r.pass(time.Minute)

	lease = r.open("w")
	r.equal(r.replay(plain(lease, "plan")), jsonValue(` {"kept" : 1.50} `))
	r.equal(must(r, r.agent.BeginStep, guarded(lease, "pay")).GetUncertain().GetIdempotencyKey(), intent.GetIdempotencyKey())
	r.wantWhole()
}
