package rpc

import (
	"cmp"
	"crypto/sha256"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
	"github.com/stepkeep/stepkeep/internal/refusal"
	"github.com/stepkeep/stepkeep/sidecar/internal/jsoncheck"
)

// The validate files refuse a request that is malformed or past a limit, so the rules need not.
// This one has the checks of single fields. The engine checks leases, since it has to parse them.

const maxDuration = 100 * 365 * 24 * time.Hour

func invalid(format string, args ...any) error {
	return refusal.New(pb.Reason_REASON_INVALID, format, args...)
}

// alwaysValid is the validation of a request that has nothing to check here.
func alwaysValid[Req any](Req) error { return nil }

func optionalWorkflowID[Req interface{ GetWorkflowId() string }](req Req) error {
	return limit.Text("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
}

func workflowID[Req interface{ GetWorkflowId() string }](req Req) error {
	return limit.ID("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
}

func stepID[Req interface{ GetStepId() string }](req Req) error {
	return limit.ID("step ID", req.GetStepId(), limit.StepID)
}

func parentID(req interface {
	GetStepId() string
	GetParentStepId() string
},
) error {
	if req.GetParentStepId() == req.GetStepId() {
		return invalid("step %q cannot be its own parent", req.GetStepId())
	}
	return limit.Text("parent step ID", req.GetParentStepId(), limit.StepID)
}

func stepIDs(ids []string) error {
	err := limit.Count("step IDs", len(ids), limit.FailedSteps)
	for _, id := range ids {
		if err != nil {
			break
		}
		err = limit.ID("step ID", id, limit.StepID)
	}
	return err
}

func requestID(req interface{ GetRequestId() string }) error {
	return limit.Text("request_id", req.GetRequestId(), limit.Name)
}

func inputHash(req interface{ GetInputHash() []byte }) error {
	return limit.Size("input_hash", len(req.GetInputHash()), limit.Hash)
}

func note(field, s string) error { return limit.Size(field, len(s), limit.Note) }

func enum[E ~int32](field string, e E, names map[int32]string) error {
	if _, ok := names[int32(e)]; !ok {
		return invalid("%s %d is unknown", field, e)
	}
	return nil
}

func duration(field string, d *durationpb.Duration, least, most time.Duration) error {
	if d != nil && (!d.IsValid() || d.AsDuration() < least || d.AsDuration() > most) {
		return invalid("%s is %v, and must be from %v to %v", field, d.AsDuration(), least, most)
	}
	return nil
}

func retryPolicy(p *pb.RetryPolicy) error {
	if m := p.GetMultiplier(); m != 0 && (m < 1 || math.IsNaN(m) || math.IsInf(m, 0)) {
		return invalid("the retry multiplier is %v, and must be a number of at least 1", m)
	}
	return cmp.Or(duration("initial_delay", p.GetInitialDelay(), 0, maxDuration), duration("max_delay", p.GetMaxDelay(), 0, maxDuration))
}

func value(field string, v *pb.Value) error {
	if v.GetDelta() != nil {
		return invalid("%s cannot be a delta; send the whole value", field)
	}
	return wholeValue(field, v)
}

// wholeValue checks all of a value but its delta.
func wholeValue(field string, v *pb.Value) error {
	size := len(v.GetJson()) + len(v.GetData())
	if err := limit.Size(field, size, limit.Inline); err != nil {
		return refusal.New(pb.Reason_REASON_LIMIT, "%v for one message; send it with WriteBlob", err)
	}
	if err := limit.Size(field+".hints", len(v.GetHints()), limit.Hints); err != nil {
		return err
	}
	switch kind := v.GetKind().(type) {
	case *pb.Value_Json:
		return checkJSON(field+".json", kind.Json)
	case *pb.Value_Blob:
		return blob(field+".blob", kind.Blob)
	}
	return nil
}

func blob(field string, b *pb.BlobRef) error {
	if len(b.GetSha256()) != sha256.Size {
		return invalid("%s.sha256 is %d bytes, not %d", field, len(b.GetSha256()), sha256.Size)
	}
	if b.GetJson() && b.GetSize() == 0 { // An empty value needs no upload, so nothing else checks it.
		return invalid("%s is not JSON: it is empty", field)
	}
	return limit.Size(field, b.GetSize(), limit.Value)
}

func failure(e *pb.Error) error {
	err := cmp.Or(
		limit.Text("the error's code", e.GetCode(), limit.Name),
		limit.Size("the error's message", len(e.GetMessage()), limit.ErrorMessage),
		limit.Size("details_json", len(e.GetDetailsJson()), limit.ErrorDetails),
		errorChain(e.GetChain()),
	)
	if cause := e.GetCause(); cause.GetError().GetCause() != nil {
		return invalid("an error's cause cannot have a cause of its own")
	} else if cause != nil {
		err = cmp.Or(err, stepID(cause), failure(cause.GetError()))
	}
	if err == nil && e.GetDetailsJson() != "" {
		return checkJSON("details_json", e.GetDetailsJson())
	}
	return err
}

func checkJSON(field, document string) error {
	return notJSON(field, jsoncheck.Document(document))
}

func notJSON(field string, err error) error {
	if err != nil {
		return invalid("%s is not JSON: %v", field, err)
	}
	return nil
}
