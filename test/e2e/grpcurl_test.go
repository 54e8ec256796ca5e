package e2e

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
)

func TestGrpcurlRecordsReplaysAndInspectsAStep(t *testing.T) {
	t.Parallel()
	s := startSidecar(t)
	call := func(reply proto.Message, method, request string, args ...any) {
		t.Helper()
		cmd := command(nil, grpcurlBinary(t), "-plaintext", "-d", fmt.Sprintf(request, args...), s.addr, "stepkeep.v1."+method)
		check(t, protojson.Unmarshal([]byte(start(t, cmd).exits(0)), reply))
	}
	var opened pb.OpenWorkflowResponse
	var verdict pb.BeginStepResponse
	begin := func() {
		call(&opened, "AgentService/OpenWorkflow", `{"workflow_id": "job"}`)
		call(&verdict, "AgentService/BeginStep", `{"lease": %q, "step_id": "plan"}`, opened.GetLease())
	}
	const result = `{"b": 12345678901234567890,  "a": "é"}` // any re-encoding would change it

	begin()
	wantEqual(t, "the first attempt", verdict.GetExecute().GetAttempt(), 1)
	key := verdict.GetExecute().GetIdempotencyKey()
	call(&pb.FinishStepResponse{}, "AgentService/FinishStep", `{"lease": %q, "step_id": "plan", "result": {"json": %q}}`,
		opened.GetLease(), result)
	call(&pb.CloseWorkflowResponse{}, "AgentService/CloseWorkflow", `{"lease": %q}`, opened.GetLease())
	s.kill()
	s.serve()

	begin()
	wantEqual(t, "the replayed result", verdict.GetRecorded().GetResult().GetJson(), result)
	var step pb.GetStepResponse
	call(&step, "OperatorService/GetStep", `{"workflow_id": "job", "step_id": "plan"}`)
	wantEqual(t, "the inspected result", step.GetResult().GetJson(), result)
	wantEqual(t, "the inspected key", step.GetStep().GetIdempotencyKey(), key)
}

func TestGrpcurlDescribeShowsTheComments(t *testing.T) {
	t.Parallel()
	s := startSidecarAt(t, "127.0.0.1:0")
	for symbol, comment := range map[string]string{
		"AgentService":     "// Records how an attempt ended.",
		"OperatorService":  "// Settles an uncertain, failed or mismatched step.",
		"BeginStepRequest": "// The lease, from OpenWorkflow.",
	} {
		wantText(t, start(t, command(nil, grpcurlBinary(t), "-plaintext", s.addr, "describe", "stepkeep.v1."+symbol)).exits(0), comment)
	}
}
