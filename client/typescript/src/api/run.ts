import { randomUUID } from "node:crypto";

import { patiently } from "../base/abort.js";
import { chain, ended, hasReason, invalid, quote } from "../base/errors.js";
import { checkOptions } from "../base/limit.js";
import type { Execution } from "../execution/execution.js";
import { checkAttempts, type RetryPolicy } from "../execution/retry.js";
import { here, positions, type StepInfo } from "../execution/scope.js";
import type { Settings } from "../execution/settings.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep } from "../steps/step.js";
import { Failure, resultOf } from "../values/failure.js";
import type { Recorded } from "../values/value.js";
import { gate, review, type Gate, type Review } from "./approval.js";
import type { ResultOptions } from "./options.js";

/** What the destination says of an attempt. */
export type Reconciled<T> = { happened: true; result: T } | { happened: false };

export interface StepOptions<T = unknown> extends ResultOptions {
  /** What the step acts on. It tells calls of one name apart. Only its hash is recorded, and a replay with another input is a mismatch. */
  input?: unknown;
  /** Guards the step: if its body is cut off, the workflow parks until an operator resolves it. */
  atMostOnce?: boolean;
  /**
   * Guards the step, and asks the destination about an attempt that was cut off or threw. If that did not happen,
   * the step may run again. If this throws, the step is uncertain.
   */
  reconcile?: (step: StepInfo) => Reconciled<T> | PromiseLike<Reconciled<T>>;
  /** Runs the step again after an error. `{}` has the defaults. See also `permanent`, `retryAfter` and `notDone`. */
  retry?: RetryPolicy;
  /**
   * Aborts each attempt's signal after this long. If the body then throws, a plain step fails with the code `timeout`,
   * and a guarded one is uncertain unless `reconcile` settles it.
   */
  timeoutMs?: number;
  /** Lets the body run only once a person has approved this exact action. */
  approval?: Gate;
  /** Holds the result until a person accepts, edits or rejects it. `{}` has the defaults. */
  review?: Review;
}

/**
 * Returns the recorded outcome of the named step, after calling `body` to get one if there is none. It returns only
 * once the outcome is on disk. An error from the body is recorded too, and thrown as a `StepError`.
 *
 * If the process dies inside the body, a plain step runs again with the same idempotency key. A name that is used again
 * in one scope is numbered: llm, llm#2. Uses that overlap in time need an `input` each, or a `scope` of their own.
 */
export async function run<T>(name: string, body: (step: StepInfo) => T | PromiseLike<T>, options: StepOptions<NoInfer<T>> = {}): Promise<Recorded<T>> {
  const what = `step ${quote(name)}`;
  if (typeof body !== "function") throw invalid(`the body of ${what} must be a function; a promise has begun its work already`);
  checkOptions(what, options, ["input", "atMostOnce", "reconcile", "retry", "timeoutMs", "approval", "review", "signal", "validate"]);
  checkAttempts(what, options);
  const { input, atMostOnce, reconcile, retry, timeoutMs, signal, validate } = options;
  return runStep(name, {
    kind: reconcile || atMostOnce ? StepKind.GUARDED : StepKind.PLAIN,
    input, retry, timeoutMs, signal, validate,
    ...(options.approval !== undefined && gate(what, options.approval)),
    review: options.review === undefined ? undefined : review(options.review),
    reconcile: reconcile && (async (step) => {
      // Only a plain no may lead to a second attempt.
      const { happened, result } = Object(await reconcile(step)) as { happened?: unknown; result?: unknown };
      if (typeof happened !== "boolean") throw new TypeError("reconcile must return { happened: true, result } or { happened: false }");
      return happened ? resultOf(result) : undefined;
    }),
  }, async (step) => resultOf(await body(step)));
}

/** Returns the time at which it first ran. It is a step named "now". */
export async function now(): Promise<Date> {
  return new Date(await sample("now", () => new Date().toISOString()));
}

/** Returns a random UUID that a replay gets too. It is a step named "new-id". */
export function newId(): Promise<string> {
  return sample("new-id", randomUUID);
}

function sample(name: string, take: () => string): Promise<string> {
  return runStep(name, { kind: StepKind.PLAIN, interchangeable: true, builtin: true }, () => Promise.resolve(resultOf(take())));
}

/**
 * Adds to the workflow's total for a unit, such as "tokens" or "usd", and returns once that is on disk. Call it in a
 * step's body as soon as the cost is known: it then counts even if the attempt fails, and a replay does not count it again.
 */
export function spend(unit: string, amount: number): Promise<void> {
  return spendOnce(unit, amount);
}

/** Is `spend` for a cost that several steps may report. A workflow counts each ID once. */
export async function spendOnce(unit: string, amount: number, requestId: string = randomUUID()): Promise<void> {
  const frame = positions.getStore()?.frame;
  if (!frame?.within.step) throw invalid("spend is outside any step, where every replay would count it again; call it in the body that spends");
  if (!Number.isFinite(amount)) throw invalid(`the amount of ${quote(unit)} is ${amount}, and must be a number`);
  const { x } = frame;
  const request = { lease: x.lease, stepId: frame.within.step.id, unit, amount, requestId };
  const { error } = await ended(() => patiently(x.signal, 0, (signal) => x.link.call("recordSpend", request, signal)));
  if (error) throw hasReason(error, "invalid") ? error : x.halt(error); // it is no failure of the step's own
}

/** Is `run` for a question to the sidecar. Trouble with the execution or the journal is a halt, and not the answer. */
export function inquire<T>(name: string, settings: Settings, question: (x: Execution, step: StepInfo) => Promise<T>): Promise<T> {
  return runStep(name, { ...settings, builtin: true }, async (step) => {
    const { x } = here(name).frame;
    const { value, error } = await ended(() => question(x, step));
    if (!error) return resultOf(value);
    const isAnswer = chain(error).some((e) => e instanceof Failure || hasReason(e, "invalid", "not_found", "wrong_state"));
    throw isAnswer || step.signal.aborted ? error : x.halt(error);
  });
}
