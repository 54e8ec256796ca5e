package sidecar_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// savingPair returns a save of a "page" and its "index", if the last index came from the request named after.
func savingPair(requestID, after string) *pb.SaveCheckpointRequest {
	req := saving(dataValue(noise(1, 10<<10)))
	req.Name = "page"
	req.RequestId = requestID
	req.IfNewest = new(uint32(math.MaxUint32))
	req.IfRequestIds = map[string]string{"index": after}
	req.Follower = &pb.Follower{Name: "index", State: dataValue([]byte(requestID))}
	return req
}

func TestACheckpointAndItsFollowerAreSavedOnceAndSurviveAPowerLoss(t *testing.T) {
	r := newRig(t)
	req := savingPair("first", "")
	repeat(r, &r.agent, pb.AgentServiceClient.SaveCheckpoint, req)
	r.losePower()
	r.equal(r.workflow("w").GetCheckpoint(), uint32(2))
	r.equal(must(r, r.agent.LoadCheckpoint, loading("w")).GetState(), req.GetFollower().GetState())
	page := &pb.LoadCheckpointRequest{WorkflowId: "w", Checkpoint: "page", IfRequestIds: map[string]string{"index": "first"}}
	r.equal(must(r, r.agent.LoadCheckpoint, page).GetState(), req.GetState())
	r.wantWhole()
}

func TestAConditionOnRequestIDsFailsInAWorkflowThatWasMadeAnew(t *testing.T) {
	r := newRig(t)
	r.save(savingPair("old", ""))
	must(r, r.operator.CancelWorkflow, &pb.CancelWorkflowRequest{WorkflowId: "w"})
	must(r, r.operator.DeleteWorkflow, &pb.DeleteWorkflowRequest{WorkflowId: "w"})
	r.refused(try(r, r.agent.SaveCheckpoint, savingPair("late", "old")), conflict, "not the one expected")
	r.save(savingPair("new", ""))
	r.refused(try(r, r.agent.SaveCheckpoint, savingPair("late", "old")), conflict, "not the one expected")
	r.equal(r.workflow("w").GetCheckpoint(), uint32(2))
}

func TestAFollowerThatIsRefusedTakesItsCheckpointWithIt(t *testing.T) {
	r := newRig(t)
	lease := must(r, r.agent.OpenWorkflow, opening("w")).GetLease()
	must(r, r.agent.SaveCheckpoint, &pb.SaveCheckpointRequest{Lease: lease, StepId: "#3"})
	must(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease})
	r.refused(try(r, r.agent.SaveCheckpoint, savingPair("pair", "")), conflict, `has a step "#3"`)
	r.equal(r.workflow("w").GetCheckpoint(), uint32(1))
	r.equal(must(r, r.agent.SaveCheckpoint, saving(nil)).GetCheckpoint().GetNumber(), uint32(2))
	r.wantWhole()
}

func TestAStateOfOver4KiBComesAsABlobOnRequest(t *testing.T) {
	r := newRig(t)
	req := savingPair("first", "")
	r.save(req)
	load := &pb.LoadCheckpointRequest{WorkflowId: "w", StateAsBlob: true}
	r.equal(must(r, r.agent.LoadCheckpoint, load).GetState(), req.GetFollower().GetState())
	load.Checkpoint = "page"
	digest := sha256.Sum256(req.GetState().GetData())
	r.equal(must(r, r.agent.LoadCheckpoint, load).GetState().GetBlob(), &pb.BlobRef{Sha256: digest[:], Size: 10 << 10})
}

func TestMalformedConditionsAndFollowersAreRefused(t *testing.T) {
	r := newRig(t)
	type request = *pb.SaveCheckpointRequest
	for message, spoil := range map[string]func(request){
		"needs an if_newest of 4294967295": func(req request) { req.IfNewest = nil },
		"follower needs if_request_ids":    func(req request) { req.IfRequestIds = nil },
		"cannot complete the workflow":     func(req request) { req.Complete = true },
		`"7" would be taken for another`:   func(req request) { req.IfRequestIds["7"] = "" },
		`"8" would be taken for another`:   func(req request) { req.Follower.Name = "8" },
		"follower.state cannot be a delta": func(req request) { req.Follower.State.Delta = &pb.Delta{} },
		"are for a call with no lease":     func(req request) { req.WorkflowId, req.Lease, req.StepId = "", "lease", "c" },
	} {
		req := savingPair("pair", "")
		spoil(req)
		r.refused(try(r, r.agent.SaveCheckpoint, req), invalid, message)
	}

	load := &pb.LoadCheckpointRequest{WorkflowId: "w", IfRequestIds: map[string]string{"index": strings.Repeat("x", 257)}}
	r.refused(try(r, r.agent.LoadCheckpoint, load), overLimit, "a request ID in if_request_ids")
	for i := range 16 {
		load.IfRequestIds[fmt.Sprint("name ", i)] = ""
	}
	r.refused(try(r, r.agent.LoadCheckpoint, load), overLimit, "names in if_request_ids")
}
