import { checkOptions, duration } from "../base/limit.js";
import type { Settings } from "../execution/settings.js";
import { Subscribers } from "../execution/subscribers.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep, withStep } from "../steps/step.js";
import type { Recorded } from "../values/value.js";
import type { ResultOptions } from "./options.js";

type ReceiveOptions = ResultOptions & { timeoutMs?: number };

/** Waits until `ms` after the time at which this step was first reached. A restart neither shortens nor lengthens it. */
export async function sleep(name: string, ms: number, options: { signal?: AbortSignal } = {}): Promise<void> {
  checkOptions("sleep", options, ["signal"]);
  const value = duration("the length of a sleep", typeof ms === "number" ? ms : NaN);
  await runStep(name, { kind: StepKind.SLEEP, interchangeable: true, signal: options.signal, describe: () => ({ wait: { case: "sleep", value } }) });
}

/**
 * Returns the next signal of a name, which may have been sent long before. It is a step of that name. After
 * `timeoutMs` it throws a `StepError` with the code `timeout`, on every replay too.
 *
 * One that has lost a `Promise.race` is cut off by the next receive of its name, which gets any signal that it took.
 */
export function receive<T = unknown>(name: string, options: ReceiveOptions = {}): Promise<Recorded<T>> {
  const subscribers = new Subscribers();
  return subscribers.watch(takeSignal(name, options, subscribers) as Promise<Recorded<T>>);
}

async function takeSignal(name: string, options: ReceiveOptions, subscribers: Subscribers): Promise<unknown> {
  checkOptions("receive", options, ["timeoutMs", "signal", "validate"]);
  const { signal, validate } = options;
  const value = { signal: name, timeout: duration("timeoutMs", options.timeoutMs) };
  const settings: Settings = { kind: StepKind.RECEIVE, signal, validate, subscribers, describe: () => ({ wait: { case: "receive", value } }) };
  return withStep(name, settings, async (step) => {
    const result = await step.conclude(() => step.settle());
    subscribers.arrive(result);
    return subscribers.wanted ? result : step.keepUnseen(result, subscribers);
  });
}
