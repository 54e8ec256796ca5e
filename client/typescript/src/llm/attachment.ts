// Records what a model call's own outcome cannot hold, in a step inside it: bytes that are too many for the details of
// an error, or an abort that came after the outcome. No code waits for that step, so it has no place in the order of outcomes.
import { patiently } from "../base/abort.js";
import { ended, quote, StepkeepError } from "../base/errors.js";
import type { Execution } from "../execution/execution.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import { CutOff, cutOffRecord } from "../values/failure.js";
import { sha256 } from "../values/value.js";

function stepOf(x: Execution, stepId: string): { lease: string; stepId: string; parentStepId: string; seenSequence: bigint; builtin: boolean } {
  return { lease: x.lease, stepId, parentStepId: stepId.slice(0, stepId.lastIndexOf("/")), seenSequence: 0n, builtin: true };
}

/** Runs calls to the sidecar to their end. If they fail, the execution halts, and the calling step does not fail. */
async function insist<T>(x: Execution, size: number, calls: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const { value, error } = await ended(() => patiently(x.signal, size, calls));
  if (error) throw x.halt(error);
  return value;
}

/** Records `data` and returns its step's ID. The ID is a hash, because another attempt may have different bytes. */
export function attach(x: Execution, parent: string, data: Buffer): Promise<string> {
  const step = stepOf(x, `${parent}/reply-${sha256(data).toString("hex", 0, 8)}`);
  return insist(x, data.length, async (signal) => {
    const { verdict } = await x.link.call("beginStep", step, signal);
    if (verdict.case === "execute") {
      const value = await sendValue(x.link, x.id, data, signal);
      await x.link.call("finishStep", { ...step, attempt: verdict.value.attempt, outcome: { case: "result", value } }, signal);
    }
    return step.stepId;
  });
}

export function attached(x: Execution, stepId: string): Promise<Buffer> {
  return insist(x, 0, async (signal) => {
    const { verdict } = await x.link.call("beginStep", { ...stepOf(x, stepId), peek: true }, signal);
    if (verdict.case !== "recorded" || verdict.value.kind.case !== "result") {
      throw new StepkeepError("mismatch", `step ${quote(stepId)}, which held the body of a reply, has no result`);
    }
    return Buffer.from(await fetchValue(x.link, x.id, verdict.value.kind.value, signal));
  });
}

/** Records that a caller aborted after `bytes` of a stream which had arrived whole. */
export async function recordLateAbort(x: Execution, parent: string, bytes: number, reason: Error): Promise<void> {
  const cutOff = { ...cutOffRecord("canceled", reason), detailsJson: JSON.stringify({ bytes }) };
  await insist(x, 0, (signal) => x.link.call("beginStep", { ...stepOf(x, `${parent}/aborted`), cutOff }, signal));
}

export interface LateAbort {
  bytes: number;
  error: CutOff;
}

/** Returns what `recordLateAbort` recorded, if it did. */
export async function lateAbort(x: Execution, parent: string): Promise<LateAbort | undefined> {
  const step = stepOf(x, `${parent}/aborted`);
  const { verdict } = await insist(x, 0, (signal) => x.link.call("beginStep", { ...step, peek: true }, signal));
  if (verdict.case !== "recorded" || verdict.value.kind.case !== "error") return undefined;
  const error = new CutOff(step.stepId, verdict.value.kind.value);
  const { bytes = 0 } = Object(error.details) as { bytes?: number };
  return { bytes, error };
}
