import { randomUUID } from "node:crypto";

import { shielded } from "../base/abort.js";
import { chain, ended, hasReason, invalid, quote } from "../base/errors.js";
import { checkOptions } from "../base/limit.js";
import type { Execution } from "../execution/execution.js";
import { checkAttempts, type RetryPolicy } from "../execution/retry.js";
import { currentPosition, positions, type StepInfo } from "../execution/scope.js";
import type { Settings } from "../execution/settings.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep } from "../steps/step.js";
import { Failure, resultOf } from "../values/failure.js";
import type { Recorded } from "../values/value.js";
import { gate, review, type Gate, type Review } from "./approval.js";
import type { ResultOptions } from "./options.js";

/** What `reconcile` returns: whether the attempt took effect at its destination, and if so its result. */
export type Reconciled<T> = { happened: true; result: T } | { happened: false };

export interface StepOptions<T = unknown> extends ResultOptions {
  /**
   * What the step acts on. It distinguishes calls with the same name. Only its hash is recorded, and a replay with a
   * different input is a mismatch.
   */
  input?: unknown;
  /**
   * Guards the step against running twice. If its body is interrupted, the workflow parks until an operator resolves
   * the step.
   */
  atMostOnce?: boolean;
  /**
   * Guards the step against running twice, and asks the destination about an attempt that was interrupted or threw. If
   * the effect did not happen, the step may run again. If this function throws, the step is uncertain.
   */
  reconcile?: (step: StepInfo) => Reconciled<T> | PromiseLike<Reconciled<T>>;
  /** Retries the step after an error. Pass `{}` for the defaults. See also `permanent`, `retryAfter` and `notDone`. */
  retry?: RetryPolicy;
  /**
   * Aborts each attempt's signal after this long. If the body then throws, a plain step fails with the code `timeout`,
   * and a guarded one is uncertain unless `reconcile` resolves it.
   */
  timeoutMs?: number;
  /** Lets the body run only once a person has approved this exact action. */
  approval?: Gate;
  /** Holds the result until a person accepts, edits or rejects it. Pass `{}` for the defaults. */
  review?: Review;
}

/**
 * Runs `body` as a step, and returns its result once that is on disk. On a replay, returns the recorded result instead.
 *
 * If the process dies inside the body, a plain step runs again with the same idempotency key. A name that is reused in
 * one scope is numbered: llm, llm#2. Concurrent calls with the same name each need an `input` or their own `scope`.
 *
 * @throws A `StepError` if the body threw. The error is recorded, so a replay throws it too.
 */
export async function run<T>(
  name: string,
  body: (step: StepInfo) => T | PromiseLike<T>,
  options: StepOptions<NoInfer<T>> = {},
): Promise<Recorded<T>> {
  const what = `step ${quote(name)}`;
  if (typeof body !== "function") {
    throw invalid(`the body of ${what} must be a function; a promise has begun its work already`);
  }
  checkOptions(what, options, [
    "input",
    "atMostOnce",
    "reconcile",
    "retry",
    "timeoutMs",
    "approval",
    "review",
    "signal",
    "validate",
  ]);
  checkAttempts(what, options);
  const { input, atMostOnce, reconcile, retry, timeoutMs, signal, validate } = options;
  return runStep(
    name,
    {
      kind: reconcile || atMostOnce ? StepKind.GUARDED : StepKind.PLAIN,
      input,
      retry,
      timeoutMs,
      signal,
      validate,
      ...(options.approval !== undefined && gate(what, options.approval)),
      review: options.review === undefined ? undefined : review(options.review),
      reconcile:
        reconcile &&
        (async (step) => {
          // Only an explicit `happened: false` may lead to a second attempt.
          const { happened, result } = Object(await reconcile(step)) as { happened?: unknown; result?: unknown };
          if (typeof happened !== "boolean") {
            throw new TypeError("reconcile must return { happened: true, result } or { happened: false }");
          }
          return happened ? resultOf(result) : undefined;
        }),
    },
    async (step) => resultOf(await body(step)),
  );
}

/** Returns the current time. A replay gets the same time. This is a step named "now". */
export async function now(): Promise<Date> {
  return new Date(await sample("now", () => new Date().toISOString()));
}

/** Returns a random UUID. A replay gets the same one. This is a step named "new-id". */
export function newId(): Promise<string> {
  return sample("new-id", randomUUID);
}

function sample(name: string, take: () => string): Promise<string> {
  return runStep(name, { kind: StepKind.PLAIN, interchangeable: true, builtin: true }, () =>
    Promise.resolve(resultOf(take())),
  );
}

/**
 * Adds to the workflow's total for a unit, such as "tokens" or "usd". Resolves once the amount is on disk.
 *
 * Call it in a step's body as soon as you know the cost. The amount then counts even if the attempt fails, and a replay
 * does not count it again.
 */
export function spend(unit: string, amount: number): Promise<void> {
  return spendOnce(unit, amount);
}

/** Like `spend`, for a cost that several steps may report. A workflow counts each `requestId` only once. */
export async function spendOnce(unit: string, amount: number, requestId: string = randomUUID()): Promise<void> {
  const frame = positions.getStore()?.frame;
  if (!frame?.within.step) {
    throw invalid(
      "spend is outside any step, where every replay would count it again; call it in the body that spends",
    );
  }
  if (!Number.isFinite(amount)) throw invalid(`the amount of ${quote(unit)} is ${amount}, and must be a number`);
  const { execution } = frame;
  const request = { lease: execution.lease, stepId: frame.within.step.id, unit, amount, requestId };
  const { error } = await ended(() =>
    shielded(execution.signal, 0, (signal) => execution.permits.call("recordSpend", request, signal)),
  );
  // Failing to record the amount halts the execution. It is not a failure of the step.
  if (error) throw hasReason(error, "invalid") ? error : execution.halt(error);
}

/**
 * Runs a question to the sidecar as a step. Trouble with the execution or the journal halts, and is not recorded as the
 * answer.
 */
export function runQuery<T>(
  name: string,
  settings: Settings,
  question: (execution: Execution, step: StepInfo) => Promise<T>,
): Promise<T> {
  return runStep(name, { ...settings, builtin: true }, async (step) => {
    const { execution } = currentPosition(name).frame;
    const { value, error } = await ended(() => question(execution, step));
    if (!error) return resultOf(value);
    const isAnswer = chain(error).some(
      (e) => e instanceof Failure || hasReason(e, "invalid", "not_found", "wrong_state"),
    );
    throw isAnswer || step.signal.aborted ? error : execution.halt(error);
  });
}
