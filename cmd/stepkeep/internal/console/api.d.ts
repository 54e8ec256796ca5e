// What the page reads of proto/stepkeep/v1, as calls.go sends it. Enums, times and
// 64-bit numbers are strings.
declare namespace Api {
  interface Caller { name: string; role: string; prefix: string }
  interface BlobRef { sha256: string; size: string; json: boolean }
  interface Value { json?: string; data?: string; blob?: BlobRef }
  interface Failure { code: string; message: string; details_json: string }

  interface Park { reason: string; step_id: string; message: string; unreached_step_id: string; asked?: object }
  interface Workflow {
    workflow_id: string; name: string; labels: Record<string, string>; state: string; version: string;
    park?: Park;
    progress?: { done: string; total: string; note: string };
    create_time: string; update_time: string; sequence: string; owner: string;
    steps: number; uncertain_steps: number; crashes: number; generation: number; checkpoint: number;
    pause_requested: boolean; no_worker: boolean; behind: boolean; parent_workflow_id: string; forked_from: string;
    spent: Record<string, number>; budgets: Record<string, number>;
  }
  interface WorkflowDetail { workflow: Workflow; input?: Value; result?: Value; error?: Failure; open_steps: Step[] }

  interface Step {
    step_id: string; kind: string; state: string; attempt: number; generation: number; set_aside: boolean;
    idempotency_key: string; input_hash: string; begin_time?: string; end_time?: string; due_time?: string;
    signal: string; approval_id: string; child_workflow_id: string;
  }
  interface StepDetail { step: Step; result?: Value; error?: Failure; late_outcome?: { result?: Value; error?: Failure } }

  interface Approval {
    approval_id: string; workflow_id: string; step_id: string; kind: string; state: string;
    create_time: string; expire_time?: string; decided_by: string; reason: string;
  }
  interface ApprovalDetail { reply: { approval: Approval; action?: Value; schema_json: string }; diff: string[] | null }

  interface Checkpoint {
    number: number; name: string; step_id: string; state: string; create_time?: string; damage: string;
    evidence: Record<string, string>; missing_evidence: string[]; audited_by: string; audit_reason: string;
    snapshots: { environment: string }[];
  }
  interface ExtraEffect { step_id: string; generation: number; attempt: number; idempotency_key: string; sequence: string; time: string }
  interface Ledger {
    workflow: Workflow; objective: string; checkpoints: Checkpoint[]; trusted?: Checkpoint;
    uncertain_steps: Step[]; extra_effects: ExtraEffect[]; open_approvals: Approval[]; saved_time?: string; saved_spend: Record<string, number>;
    decision: string; reason: string; next_command: string;
  }
  interface Effect { step: Step; unsettled: boolean; kept_before: boolean }
  interface Cut {
    checkpoint: Checkpoint; step_count: number; effect_count: number; effects: Effect[]; signal_count: number;
    obstacle: string; message: string; environments_left: string[];
  }

  interface Claim { step_id: string; kind: string; attempt: number; generation: number; begin_unix_nanos: string }
  interface Change {
    execution_opened?: { execution: number };
    execution_closed?: { cause: string; crash: boolean };
    execution_reattached?: object;
    step_began?: { claim: Claim };
    step_waiting?: { claim: Claim; approval?: { approval_id: string } };
    step_finished?: { claim: Claim; retry_time?: string };
    step_interrupted?: { step_id: string; uncertain: boolean };
    step_resolved?: { step_id: string; resolution: string };
    step_matched?: { step_id: string; redone?: boolean };
    wait_withdrawn?: { step_id: string };
    approval_settled?: { approval_id: string };
    checkpoint_saved?: { claim: Claim };
    effect_met?: { claim: Claim; blocked: boolean };
    steps_set_aside?: { step_ids: string[] };
    rewound?: { checkpoint: number };
    workflow_parked?: { reason: string };
    workflow_resumed?: object;
    workflow_ended?: { state: string };
    backup_restored?: object;
  }
  interface Entry { event: { sequence: string; time: string; actor: string; change?: Change; payload_kind: string }; text: string }

  interface Page { next_page_token: string; damaged_workflow_ids?: string[] }
  interface Replies {
    GetCaller: Caller;
    ListWorkflows: Page & { workflows: Workflow[] };
    ListApprovals: Page & { approvals: Approval[] };
    ListCheckpoints: Page & { checkpoints: Checkpoint[] };
    GetWorkflow: WorkflowDetail;
    GetStep: StepDetail;
    GetLedger: Ledger;
    GetApproval: ApprovalDetail;
    WatchWorkflow: Entry[];
    DecideApproval: { approval: Approval };
    ResolveStep: object;
    ResumeWorkflow: object;
    SetBudget: object;
    PauseWorkflow: object;
    CancelWorkflow: object;
    RewindWorkflow: { cut: Cut; workflow: Workflow };
  }
}

/** One of the console's pages. It is refreshed until another takes its place. */
interface View { title: string; node: HTMLElement; refresh(): Promise<void> }
type Content = Node | string | false | null | undefined | Content[];
