package sidecartest

import (
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/blob"
	"github.com/stepkeep/stepkeep/internal/limit"
)

// expandResults replaces the steps' results that are deltas with their whole values. The tap
// keeps results for a resolution, which takes no delta, and for a later run, which may lack the base.
func (s *tappedStream) expandResults(req *pb.AttachRequest) {
	for _, call := range req.GetCalls() {
		finish := call.GetFinishStep()
		if finish.GetResult().GetDelta() == nil {
			continue
		}
		// After an error the delta is left for the sidecar to judge.
		if whole, err := s.expand(finish.GetResult(), limit.Inline-proto.Size(req)); err == nil {
			finish.Outcome = &pb.FinishStepRequest_Result{Result: whole}
		}
	}
}

// expand returns the value that a delta makes. It uploads a value of more than room bytes.
func (s *tappedStream) expand(v *pb.Value, room int) (*pb.Value, error) {
	base, err := blob.Read(s.ctx, s.agent, checkedID, v.GetDelta().GetBase())
	if err != nil {
		return nil, err
	}
	var whole []byte
	for _, part := range v.GetDelta().GetParts() {
		whole = append(whole, base[part.GetOffset():part.GetOffset()+part.GetLength()]...)
		whole = append(whole, part.GetData()...)
	}
	switch isJSON := v.GetBlob().GetJson(); {
	case len(whole) > room:
		return blob.Write(s.ctx, s.agent, checkedID, whole, isJSON)
	case isJSON:
		return &pb.Value{Kind: &pb.Value_Json{Json: string(whole)}}, nil
	}
	return &pb.Value{Kind: &pb.Value_Data{Data: whole}}, nil
}
