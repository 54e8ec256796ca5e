import { StepKind } from "./gen/stepkeep/v1/step_pb.js";
import { checkOptions, duration } from "./limit.js";
import type { ResultOptions } from "./run.js";
import { runStep } from "./step.js";
import type { Recorded } from "./value.js";

/** Waits until `ms` after the time at which this step was first reached. A restart neither shortens nor lengthens it. */
export async function sleep(name: string, ms: number, options: { signal?: AbortSignal } = {}): Promise<void> {
  checkOptions("sleep", options, ["signal"]);
  const value = duration("the length of a sleep", typeof ms === "number" ? ms : NaN);
  await runStep(name, { kind: StepKind.SLEEP, signal: options.signal, describe: () => ({ wait: { case: "sleep", value } }) });
}

/**
 * Returns the next signal of a name, which may have been sent long before. It is a step of that name. After
 * `timeoutMs` it throws a `StepError` with the code `timeout`, on every replay too.
 */
export async function receive<T = unknown>(name: string, options: ResultOptions & { timeoutMs?: number } = {}): Promise<Recorded<T>> {
  checkOptions("receive", options, ["timeoutMs", "signal", "validate"]);
  const { signal, validate } = options;
  const value = { signal: name, timeout: duration("timeoutMs", options.timeoutMs) };
  return runStep(name, { kind: StepKind.RECEIVE, signal, validate, describe: () => ({ wait: { case: "receive", value } }) });
}
