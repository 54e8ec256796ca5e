package sidecar_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestWhatACallSaysOfItsReplayIsChecked(t *testing.T) {
	withRunningStep(t, func(r *rig, lease string) {
		begin := func(req *pb.BeginStepRequest) error {
			req.Lease, req.StepId = lease, "next"
			return try(r, r.agent.BeginStep, req)
		}
		open := func(changes *pb.CodeChanges) error {
			return try(r, r.agent.OpenWorkflow, &pb.OpenWorkflowRequest{WorkflowId: "other", Changes: changes})
		}
		rename := func(from, to string) error {
			return open(&pb.CodeChanges{Renamed: []*pb.Rename{{From: from, To: to}}})
		}
		fail := func(chain ...*pb.ErrorLink) error {
			return try(r, r.agent.FinishStep, failure(lease, "s", &pb.Error{Chain: chain}))
		}
		resolve := func(from string) error {
			return try(r, r.operator.ResolveStep, &pb.ResolveStepRequest{
				WorkflowId: "w",
				StepId:     "s",
				Resolution: &pb.ResolveStepRequest_RenamedFrom{RenamedFrom: from},
			})
		}
		tooMany := slices.Repeat([]string{"s"}, 101)
		longHash := success(lease, "s", jsonValue("1"))
		longHash.MatchHash = make([]byte, 65)

		for _, c := range []struct {
			err     error
			want    refusalKind
			mention string
		}{
			{begin(&pb.BeginStepRequest{MatchHash: make([]byte, 65)}), overLimit, "match_hash is 65 bytes"},
			{try(r, r.agent.FinishStep, longHash), overLimit, "match_hash is 65 bytes"},
			{begin(&pb.BeginStepRequest{InputFields: slices.Repeat([]*pb.InputField{{}}, 129)}), overLimit, "input fields"},
			{begin(&pb.BeginStepRequest{InputFields: []*pb.InputField{{Path: long(257)}}}), overLimit, "the path of an input field"},
			{begin(&pb.BeginStepRequest{CallSite: &pb.CallSite{Frames: slices.Repeat([]*pb.CallFrame{{}}, 9)}}), overLimit, "call frames"},
			{begin(&pb.BeginStepRequest{UnreachedStepIds: tooMany}), overLimit, "unreached step IDs"},
			{begin(&pb.BeginStepRequest{UnreachedStepIds: []string{""}}), invalid, "step ID is empty"},
			{try(r, r.agent.CloseWorkflow, &pb.CloseWorkflowRequest{Lease: lease, UnreachedStepIds: tooMany}), overLimit,
				"unreached step IDs"},
			{begin(&pb.BeginStepRequest{CutOff: &pb.Error{}}), invalid, `"timeout" or "canceled"`},
			{begin(&pb.BeginStepRequest{CutOff: &pb.Error{Code: "timeout", Message: long(16<<10 + 1)}}), overLimit, "the error's message"},
			{begin(&pb.BeginStepRequest{CutOffIn: durationpb.New(-time.Second)}), invalid, "cut_off_in"},
			{fail(slices.Repeat([]*pb.ErrorLink{{}}, 17)...), overLimit, "links of an error's chain"},
			{fail(&pb.ErrorLink{Message: long(40 << 10)}, &pb.ErrorLink{Types: []string{long(40 << 10)}}), overLimit, "the error's chain"},
			{fail(&pb.ErrorLink{Types: make([]string, 64<<10+1)}), overLimit, "the error's chain"},
			{fail(&pb.ErrorLink{FieldsJson: "{"}), invalid, "fields_json"},
			{try(r, r.agent.FinishStep, success(lease, "s", hinted(jsonValue("1"), long(256<<10+1)))), overLimit, "result.hints"},
			{open(&pb.CodeChanges{Removed: tooMany[:65]}), overLimit, "renamed and removed steps"},
			{open(&pb.CodeChanges{Removed: []string{""}}), invalid, "the name of a removed step is empty"},
			{rename("old", ""), invalid, "the new name of a renamed step is empty"},
			{rename(long(257), "new"), overLimit, "the old name of a renamed step"},
			{rename("old-*", "new"), invalid, "does not have as many *"},
			{resolve(""), invalid, "the resolution is missing"},
			{resolve(long(2049)), overLimit, "renamed_from"},
		} {
			r.refused(c.err, c.want, c.mention)
		}
	})
}
