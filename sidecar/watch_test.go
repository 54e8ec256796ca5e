package sidecar_test

import (
	"fmt"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func (r *rig) news(watch pb.OperatorService_WatchWorkflowClient) *pb.WatchWorkflowResponse {
	r.Helper()
	news, err := watch.Recv()
	r.ok(err)
	return news
}

func TestAWatcherSeesProgressAsItIsReported(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	watch := must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w"})
	r.equal(r.news(watch), &pb.WatchWorkflowResponse{Workflow: r.workflow("w")})

	progress := &pb.Progress{Done: 40, Total: 60, Note: "reading"}
	must(r, r.agent.ReportProgress, &pb.ReportProgressRequest{Lease: lease, Progress: progress})
	news := r.news(watch)
	r.equal(news.GetWorkflow().GetProgress(), progress)
	r.equal(news.GetEvents()[0].GetChange().GetProgress(), progress)
}

func TestAWatcherThatDoesNotReadHoldsUpNothingAndMissesNothing(t *testing.T) {
	r := newRig(t)
	lease := r.open("w")
	watch := must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w", FromSequence: 2})
	for i := range 200 { // more than the stream's window holds
		r.record(lease, fmt.Sprintf("%02000d", i), jsonValue("1"))
	}
	r.complete(lease)

	all, err := drain(watch)
	r.ok(err)
	var events []*pb.Event
	for _, news := range all {
		events = append(events, news.GetEvents()...)
	}
	r.equal(events, r.history("w", 0)[1:])
	r.equal(all[len(all)-1].GetWorkflow().GetState(), stateCompleted)
}

func TestWatchingAnEndedOrUnknownWorkflowEndsAtOnce(t *testing.T) {
	r := newRig(t)
	r.complete(r.open("w"))
	all, err := drain(must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w"}))
	r.ok(err)
	r.equal(all, []*pb.WatchWorkflowResponse{{Workflow: r.workflow("w")}})

	_, err = drain(must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "unknown"}))
	r.refused(err, notFound, `"unknown"`)
}
