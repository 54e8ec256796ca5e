package rpc

import (
	"cmp"

	pb "github.com/stepkeep/stepkeep/gen/stepkeep/v1"
	"github.com/stepkeep/stepkeep/internal/limit"
)

func validateOpenWorkflow(req *pb.OpenWorkflowRequest) error {
	return cmp.Or(
		workflowID(req),
		requestID(req),
		limit.Text("name", req.GetName(), limit.Name),
		limit.Text("owner", req.GetOwner(), limit.Name),
		limit.LabelSet(req.GetLabels()),
		inputHash(req),
		value("input", req.GetInput()),
		duration("lease_ttl", req.GetLeaseTtl(), limit.MinLeaseTTL, limit.MaxLeaseTTL),
		limit.Versions(req.GetVersion(), req.GetUpgradeFrom()),
		limit.Budgets(req.GetBudgets()),
		limit.CodeChanges(req.GetChanges()),
	)
}

func validateBeginStep(req *pb.BeginStepRequest) error {
	return cmp.Or(
		stepID(req),
		requestID(req),
		inputHash(req),
		parentID(req),
		duration("timeout", req.GetTimeout(), 0, maxDuration),
		wait(req),
		replayEvidence(req),
		cutOff(req),
	)
}

func validateFinishStep(req *pb.FinishStepRequest) error {
	hasMessage := req.GetResult() != nil || req.GetError() != nil || req.GetAudit() != nil || req.GetGuardedEnding() != nil
	if !hasMessage && !req.GetInterrupted() && req.GetUncertain() == "" {
		return invalid("the outcome is missing; set one of result, error, interrupted, uncertain, audit and guarded_ending")
	}
	return cmp.Or(
		stepID(req),
		inputHash(req),
		parentID(req),
		valueOrDelta("result", req.GetResult()),
		failure(req.GetError()),
		limit.Size("uncertain", len(req.GetUncertain()), limit.ErrorMessage),
		retryPolicy(req.GetRetry()),
		review(req),
		audit(req.GetAudit()),
		guardedEnding(req),
		limit.Text("race_winner", req.GetRaceWinner(), limit.StepID),
		matchHash(req),
	)
}

func validateCloseWorkflow(req *pb.CloseWorkflowRequest) error {
	if m := req.GetMismatch(); m != nil {
		return cmp.Or(limit.Text("step ID", m.GetStepId(), limit.StepID),
			limit.Size("the mismatch's message", len(m.GetMessage()), limit.Note))
	}
	return cmp.Or(
		valueOrDelta("result", req.GetResult()),
		failure(req.GetError()),
		stepIDs(req.GetFailedStepIds()),
		stepIDs(req.GetSuspend().GetStepIds()),
		note("the fault's message", req.GetEnvironmentFault().GetMessage()),
		unreached(req),
	)
}

func validateReportProgress(req *pb.ReportProgressRequest) error {
	return limit.Size("note", len(req.GetProgress().GetNote()), limit.Name)
}

func validateStartWorkflow(req *pb.StartWorkflowRequest) error {
	return cmp.Or(workflowID(req), requestID(req), inputHash(req), newWorkflow(req), startTime(req.GetStartTime()))
}

func validateAwaitWork(req *pb.AwaitWorkRequest) error {
	return registrations(req.GetRegistrations())
}

func validateSignalWorkflow(req *pb.SignalWorkflowRequest) error {
	return cmp.Or(
		workflowID(req),
		limit.ID("signal", req.GetSignal(), limit.Name),
		value("value", req.GetValue()),
		limit.Text("dedup_id", req.GetDedupId(), limit.Name),
	)
}

func validateRecordSpend(req *pb.RecordSpendRequest) error {
	return cmp.Or(stepID(req), requestID(req), limit.Amount(req.GetUnit(), req.GetAmount()))
}

func validateReadBlob(req *pb.ReadBlobRequest) error {
	return cmp.Or(workflowID(req), blob("blob", req.GetBlob()))
}
