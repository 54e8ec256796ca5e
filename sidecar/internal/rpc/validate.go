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
)

const maxDuration = 100 * 365 * 24 * time.Hour

func invalid(format string, args ...any) error {
	return refusal.New(pb.Reason_REASON_INVALID, format, args...)
}

// validate refuses a request that is malformed or past a limit. A request that
// it does not know is refused too, so that no RPC goes unchecked. The engine
// checks leases, since it has to parse them.
func validate(request any) error {
	switch req := request.(type) {
	case *pb.OpenWorkflowRequest:
		return cmp.Or(workflowID(req), requestID(req), limit.Text("name", req.GetName(), limit.Name), limit.Text("owner", req.GetOwner(), limit.Name),
			limit.LabelSet(req.GetLabels()), inputHash(req), value("input", req.GetInput()), duration("lease_ttl", req.GetLeaseTtl(), limit.MinLeaseTTL, limit.MaxLeaseTTL),
			limit.Versions(req.GetVersion(), req.GetUpgradeFrom()), limit.Budgets(req.GetBudgets()), limit.CodeChanges(req.GetChanges()))
	case *pb.BeginStepRequest:
		return cmp.Or(stepID(req), requestID(req), inputHash(req), parentID(req), duration("timeout", req.GetTimeout(), 0, maxDuration), wait(req),
			replayEvidence(req), cutOff(req))
	case *pb.FinishStepRequest:
		if req.GetResult() == nil && req.GetError() == nil && !req.GetInterrupted() && req.GetUncertain() == "" && req.GetAudit() == nil {
			return invalid("the outcome is missing; set one of result, error, interrupted, uncertain and audit")
		}
		return cmp.Or(stepID(req), inputHash(req), parentID(req), value("result", req.GetResult()), failure(req.GetError()),
			limit.Size("uncertain", len(req.GetUncertain()), limit.ErrorMessage), retryPolicy(req.GetRetry()), review(req), audit(req.GetAudit()),
			limit.Text("race_winner", req.GetRaceWinner(), limit.StepID), matchHash(req))
	case *pb.CloseWorkflowRequest:
		if m := req.GetMismatch(); m != nil {
			return cmp.Or(limit.Text("step ID", m.GetStepId(), limit.StepID), limit.Size("the mismatch's message", len(m.GetMessage()), limit.Note))
		}
		return cmp.Or(value("result", req.GetResult()), failure(req.GetError()), stepIDs(req.GetFailedStepIds()), stepIDs(req.GetSuspend().GetStepIds()),
			note("the fault's message", req.GetEnvironmentFault().GetMessage()), unreached(req))
	case *pb.ReportProgressRequest:
		return limit.Size("note", len(req.GetProgress().GetNote()), limit.Name)
	case *pb.RenewLeaseRequest, *pb.ReadOutcomesRequest, *pb.BackupRequest, *pb.MarkCaughtUpRequest:
		return nil
	case *pb.AwaitStepRequest:
		return stepID(req)
	case *pb.StartWorkflowRequest:
		return cmp.Or(workflowID(req), requestID(req), inputHash(req), newWorkflow(req), startTime(req.GetStartTime()))
	case *pb.AwaitWorkRequest:
		return registrations(req.GetRegistrations())
	case *pb.SignalWorkflowRequest:
		return cmp.Or(workflowID(req), limit.ID("signal", req.GetSignal(), limit.Name), value("value", req.GetValue()),
			limit.Text("dedup_id", req.GetDedupId(), limit.Name))
	case *pb.RecordSpendRequest:
		return cmp.Or(stepID(req), requestID(req), limit.Amount(req.GetUnit(), req.GetAmount()))
	case *pb.ReadBlobRequest:
		return cmp.Or(workflowID(req), blob("blob", req.GetBlob()))

	case *pb.ListWorkflowsRequest:
		return cmp.Or(enum("state", req.GetState(), pb.WorkflowState_name), limit.Text("name", req.GetName(), limit.Name), limit.LabelSet(req.GetLabels()),
			limit.Text("id_contains", req.GetIdContains(), limit.WorkflowID))
	case *pb.ListStepsRequest:
		return cmp.Or(workflowID(req), enum("state", req.GetState(), pb.StepState_name))
	case *pb.GetStepRequest:
		return cmp.Or(workflowID(req), stepID(req))
	case *pb.ResolveStepRequest:
		return cmp.Or(resolution(req), workflowID(req), stepID(req), requestID(req), note("note", req.GetNote()))
	case *pb.ResumeWorkflowRequest:
		if req.GetKeepFailures() && len(req.GetStepIds()) > 0 {
			return invalid("keep_failures re-arms no step, so it cannot go with step_ids")
		}
		return cmp.Or(workflowID(req), requestID(req), stepIDs(req.GetStepIds()))
	case *pb.CancelWorkflowRequest:
		return cmp.Or(workflowID(req), note("reason", req.GetReason()))
	case *pb.SetBudgetRequest:
		return cmp.Or(workflowID(req), limit.Amount(req.GetUnit(), req.GetLimit()))
	case *pb.ListApprovalsRequest:
		return limit.Text("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
	case *pb.GetApprovalRequest:
		return limit.ID("approval_id", req.GetApprovalId(), limit.Name)
	case *pb.DecideApprovalRequest:
		return decision(req)
	case *pb.VerifyRequest:
		return limit.Text("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
	case *pb.AwaitWorkflowRequest, *pb.WriteBlobRequest, *pb.GetWorkflowRequest, *pb.ListEventsRequest, *pb.WatchWorkflowRequest,
		*pb.PauseWorkflowRequest, *pb.DeleteWorkflowRequest, *pb.GetLedgerRequest, *pb.GetRestoreRequest, *pb.ExportWorkflowRequest:
		return workflowID(req.(interface{ GetWorkflowId() string }))
	}
	return validateCheckpoints(request)
}

func workflowID(req interface{ GetWorkflowId() string }) error {
	return limit.ID("workflow ID", req.GetWorkflowId(), limit.WorkflowID)
}

func stepID(req interface{ GetStepId() string }) error {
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
	if b.GetJson() && b.GetSize() == 0 { // the one value that needs no upload, and so is not checked by it
		return invalid("%s is not JSON: it is empty", field)
	}
	return limit.Size(field, b.GetSize(), limit.Value)
}

func failure(e *pb.Error) error {
	err := cmp.Or(limit.Text("the error's code", e.GetCode(), limit.Name), limit.Size("the error's message", len(e.GetMessage()), limit.ErrorMessage),
		limit.Size("details_json", len(e.GetDetailsJson()), limit.ErrorDetails), errorChain(e.GetChain()))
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
	var c jsonChecker
	return notJSON(field, cmp.Or(feed(&c, document), c.end()))
}

func notJSON(field string, err error) error {
	if err != nil {
		return invalid("%s is not JSON: %v", field, err)
	}
	return nil
}
