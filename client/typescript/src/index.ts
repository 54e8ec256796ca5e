/**
 * The TypeScript SDK for Stepkeep. Create a `Client`, `execute` a workflow, and wrap each costly or irreversible action
 * in `run`. When the program runs again after a crash, `run` returns the recorded result instead of repeating the
 * action.
 *
 * There is one rule: code outside steps runs again on resume, so it may depend only on the workflow's input and on the
 * results of steps.
 *
 * @module
 */
export { ask, requestApproval, type Decision } from "./api/approval.js";
export { checkpoint, type CheckpointOptions, type Mark } from "./api/checkpoint.js";
export { startChild, type Child } from "./api/child.js";
export { Client, type ClientOptions, type ExecuteOptions } from "./api/client.js";
export type { Environment } from "./api/environment.js";
export { StepkeepError, type ParkReason, type Reason } from "./base/errors.js";
export { Failure, notDone, permanent, retryAfter, StepError, WorkflowError } from "./values/failure.js";
export { loop } from "./api/loop.js";
export { map } from "./api/map.js";
export type { Memory, MemoryVersion } from "./api/memory.js";
export { declarePlan, type Finding, type Planned } from "./api/plan.js";
export { progress } from "./api/progress.js";
export { race } from "./api/race.js";
export type { RetryPolicy } from "./execution/retry.js";
export { checkpoints, rewind } from "./api/rewind.js";
export { newId, now, run, spend, type Reconciled, type StepOptions } from "./api/run.js";
export type { CheckpointInfo, Loaded } from "./api/save.js";
export { currentStep, currentWorkflow, scope, type StepInfo } from "./execution/scope.js";
export type { WorkflowInfo } from "./execution/execution.js";
export type { Recorded } from "./values/value.js";
export { receive, sleep } from "./api/wait.js";
export type { Worker } from "./api/worker.js";
