package sidecar_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

// Whatever was accepted must be readable within gRPC's default of 4 MiB. Even at
// its quick size, each test has more to read than that.

// padded returns a distinct name of the given length.
func padded(i, length int) string { return long(length-4) + fmt.Sprintf("%04d", i) }

// longSnapshots returns as many snapshots as a checkpoint takes, with the longest names.
func (r *rig) longSnapshots() (all []*pb.Snapshot) {
	ref := r.snapshot("dir").GetBlob()
	for i := range 16 {
		all = append(all, &pb.Snapshot{Environment: padded(i, 256), Blob: ref, Directory: []byte(long(4096))})
	}
	return all
}

// wideEvidence has every key that evidence may have, and more in each than a ledger shows.
func wideEvidence(first int) map[string]string {
	evidence := map[string]string{}
	for i := range 32 {
		evidence[padded(first+i, 256)] = long(201)
	}
	return evidence
}

// beginLongSteps begins 100 guarded steps with the longest IDs.
func (r *rig) beginLongSteps(lease string) {
	var calls []*pb.Call
	for i := range 100 {
		req := guarded(lease, padded(1000+i, 2048))
		req.ParentStepId, req.InputHash = long(2048), make([]byte, 64)
		calls = append(calls, beginCall(uint64(i), req))
	}
	for _, reply := range r.attach().batch(calls...) {
		r.equal(reply.GetBeginStep().GetExecute().GetAttempt(), uint32(1))
	}
}

func TestADefaultClientLoadsTheLargestStateWithEveryNoteAndUncertainStep(t *testing.T) {
	r := newRig(t)
	state := make([]byte, 3<<20)
	req := marking(r.open("w"), "c")
	req.State, req.Evidence = dataValue(state), map[string]string{"k": long(64<<10 - 1)}
	r.save(req)
	var notes []string
	for i := range scaled(36, 101) {
		back := rewinding("c")
		back.Terms.Note = padded(i, 16<<10)
		must(r, r.operator.RewindWorkflow, back)
		notes = append(notes, back.GetTerms().GetNote())
	}
	notes = notes[max(0, len(notes)-100):]
	lease := r.open("w")
	r.equal(slices.Equal(must(r, r.agent.SaveCheckpoint, marking(lease, "c")).GetNotes(), notes), true)
	r.beginLongSteps(lease)
	r.release(lease)

	for _, got := range []*pb.LoadCheckpointResponse{must(r, r.agent.LoadCheckpoint, loading("w")),
		r.attach().call(callOf(loading("w"))).GetLoadCheckpoint()} {
		r.equal(bytes.Equal(r.bytesOf("w", got.GetState()), state), true)
		r.equal(slices.Equal(got.GetNotes(), notes), true)
		r.equal(len(got.GetUncertainSteps()), 100)
	}
	dry := rewinding("c")
	dry.Terms.DryRun = true
	cut := must(r, r.operator.RewindWorkflow, dry).GetCut()
	r.equal([]any{len(cut.GetSteps()), len(cut.GetEffects()), cut.GetObstacle()}, []any{100, 100, pb.Obstacle_OBSTACLE_UNSETTLED})
}

func TestADefaultClientLoadsPastTheLargestRejectedCheckpoints(t *testing.T) {
	r := newRig(t)
	r.save(saving(jsonValue("1")))
	req := saving(nil)
	req.Snapshots, req.LastCompletedStep = r.longSnapshots(), long(2048)
	skipped := scaled(60, 100)
	for range skipped {
		must(r, r.operator.AuditCheckpoint, auditing(fmt.Sprint(r.save(req).GetNumber()), false))
	}
	got := must(r, r.agent.LoadCheckpoint, loading("w"))
	r.equal([]any{got.GetState(), len(got.GetSkipped())}, []any{jsonValue("1"), skipped})
}

func TestADefaultClientReadsTheFullestLedger(t *testing.T) {
	r := newRig(t)
	var plan []*pb.PlannedCheckpoint
	for i := range scaled(36, 100) {
		plan = append(plan, &pb.PlannedCheckpoint{Name: padded(i, 256), RequiredEvidence: []string{padded(0, 256)}})
	}
	must(r, r.agent.DeclarePlan, planning(plan...))
	lease, snapshots := r.open("w"), r.longSnapshots()
	n := scaled(36, 120)
	for i := range n {
		saved := r.save(&pb.SaveCheckpointRequest{
			Lease:             lease,
			StepId:            padded(i, 2048),
			Name:              padded(i, 256),
			LastCompletedStep: long(2048),
			Turn:              &pb.Turn{LoopId: long(2048), Number: uint64(i)},
			Evidence:          wideEvidence(0),
			Snapshots:         snapshots,
		})
		audit := auditing(fmt.Sprint(saved.GetNumber()), true)
		audit.Finding.Evidence = wideEvidence(32)
		must(r, r.operator.AuditCheckpoint, audit)
	}
	r.beginLongSteps(lease)
	r.release(lease)

	listed := r.checkpoints(&pb.ListCheckpointsRequest{WorkflowId: "w", PageSize: 1000})
	r.equal([]int{len(listed), len(listed[0].GetEvidence()), len(listed[0].GetSnapshots())}, []int{n, 64, 16})
	r.equal(uint64(len(r.history("w", 1000))), r.workflow("w").GetSequence())
	ledger := r.ledger("w")
	r.equal([]int{len(ledger.GetCheckpoints()), len(ledger.GetUncertainSteps()), int(ledger.GetTrusted().GetNumber())}, []int{n, 100, n})
}

func TestADefaultClientReadsTheLargestValuesOfMemoryInTheFeed(t *testing.T) {
	r := newRig(t)
	var values []string
	for i := range 5 {
		values = append(values, `"`+padded(i, 1<<20-2-i%2*10_000)+`"`) // every other one leaves a little room in a message
		r.write(put(long(1024), values[i]))
	}
	r.equal(slices.Equal(each(r.changes(0), (*pb.Memory).GetJson), values), true)
	r.equal(r.get(long(1024)).GetJson() == values[4], true)
}

func TestAnApproverCanReadTheLargestDiffs(t *testing.T) {
	list := func(item string) string { return "[" + strings.Repeat(item+",", 5000) + item + "]" }
	for name, c := range map[string]struct{ before, after string }{
		"that escaping doubles":   {`["` + strings.Repeat("\u2028", 349_000) + `"]`, `["` + strings.Repeat("\u2029", 349_000) + `"]`},
		"with a long key in each": {`{"` + long(1<<19) + `":` + list("0") + "}", `{"` + long(1<<19) + `":` + list("1") + "}"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write(put("k", c.before))
			r.govern(true)
			staged := r.write(put("k", c.after))
			action := must(r, r.operator.GetApproval, &pb.GetApprovalRequest{ApprovalId: staged.GetApprovalId()}).GetAction()
			var shown struct {
				Diff []struct{ Old, Value json.RawMessage }
			}
			r.ok(json.Unmarshal(append([]byte(action.GetJson()), r.bytesOf(staged.GetWorkflowId(), action)...), &shown))
			r.equal(len(shown.Diff), 1)
			r.equal(len(shown.Diff[0].Old) > 1<<19 && len(shown.Diff[0].Value) > 1<<19, true)
			must(r, r.operator.DecideApproval, deciding(staged.GetApprovalId(), yes))
			r.equal(r.get("k").GetJson() == c.after, true)
		})
	}
}
