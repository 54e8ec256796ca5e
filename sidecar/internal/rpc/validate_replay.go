package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// replayEvidence checks what a request says of its step, for a replay to be compared with.
func replayEvidence(req *pb.BeginStepRequest) error {
	err := cmp.Or(matchHash(req), unreached(req),
		limit.Count("input fields", len(req.GetInputFields()), limit.InputFields),
		limit.Count("call frames", len(req.GetCallSite().GetFrames()), limit.CallFrames))
	for _, field := range req.GetInputFields() {
		err = cmp.Or(err, limit.Size("the path of an input field", len(field.GetPath()), limit.Name))
	}
	return err
}

func matchHash(req interface{ GetMatchHash() []byte }) error {
	return limit.Size("match_hash", len(req.GetMatchHash()), limit.Hash)
}

func unreached(req interface{ GetUnreachedStepIds() []string }) error {
	ids := req.GetUnreachedStepIds()
	return cmp.Or(limit.Count("unreached step IDs", len(ids), limit.Unreached), stepIDs(ids))
}

func cutOff(req *pb.BeginStepRequest) error {
	if why := req.GetCutOff(); why != nil && why.GetCode() != "timeout" && why.GetCode() != "canceled" {
		return invalid(`the code of cut_off must be "timeout" or "canceled"`)
	}
	return cmp.Or(failure(req.GetCutOff()), duration("cut_off_in", req.GetCutOffIn(), 0, maxDuration))
}

func errorChain(links []*pb.ErrorLink) error {
	err := limit.Count("links of an error's chain", len(links), limit.ErrorLinks)
	size := 0
	for _, link := range links {
		size += limit.LinkSize(link)
		if err == nil && link.GetFieldsJson() != "" {
			err = checkJSON("fields_json", link.GetFieldsJson())
		}
	}
	return cmp.Or(err, limit.Size("the error's chain", size, limit.ErrorChain))
}

func resolution(req *pb.ResolveStepRequest) error {
	hasValue := req.GetDone() != nil || req.GetFail() != nil || req.GetRenamedFrom() != ""
	hasFlag := req.GetRetry() || req.GetNew() || req.GetRemoved() || req.GetKeep() || req.GetRedo() || req.GetAcknowledge()
	if !hasValue && !hasFlag {
		return invalid(
			"the resolution is missing; set one of done, retry and fail, or after a mismatch one of renamed_from, new, removed, " +
				"keep and redo, or acknowledge")
	}
	return cmp.Or(value("done", req.GetDone()), failure(req.GetFail()), limit.Text("renamed_from", req.GetRenamedFrom(), limit.StepID))
}
