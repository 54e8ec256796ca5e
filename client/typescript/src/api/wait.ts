import { checkOptions, duration } from "../base/limit.js";
import type { Settings } from "../execution/settings.js";
import { Subscribers } from "../execution/subscribers.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep, withStep } from "../steps/step.js";
import type { Recorded } from "../values/value.js";
import type { ResultOptions } from "./options.js";

type ReceiveOptions = ResultOptions & { timeoutMs?: number };

/** Sleeps durably for `ms`. The time counts from when this step was first reached, so a restart does not change it. */
export async function sleep(name: string, ms: number, options: { signal?: AbortSignal } = {}): Promise<void> {
  checkOptions("sleep", options, ["signal"]);
  const value = duration("the length of a sleep", typeof ms === "number" ? ms : NaN);
  await runStep(name, {
    kind: StepKind.SLEEP,
    interchangeable: true,
    signal: options.signal,
    describe: () => ({ wait: { case: "sleep", value } }),
  });
}

/**
 * Waits for the next signal with this name, and returns its value. The signal may have been sent earlier. This is a
 * step with the signal's name.
 *
 * A receive that lost a `Promise.race` is canceled by the next receive of the same name, which gets any signal that the
 * loser had taken.
 *
 * @throws A `StepError` with the code `timeout` after `timeoutMs`. Every replay throws it too.
 */
export function receive<T = unknown>(name: string, options: ReceiveOptions = {}): Promise<Recorded<T>> {
  const subscribers = new Subscribers();
  return subscribers.watch(takeSignal(name, options, subscribers) as Promise<Recorded<T>>);
}

async function takeSignal(name: string, options: ReceiveOptions, subscribers: Subscribers): Promise<unknown> {
  checkOptions("receive", options, ["timeoutMs", "signal", "validate"]);
  const { signal, validate } = options;
  const value = { signal: name, timeout: duration("timeoutMs", options.timeoutMs) };
  const settings: Settings = {
    kind: StepKind.RECEIVE,
    signal,
    validate,
    subscribers,
    describe: () => ({ wait: { case: "receive", value } }),
  };
  return withStep(name, settings, async (step) => {
    const result = await step.resultFrom(() => step.resolve());
    subscribers.arrive(result);
    return subscribers.wanted ? result : step.keepUnseen(result, subscribers);
  });
}
