package sidecar_test

import (
	"net"
	"testing"
	"time"

	health "google.golang.org/grpc/health/grpc_health_v1"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
)

func TestCloseEndsWhateverPeersKeepOpen(t *testing.T) {
	t.Parallel() // it waits out the drain
	r := newRig(t)
	silent, err := net.Dial("tcp", r.sidecar.Addr()) // it never says a word
	r.ok(err)
	defer silent.Close()
	_, err = silent.Read(make([]byte, 1))
	r.ok(err)

	s := r.attach()
	lease := s.open("w")
	s.send(awaitCall(1, "w"))
	r.record(lease, "large", dataValue(make([]byte, 200<<10)))
	deaf := r.attach() // it never reads its replies
	for id := range uint64(50) {
		deaf.send(beginCall(id, plain(lease, "large")))
	}
	upload, err := r.agent.WriteBlob(r.ctx)
	r.ok(err)
	r.ok(upload.Send(&pb.WriteBlobRequest{WorkflowId: "w", Data: []byte("never finished")}))
	watch := must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w"})
	r.news(watch)
	healthWatch := must(r, health.NewHealthClient(r.conn).Watch, &health.HealthCheckRequest{})
	_, err = healthWatch.Recv()
	r.ok(err)

	closed := make(chan error, 1)
	go func() { closed <- r.sidecar.Close() }()
	select {
	case err := <-closed:
		r.ok(err)
	case <-time.After(poll.Patience):
		t.Fatal("Close hangs")
	}
	_, err = drain(watch)
	r.refused(err, unavailable, "stopping")
	_, err = drain(s)
	r.refused(err, unavailable, "stopping")
	last, err := healthWatch.Recv()
	r.ok(err)
	r.equal(last.GetStatus(), health.HealthCheckResponse_NOT_SERVING)
}

func TestCloseLetsACallUnderWayFinishAndCountsNoCrash(t *testing.T) {
	r := newRig(t)
	s := r.attach()
	lease := s.open("w")
	s.batch(beginCall(1, guarded(lease, "pay")), beginCall(2, plain(lease, "running")))
	watch := must(r, r.operator.WatchWorkflow, &pb.WatchWorkflowRequest{WorkflowId: "w"})
	r.news(watch)

	held, release := r.holdSyncs()
	s.send(finishCall(3, success(lease, "pay", jsonValue("1"))))
	held()
	closed := make(chan error, 1)
	go func() { closed <- r.sidecar.Close() }()
	_, err := drain(watch)
	r.refused(err, unavailable)
	release()
	r.equal(s.next().GetReplies()[0].GetFinishStep().GetState(), pb.StepState_STEP_STATE_SUCCEEDED)
	r.ok(<-closed)

	r.restart()
	r.equal(r.workflow("w").GetCrashes(), uint32(0))
	r.equal(r.step("w", "running").GetStep().GetState(), pb.StepState_STEP_STATE_RUNNING)
	r.equal(r.replay(guarded(lease, "pay")), jsonValue("1"))
}
