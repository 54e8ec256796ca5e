package sidecar_test

import (
	"context"
	"sync"
	"testing"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

// hiddenUntilSynced blocks the sync of a write to "w", and checks that neither it nor
// any of the reads is answered until the sync is let through. Each read must
// then report that it saw the write.
func hiddenUntilSynced(r *rig, write func() error, reads map[string]func() (saw bool, err error)) {
	r.Helper()
	hiddenInLog(r, "w", write, reads)
}

// hiddenInLog is hiddenUntilSynced for a write to any log.
func hiddenInLog(r *rig, log string, write func() error, reads map[string]func() (saw bool, err error)) {
	r.Helper()
	before, err := r.store.Head(r.ctx, log)
	r.ok(err)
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
	poll.Until(r, "the store has applied the write", func() bool {
		ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
		defer cancel()
		head, err := r.store.Head(ctx, log)
		return err != nil || head != before || onPostgres() // which applies it with the sync
	})
	for name, read := range reads {
		calls.Go(func() {
			// A read may get in just before Pebble applies the write.
			for saw, err := false, error(nil); !saw; {
				saw, err = read()
				if err != nil {
					r.Errorf("%s: %v", name, err)
					return
				}
			}
			answered <- name
		})
	}
	select {
	case name := <-answered:
		r.Errorf("%s showed what was not synced", name)
	case <-time.After(300 * time.Millisecond):
	}
	release()
	calls.Wait()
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
	hiddenUntilSynced(r, func() error { return try(r, r.agent.FinishStep, success(lease, "s", jsonValue("1"))) }, map[string]func() (bool, error){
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
	hiddenUntilSynced(r, func() error { return try(r, r.agent.CloseWorkflow, completion(lease, jsonValue("1"))) }, map[string]func() (bool, error){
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
