// Records what a model call's own outcome cannot hold, in a step inside it: bytes that are too many for the details of
// an error, or an abort that came after the outcome. No code waits for that step, so it has no place in the order of
// outcomes.
import { shielded } from "../base/abort.js";
import { ended, quote, StepkeepError } from "../base/errors.js";
import type { Execution } from "../execution/execution.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import { CutOff, cutOffRecord } from "../values/failure.js";
import { sha256 } from "../values/value.js";

function stepOf(
  execution: Execution,
  stepId: string,
): { lease: string; stepId: string; parentStepId: string; seenSequence: bigint; builtin: boolean } {
  return {
    lease: execution.lease,
    stepId,
    parentStepId: stepId.slice(0, stepId.lastIndexOf("/")),
    seenSequence: 0n,
    builtin: true,
  };
}

/** Runs calls to the sidecar to their end. If they fail, the execution halts, and the calling step does not fail. */
async function callOrHalt<T>(
  execution: Execution,
  size: number,
  calls: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const { value, error } = await ended(() => shielded(execution.signal, size, calls));
  if (error) throw execution.halt(error);
  return value;
}

/** Records `data` and returns its step's ID. The ID is a hash, because another attempt may have different bytes. */
export function attach(execution: Execution, parent: string, data: Buffer): Promise<string> {
  const step = stepOf(execution, `${parent}/reply-${sha256(data).toString("hex", 0, 8)}`);
  return callOrHalt(execution, data.length, async (signal) => {
    const { verdict } = await execution.permits.call("beginStep", step, signal);
    if (verdict.case === "execute") {
      const value = await sendValue(execution.link, execution.id, data, signal);
      await execution.permits.finish(
        { ...step, attempt: verdict.value.attempt, outcome: { case: "result", value } },
        signal,
      );
    }
    return step.stepId;
  });
}

export function attached(execution: Execution, stepId: string): Promise<Buffer> {
  return callOrHalt(execution, 0, async (signal) => {
    const { verdict } = await execution.permits.call("beginStep", { ...stepOf(execution, stepId), peek: true }, signal);
    if (verdict.case !== "recorded" || verdict.value.kind.case !== "result") {
      throw new StepkeepError("mismatch", `step ${quote(stepId)}, which held the body of a reply, has no result`);
    }
    return Buffer.from(await fetchValue(execution.link, execution.id, verdict.value.kind.value, signal));
  });
}

/** Records that a caller aborted after `bytes` of a stream which had arrived whole. */
export async function recordLateAbort(
  execution: Execution,
  parent: string,
  bytes: number,
  reason: Error,
): Promise<void> {
  const cutOff = { ...cutOffRecord("canceled", reason), detailsJson: JSON.stringify({ bytes }) };
  await callOrHalt(execution, 0, (signal) =>
    execution.permits.call("beginStep", { ...stepOf(execution, `${parent}/aborted`), cutOff }, signal),
  );
}

export interface LateAbort {
  bytes: number;
  error: CutOff;
}

/** Returns what `recordLateAbort` recorded, if it did. */
export async function lateAbort(execution: Execution, parent: string): Promise<LateAbort | undefined> {
  const step = stepOf(execution, `${parent}/aborted`);
  const { verdict } = await callOrHalt(execution, 0, (signal) =>
    execution.permits.call("beginStep", { ...step, peek: true }, signal),
  );
  if (verdict.case !== "recorded" || verdict.value.kind.case !== "error") return undefined;
  const error = new CutOff(step.stepId, verdict.value.kind.value);
  const { bytes = 0 } = Object(error.details) as { bytes?: number };
  return { bytes, error };
}
