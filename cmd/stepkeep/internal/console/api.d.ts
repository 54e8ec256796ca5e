// The types of the page's calls. No field is written here: each type is derived from the stubs that
// `make generate` writes for the TypeScript SDK, and `make lint` checks that those are current.
// Only the type checker reads this file, so the page needs no build step.
import type * as approval from "../../../../client/typescript/src/gen/stepkeep/v1/approval_pb.js";
import type * as budget from "../../../../client/typescript/src/gen/stepkeep/v1/budget_pb.js";
import type * as checkpoint from "../../../../client/typescript/src/gen/stepkeep/v1/checkpoint_pb.js";
import type * as event from "../../../../client/typescript/src/gen/stepkeep/v1/event_pb.js";
import type * as extraEffect from "../../../../client/typescript/src/gen/stepkeep/v1/extra_effect_pb.js";
import type * as ledger from "../../../../client/typescript/src/gen/stepkeep/v1/ledger_pb.js";
import type * as operator from "../../../../client/typescript/src/gen/stepkeep/v1/operator_pb.js";
import type * as rewind from "../../../../client/typescript/src/gen/stepkeep/v1/rewind_pb.js";
import type * as step from "../../../../client/typescript/src/gen/stepkeep/v1/step_pb.js";
import type * as value from "../../../../client/typescript/src/gen/stepkeep/v1/value_pb.js";
import type * as workflow from "../../../../client/typescript/src/gen/stepkeep/v1/workflow_pb.js";
import type { Received, Sent } from "./protojson.js";

/** The message fields that the sidecar always sets, which a proto has no way to say. */
interface AlwaysSet {
  "stepkeep.v1.Approval": "createTime";
  "stepkeep.v1.CheckpointSaved": "claim";
  "stepkeep.v1.Cut": "checkpoint";
  "stepkeep.v1.Effect": "step";
  "stepkeep.v1.EffectMet": "claim";
  "stepkeep.v1.Event": "time";
  "stepkeep.v1.ExtraEffect": "time";
  "stepkeep.v1.GetApprovalResponse": "approval";
  "stepkeep.v1.GetLedgerResponse": "workflow";
  "stepkeep.v1.GetStepResponse": "step";
  "stepkeep.v1.GetWorkflowResponse": "workflow";
  "stepkeep.v1.RewindWorkflowResponse": "cut" | "workflow";
  "stepkeep.v1.StepBegan": "claim";
  "stepkeep.v1.StepFinished": "claim";
  "stepkeep.v1.StepWaiting": "claim";
  "stepkeep.v1.Workflow": "createTime" | "updateTime";
}

type Json<M> = Received<M, AlwaysSet>;
type Call<Request, Reply> = { request: Sent<Request>; reply: Reply };

declare global {
  namespace Api {
    type Approval = Json<approval.Approval>;
    type BlobRef = Json<value.BlobRef>;
    type Checkpoint = Json<checkpoint.Checkpoint>;
    type Claim = Json<step.Claim>;
    type Cut = Json<rewind.Cut>;
    type ExtraEffect = Json<extraEffect.ExtraEffect>;
    type Failure = Json<value.Error>;
    type Ledger = Json<ledger.GetLedgerResponse>;
    type Park = Json<workflow.Park>;
    type Step = Json<step.Step>;
    type StepDetail = Json<operator.GetStepResponse>;
    type Workflow = Json<workflow.Workflow>;
    type WorkflowDetail = Json<operator.GetWorkflowResponse>;

    // The page also makes messages of these types itself, so every field is optional.
    type Change = Partial<Json<event.Change>>;
    type Seen = Sent<workflow.Seen>;
    type Value = Partial<Json<value.Value>>;

    // calls.go adds to these two replies what the command line would show.
    type ApprovalDetail = { reply: Json<approval.GetApprovalResponse>; diff: string[] | null };
    type Entry = { event: Json<event.Event>; text: string };

    /** The calls of the table in calls.go, but for ReadBlob, whose reply is not JSON. */
    interface Calls {
      GetCaller: Call<operator.GetCallerRequest, Json<operator.GetCallerResponse>>;
      ListWorkflows: Call<operator.ListWorkflowsRequest, Json<operator.ListWorkflowsResponse>>;
      GetWorkflow: Call<operator.GetWorkflowRequest, Json<operator.GetWorkflowResponse>>;
      GetStep: Call<operator.GetStepRequest, Json<operator.GetStepResponse>>;
      GetLedger: Call<ledger.GetLedgerRequest, Json<ledger.GetLedgerResponse>>;
      ListApprovals: Call<approval.ListApprovalsRequest, Json<approval.ListApprovalsResponse>>;
      ListCheckpoints: Call<checkpoint.ListCheckpointsRequest, Json<checkpoint.ListCheckpointsResponse>>;
      GetApproval: Call<approval.GetApprovalRequest, ApprovalDetail>;
      WatchWorkflow: Call<operator.WatchWorkflowRequest, Entry[]>;
      DecideApproval: Call<approval.DecideApprovalRequest, Json<approval.DecideApprovalResponse>>;
      ResolveStep: Call<operator.ResolveStepRequest, Json<operator.ResolveStepResponse>>;
      ResumeWorkflow: Call<operator.ResumeWorkflowRequest, Json<operator.ResumeWorkflowResponse>>;
      SetBudget: Call<budget.SetBudgetRequest, Json<budget.SetBudgetResponse>>;
      PauseWorkflow: Call<operator.PauseWorkflowRequest, Json<operator.PauseWorkflowResponse>>;
      CancelWorkflow: Call<operator.CancelWorkflowRequest, Json<operator.CancelWorkflowResponse>>;
      RewindWorkflow: Call<rewind.RewindWorkflowRequest, Json<rewind.RewindWorkflowResponse>>;
    }
    type Request<Method extends keyof Calls> = Calls[Method]["request"];
    type Reply<Method extends keyof Calls> = Calls[Method]["reply"];
  }
}
