package rpc

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/stepkeep/stepkeep/client"
	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/testing/poll"
	"github.com/stepkeep/stepkeep/internal/testing/relay"
)

func (r *room) count() (holders, waiters int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.holders), len(r.waiters)
}

func (f *fixture) awaitRoom(r *room, holders, waiters int) {
	f.Helper()
	poll.Until(f, "the calls hold or await their places", func() bool {
		h, w := r.count()
		return h == holders && w == waiters
	})
}

func largeStart(id string) *pb.StartWorkflowRequest {
	return &pb.StartWorkflowRequest{WorkflowId: id, Name: "job", Input: &pb.Value{Kind: &pb.Value_Data{Data: bytes.Repeat([]byte(id), 1<<20)}}}
}

func TestALargeRequestIsReadOnlyWhenThereIsRoomAndASmallOneAtOnce(t *testing.T) {
	f := start(t, nil)
	agent := f.as("agent")
	all, err := f.server.intake.enter(f.ctx, maxIntake, &progress{})
	f.ok(err)
	var calls sync.WaitGroup
	calls.Go(func() { must(agent, agent.StartWorkflow, largeStart("a")) })
	calls.Go(func() { f.ok(f.as("agent").sdk.Start(f.ctx, "job", "b", strings.Repeat("b", 400<<10))) })
	f.awaitRoom(f.server.intake, 1, 2)
	f.ok(agent.sdk.Start(f.ctx, "job", "small", nil))

	all.leave()
	calls.Wait()
	f.awaitRoom(f.server.intake, 0, 0)
}

func TestARequestThatStallsHalfwayLosesItsPlaceToAnother(t *testing.T) {
	f := start(t, nil, func(s *Server) { s.intake = newRoom(3 << 19) })
	direct := f.as("agent")
	network := relay.Start(t, f.addr)
	f.addr = network.Addr()
	stalling := f.as("agent")
	must(stalling, stalling.GetCaller, &pb.GetCallerRequest{})
	network.StallAfter(500 << 10)
	ctx, giveUp := context.WithCancel(f.ctx)
	var stalled sync.WaitGroup
	stalled.Go(func() { _, _ = stalling.StartWorkflow(ctx, largeStart("a")) })
	f.awaitRoom(f.server.intake, 1, 0)

	must(direct, direct.StartWorkflow, largeStart("b"))
	giveUp()
	network.Cut()
	stalled.Wait()
}

func TestStalledUploadsHoldUpNoResult(t *testing.T) {
	const crowd = 10 * maxTransfers
	f := start(t, nil)
	stalling := f.as("agent")
	for range crowd {
		upload, err := stalling.WriteBlob(f.ctx)
		f.ok(err)
		f.ok(upload.Send(&pb.WriteBlobRequest{WorkflowId: "stalled", Data: []byte("part")}))
	}
	f.awaitRoom(f.server.transfers, maxTransfers, crowd-maxTransfers)

	_, err := client.Execute(f.ctx, f.as("agent").sdk, "job", func(ctx context.Context) (any, error) {
		_, err := client.Run(ctx, "large", func(context.Context) ([]byte, error) { return make([]byte, 4<<20), nil })
		return nil, err
	})
	f.ok(err)
	if _, waiters := f.server.transfers.count(); waiters == 0 {
		t.Error("the result waited for its turn behind every stalled upload")
	}
}
