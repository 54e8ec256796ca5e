package sidecar_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestListsAreNewestFirstAndMatchEveryFilter(t *testing.T) {
	r := newRig(t)
	for i := range 12 {
		r.pass(time.Millisecond)
		lease := must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{
			WorkflowId: fmt.Sprint(i),
			Name:       []string{"pay", "payout"}[i%2],
			Labels:     map[string]string{"third": fmt.Sprint(i % 3), "half": fmt.Sprint(i / 6)},
		}).GetLease()
		if i%4 == 0 {
			r.complete(lease)
		}
	}
	for want, filter := range map[string]*pb.ListWorkflowsRequest{
		"[11 10 9 8 7 6 5 4 3 2 1 0]": {},
		"[8 4 0]":                     {State: stateCompleted},
		"[10 8 6 4 2 0]":              {Name: "pay"},
		"[10 6 2]":                    {Name: "pay", State: stateRunning},
		"[9 6 3 0]":                   {Labels: map[string]string{"third": "0"}},
		"[10 7]":                      {Labels: map[string]string{"third": "1", "half": "1"}},
		"[7]":                         {Name: "payout", State: stateRunning, Labels: map[string]string{"third": "1", "half": "1"}},
		"[]":                          {Labels: map[string]string{"third": ""}},
	} {
		for _, size := range []uint32{0, 1, 2, 5, 1 << 31} {
			filter.PageSize = size
			r.equal(fmt.Sprint(r.list(filter)), want)
		}
	}
}

func TestPagingNeitherSkipsNorRepeatsWhileWorkflowsChange(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"d", "c", "b", "a"} {
		r.pass(time.Millisecond)
		r.open(id)
	}
	first := must(r, r.operator.ListWorkflows, &pb.ListWorkflowsRequest{PageSize: 1})
	r.pass(time.Millisecond)
	r.open("newer")
	r.cancel("a")
	r.cancel("b")
	r.delete("b")
	r.cancel("d")
	r.equal(r.list(&pb.ListWorkflowsRequest{PageSize: 1, PageToken: first.GetNextPageToken()}), []string{"c", "d"})
}

func (r *rig) stepIDs(req *pb.ListStepsRequest) (ids []string) {
	r.Helper()
	for {
		page := must(r, r.operator.ListSteps, req)
		for _, step := range page.GetSteps() {
			ids = append(ids, step.GetStepId())
		}
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return ids
		}
	}
}

func (r *rig) history(id string, pageSize uint32) (events []*pb.Event) {
	r.Helper()
	for req := (&pb.ListEventsRequest{WorkflowId: id, PageSize: pageSize}); ; {
		page := must(r, r.operator.ListEvents, req)
		events = append(events, page.GetEvents()...)
		req.PageToken = page.GetNextPageToken()
		if req.GetPageToken() == "" {
			return events
		}
	}
}

func TestStepsAndEventsAreListedInTheOrderRecorded(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	r.begin(guarded(lease, "z"))
	r.record(lease, "b", jsonValue("1"))
	r.record(lease, "a", jsonValue("1"))
	must(r, r.agent.FinishStep, failure(lease, "z", &pb.Error{Code: "declined"}))
	r.begin(plain(lease, "just begun"))
	for _, size := range []uint32{0, 1, 3} {
		r.equal(r.stepIDs(&pb.ListStepsRequest{WorkflowId: "w", PageSize: size}), []string{"z", "b", "a", "just begun"})
		r.equal(r.stepIDs(&pb.ListStepsRequest{
			WorkflowId: "w",
			PageSize:   size,
			State:      pb.StepState_STEP_STATE_SUCCEEDED,
		}), []string{"b", "a"})
		events := r.history("w", size)
		r.equal(uint64(len(events)), r.workflow("w").GetSequence())
		for i, e := range events {
			r.equal(e.GetSequence(), uint64(i+1))
			if opened := e.GetChange().GetExecutionOpened(); len(opened.GetLeaseSalt())+len(opened.GetLeaseSha256()) > 0 {
				t.Error("the history shows what the lease is made from")
			}
		}
	}
}

func TestADefaultClientReadsTheLargestValuesThatWereAccepted(t *testing.T) {
	r := newRig(t)
	value := make([]byte, 3<<20)
	id, step := long(256), long(2048)
	lease := must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{
		WorkflowId: id,
		Input:      dataValue(value),
		Labels:     labels(16, 256),
	}).GetLease()
	r.record(lease, step, dataValue(value))
	whole := func(v *pb.Value) {
		t.Helper()
		if got := r.bytesOf(id, v); !slices.Equal(got, value) {
			t.Errorf("a value reads as %d bytes", len(got))
		}
	}
	whole(r.replay(plain(lease, step)))
	whole(r.step(id, step).GetResult())
	must(r, r.agent.ReadOutcomes, &pb.ReadOutcomesRequest{Lease: lease})
	for _, reply := range r.attach().batch(beginCall(1, plain(lease, step)), beginCall(2, plain(lease, step))) {
		whole(reply.GetBeginStep().GetRecorded().GetResult())
	}
	must(r, r.agent.CloseWorkflow, completion(lease, dataValue(value)))
	got := must(r, r.operator.GetWorkflow, &pb.GetWorkflowRequest{WorkflowId: id})
	whole(got.GetInput())
	whole(got.GetResult())
}

func TestADefaultClientReadsListsOfTheLargestItems(t *testing.T) {
	r := newRig(t)
	const steps, workflows = 1000, 500 // each list is over 4 MiB
	s := r.attach()
	lease := s.open("w")
	var ids []string
	for i := range steps {
		ids = append(ids, fmt.Sprintf("%02048d", i))
	}
	for some := range slices.Chunk(ids, 100) {
		var calls []*pb.Call
		for i, id := range some {
			req := success(lease, id, dataValue(make([]byte, 1000)))
			req.Attempt, req.ParentStepId, req.InputHash = 1, long(2048), make([]byte, 64)
			calls = append(calls, finishCall(uint64(i), req))
		}
		s.batch(calls...)
	}
	outcomes := 0
	for req := (&pb.ReadOutcomesRequest{Lease: lease}); ; {
		page := must(r, r.agent.ReadOutcomes, req)
		outcomes += len(page.GetSteps())
		req.FromSequence = page.GetNextSequence()
		if req.GetFromSequence() == 0 {
			break
		}
	}
	r.equal(outcomes, steps)
	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{
		Lease:         lease,
		FailedStepIds: ids,
		Outcome:       &pb.CloseWorkflowRequest_Error{Error: &pb.Error{Message: long(16 << 10)}},
	})

	r.equal(len(r.stepIDs(&pb.ListStepsRequest{WorkflowId: "w", PageSize: 1000})), steps)
	r.equal(uint64(len(r.history("w", 1000))), r.workflow("w").GetSequence())
	_, err := drain(must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 1}))
	r.ok(err)

	for i := range workflows {
		must(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: fmt.Sprint(i), Labels: labels(16, 256)})
	}
	r.equal(len(r.list(&pb.ListWorkflowsRequest{PageSize: 1000})), workflows+1)
}
