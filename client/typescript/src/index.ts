/**
 * The TypeScript SDK for Stepkeep. Make a `Client`, `execute` a workflow, and wrap each costly or irreversible action
 * in `run`. When the program runs again after a crash, `run` returns the recorded result and does not repeat the action.
 *
 * There is one rule: code outside steps runs again on resume, so it may depend only on the workflow's input and on the
 * results of steps.
 * @module
 */
export { ask, requestApproval, type Decision } from "./approval.js";
export { checkpoint, type CheckpointOptions, type Mark } from "./checkpoint.js";
export { startChild, type Child } from "./child.js";
export { Client, type ClientOptions, type ExecuteOptions } from "./client.js";
export type { Environment } from "./environment.js";
export { StepkeepError, type ParkReason, type Reason } from "./errors.js";
export { Failure, notDone, permanent, retryAfter, StepError, WorkflowError } from "./failure.js";
export { loop } from "./loop.js";
export { map } from "./map.js";
export type { Memory, MemoryVersion } from "./memory.js";
export { declarePlan, type Finding, type Planned } from "./plan.js";
export { progress } from "./progress.js";
export { race } from "./race.js";
export type { RetryPolicy } from "./retry.js";
export { checkpoints, rewind } from "./rewind.js";
export { newId, now, run, spend, type Reconciled, type StepOptions } from "./run.js";
export type { CheckpointInfo, Loaded } from "./save.js";
export { currentStep, currentWorkflow, scope, type StepInfo, type WorkflowInfo } from "./scope.js";
export type { Recorded } from "./value.js";
export { receive, sleep } from "./wait.js";
export type { Worker } from "./worker.js";
