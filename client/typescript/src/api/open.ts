// Opens a workflow: takes its lease, or learns its outcome.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";

import { shielded } from "../base/abort.js";
import { clockMs } from "../base/clock.js";
import { ended, hasReason, invalid, quote, StepkeepError } from "../base/errors.js";
import { checkId, count, duration, limit, printable } from "../base/limit.js";
import type { Opened } from "../execution/execution.js";
import { WorkflowState } from "../gen/stepkeep/v1/workflow_pb.js";
import { fetchValue } from "../transport/blob.js";
import type { Link, Request, Response } from "../transport/link.js";
import { workflowError } from "../values/failure.js";
import type { Encoded } from "../values/value.js";

/** The options that `Client.execute` and `Worker.register` share. */
export interface RunnerOptions {
  /**
   * The version of the code. Running a workflow that another version ran is a mismatch, and a worker is not offered
   * one.
   */
  version?: string;
  /** Older versions whose workflows this code can take over. */
  upgradeFrom?: string[];
  /**
   * How long a frozen or disconnected owner keeps the workflow: 100 ms to 24 hours, by default 30 s. It does not limit
   * how long a step runs.
   */
  leaseTtlMs?: number;
  /**
   * How many executions may die in a row with no new outcome, or in one step, before the workflow parks. The default is
   * 3.
   */
  maxCrashes?: number;
  /**
   * Limits on what the workflow may `spend`, by unit. At a limit, it parks until an operator raises the limit. A unit
   * that already has a limit keeps it.
   */
  budgets?: Record<string, number>;
  /**
   * Maps steps' recorded names or scopes to their new ones, as in `{ charge: "charge-card" }`. Each is a step ID
   * without a number, in which * matches any text.
   */
  renamed?: Record<string, string>;
  /** Recorded steps that the code no longer runs, named in the same way. */
  removed?: string[];
}

export const runnerOptions = ["version", "upgradeFrom", "leaseTtlMs", "maxCrashes", "budgets", "renamed", "removed"];

export type Opening = Exclude<Request<"openWorkflow">, { $typeName: string }>;

/**
 * Validates `renamed` and `removed` here, because a worker would not see the sidecar's refusal until it opened a
 * workflow.
 */
function codeChanges(renames: unknown = {}, removals: unknown = []): Opening["changes"] {
  const isRecord = Object.prototype.toString.call(renames) === "[object Object]";
  if (!isRecord) throw invalid('renamed must be an object, such as { "old-name": "new-name" }');
  if (!Array.isArray(removals)) throw invalid("removed must be an array of the names of steps");
  const renamed = Object.entries(renames as Record<string, string>).map(([from, to]) => ({ from, to }));
  const removed = [...(removals as string[])];
  for (const name of [...renamed.flatMap(({ from, to }) => [from, to]), ...removed]) {
    checkId("a step in renamed or removed", name, limit.stepId);
  }
  for (const { from, to } of renamed) {
    if (to.split("*").length > from.split("*").length) {
      throw invalid(`the new name ${quote(to)} has a * that ${quote(from)} lacks`);
    }
  }
  const total = renamed.length + removed.length;
  if (total > limit.codeChanges) {
    throw invalid(`${total} renamed and removed steps are over the limit of ${limit.codeChanges}`);
  }
  return total > 0 ? { renamed, removed } : undefined;
}

export function opening({
  version,
  upgradeFrom,
  leaseTtlMs,
  maxCrashes,
  budgets,
  renamed,
  removed,
}: RunnerOptions): Opening {
  return {
    changes: codeChanges(renamed, removed),
    version,
    upgradeFrom,
    budgets,
    leaseTtl: duration("leaseTtlMs", leaseTtlMs),
    maxCrashes: count("maxCrashes", maxCrashes),
    owner: printable(`pid ${process.pid} on ${hostname()}`),
  };
}

/** Takes the lease, waiting for any other owner, or learns the outcome. */
export async function open(
  link: Link,
  workflowId: string,
  terms: Opening,
  noWait: boolean,
  signal: AbortSignal,
): Promise<Opened> {
  let request = { ...terms, workflowId, requestId: randomUUID(), wantsPermit: true };
  for (let told = false; ; told = true) {
    // Once it is sent, only the reply tells whether there is a lease to release.
    await link.connect(signal);
    signal.throwIfAborted();
    const sentMs = clockMs();
    const { value, error } = await ended(() =>
      shielded(signal, 0, (until) => link.call("openWorkflow", request, until)),
    );
    if (!error) return { ...value, sentMs };
    // An earlier copy of the request took a lease, which expired before its reply arrived.
    if (hasReason(error, "lease_lost")) {
      request = { ...request, requestId: randomUUID() };
      continue;
    }
    if (noWait || !hasReason(error, "busy")) throw error;
    if (!told) link.warn(`waiting for another owner: ${error.message}`);
    await link.call("awaitWorkflow", { workflowId }, signal);
  }
}

/** Returns the result of a workflow that has ended, or throws its error. */
export function outcomeOf(
  link: Link,
  id: string,
  end: Response<"openWorkflow" | "awaitWorkflow">,
  signal: AbortSignal,
): Promise<Encoded> {
  if (end.state === WorkflowState.CANCELED) {
    throw new StepkeepError("canceled", `workflow ${quote(id)} was canceled: ${end.error?.message ?? ""}`);
  }
  if (end.error) throw workflowError(id, end.error);
  return fetchValue(link, id, end.result, signal);
}

export async function awaitOutcome(link: Link, workflowId: string, signal: AbortSignal): Promise<Encoded> {
  return outcomeOf(
    link,
    workflowId,
    await link.call("awaitWorkflow", { workflowId, untilEnded: true }, signal),
    signal,
  );
}
