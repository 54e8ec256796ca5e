package rpc

import (
	"github.com/stepkeep/stepkeep/internal/token"
	"github.com/stepkeep/stepkeep/sidecar/internal/transfer"
)

// Who may make a call, besides an admin. Operators are admins, and audit logs the calls that only they may make.
var (
	anyone            = []token.Role{token.Viewer, token.Approver, token.Agent}
	agents            = []token.Role{token.Agent}
	approvers         = []token.Role{token.Approver}
	agentsOrApprovers = []token.Role{token.Agent, token.Approver}
	onlyAdmins        = []token.Role{}
)

// methodTable has every RPC by its name, which no two services share. A row says who may call
// the RPC, how its request is validated, and what handles it. The same row serves a unary call
// and a call on an Attach stream.
//
// To add an RPC:
//
//  1. Declare it in proto/stepkeep/v1, and run make generate. To offer it on Attach too, add its
//     messages to Call and Reply in agent.proto, under one field name.
//  2. Write its rule in package workflow or memory, and its handler in package engine. Clients send
//     a request again when its reply is lost, so it must be safe to repeat. If the state does not
//     show that it was served, give it a request_id and see txn.Overlay.Served.
//  3. Give it a row here. The sidecar does not start while an RPC has no row.
//  4. List it in access_test.go. Test a repeat of it with the function repeat in package sidecar's tests.
func (s *Server) methodTable() map[string]method {
	e, files := s.engine, transfer.Service{Engine: s.engine}
	return map[string]method{
		// AgentService
		"Attach":         rawStream(anyone, s.attach),
		"OpenWorkflow":   unary(agents, validateOpenWorkflow, e.OpenWorkflow),
		"BeginStep":      unary(agents, validateBeginStep, e.BeginStep),
		"FinishStep":     unary(agents, validateFinishStep, e.FinishStep),
		"CloseWorkflow":  unary(agents, validateCloseWorkflow, e.CloseWorkflow),
		"RenewLease":     unary(agents, alwaysValid, e.RenewLease),
		"ReportProgress": unary(agents, validateReportProgress, e.ReportProgress),
		"ReadOutcomes":   unary(agents, alwaysValid, e.ReadOutcomes),
		"AwaitStep":      blocking(agents, stepID, e.AwaitStep),
		"AwaitWorkflow":  blocking(anyone, workflowID, e.AwaitWorkflow),
		"StartWorkflow":  unary(agents, validateStartWorkflow, e.StartWorkflow),
		"AwaitWork":      blocking(agents, validateAwaitWork, e.AwaitWork),
		"SignalWorkflow": unary(agents, validateSignalWorkflow, e.SignalWorkflow),
		"RecordSpend":    unary(agents, validateRecordSpend, e.RecordSpend),
		"SaveCheckpoint": unary(agents, validateSaveCheckpoint, e.SaveCheckpoint),
		"LoadCheckpoint": unary(anyone, validateLoadCheckpoint, e.LoadCheckpoint),
		"DeclarePlan":    unary(agents, validateDeclarePlan, e.DeclarePlan),
		"Rewind":         unary(agents, validateRewind, e.Rewind),
		"RecordRestore":  unary(agents, validateRecordRestore, e.RecordRestore),
		"ReadBlob":       serverStream(anyone, validateReadBlob, s.readBlob),
		"WriteBlob":      rawStream(agentsOrApprovers, s.writeBlob), // An approver's answer can be large.

		// OperatorService
		"GetCaller":       unary(anyone, alwaysValid, s.getCaller),
		"ListWorkflows":   unary(anyone, validateListWorkflows, e.ListWorkflows),
		"GetWorkflow":     unary(anyone, workflowID, e.GetWorkflow),
		"ListSteps":       unary(anyone, validateListSteps, e.ListSteps),
		"GetStep":         unary(anyone, validateGetStep, e.GetStep),
		"ListEvents":      unary(anyone, workflowID, e.ListEvents),
		"WatchWorkflow":   serverStream(anyone, workflowID, e.WatchWorkflow),
		"ListApprovals":   unary(anyone, optionalWorkflowID, e.ListApprovals),
		"GetApproval":     unary(anyone, validateGetApproval, e.GetApproval),
		"GetLedger":       unary(anyone, workflowID, e.GetLedger),
		"ListCheckpoints": unary(anyone, validateListCheckpoints, e.ListCheckpoints),
		"GetRestore":      unary(anyone, workflowID, e.GetRestore),
		"DecideApproval":  unary(approvers, validateDecideApproval, e.DecideApproval),
		"AuditCheckpoint": unary(approvers, validateAuditCheckpoint, e.AuditCheckpoint),
		"ResolveStep":     unary(onlyAdmins, validateResolveStep, e.ResolveStep),
		"ResumeWorkflow":  unary(onlyAdmins, validateResumeWorkflow, e.ResumeWorkflow),
		"PauseWorkflow":   unary(onlyAdmins, workflowID, e.PauseWorkflow),
		"CancelWorkflow":  unary(onlyAdmins, validateCancelWorkflow, e.CancelWorkflow),
		"DeleteWorkflow":  unary(onlyAdmins, workflowID, e.DeleteWorkflow),
		"SetBudget":       unary(onlyAdmins, validateSetBudget, e.SetBudget),
		"RewindWorkflow":  unary(onlyAdmins, validateRewindWorkflow, e.RewindWorkflow),
		"ForkWorkflow":    unary(onlyAdmins, validateForkWorkflow, e.ForkWorkflow),
		"UndoRestore":     unary(onlyAdmins, validateUndoRestore, e.UndoRestore),
		"MarkCaughtUp":    unary(onlyAdmins, alwaysValid, e.MarkCaughtUp),
		"Verify":          serverStream(onlyAdmins, optionalWorkflowID, e.Verify),
		"ExportWorkflow":  serverStream(onlyAdmins, workflowID, files.ExportWorkflow),
		"Backup":          serverStream(onlyAdmins, alwaysValid, files.Backup),
		"ImportWorkflow":  rawStream(onlyAdmins, s.importWorkflow),

		// MemoryService
		"GetMemory":          unary(anyone, memoryKey, e.GetMemory),
		"ListMemory":         unary(anyone, validateListMemory, e.ListMemory),
		"ListMemoryVersions": unary(anyone, memoryKey, e.ListMemoryVersions),
		"ListNamespaces":     unary(anyone, alwaysValid, e.ListNamespaces),
		"WatchMemory":        serverStream(anyone, namespace, e.WatchMemory),
		"WriteMemory":        unary(agents, validateWriteMemory, e.WriteMemory),
		"GovernNamespace":    unary(onlyAdmins, validateGovernNamespace, e.GovernNamespace),

		// gRPC's own services have their own handlers. The health service's Check needs no token.
		"ServerReflectionInfo": {roles: anyone},
		"List":                 {roles: anyone},
		"Watch":                {roles: anyone},
	}
}
