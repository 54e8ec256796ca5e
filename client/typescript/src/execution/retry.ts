import { invalid } from "../base/errors.js";
import { checkOptions, count, duration } from "../base/limit.js";
import type { Request } from "../transport/link.js";
import type { Marks } from "../values/failure.js";

/** How often and when to retry a failing step. The count and the time of the next attempt survive restarts. */
export interface RetryPolicy {
  /** How many attempts may fail. The default is 3. */
  maxAttempts?: number;
  /** The delay after the first failure. The default is 500. */
  initialDelayMs?: number;
  /** The factor by which the delay grows after each failure. It must be at least 1. The default is 2. */
  multiplier?: number;
  /** The longest delay. The default is a minute, or `initialDelayMs` if that is longer. */
  maxDelayMs?: number;
}

export type SentPolicy = Request<"finishStep">["retry"];

/**
 * Returns the retry policy to send with an error that has these marks, or undefined if the step must not be retried.
 */
export function policyAfter(policy: RetryPolicy | undefined, { permanent, delayMs }: Marks): SentPolicy {
  if (!policy || permanent) return undefined;
  const { initialDelayMs = 500, multiplier = 2, maxDelayMs = Math.max(initialDelayMs, 60_000) } = policy;
  const maxAttempts = count("maxAttempts", policy.maxAttempts ?? 3);
  if (delayMs !== undefined) return { maxAttempts, initialDelay: duration("the delay", delayMs), multiplier: 1 };
  return {
    maxAttempts,
    multiplier,
    initialDelay: duration("initialDelayMs", initialDelayMs),
    maxDelay: duration("maxDelayMs", maxDelayMs),
  };
}

/** Validates the options before the body runs. The sidecar would refuse them only afterwards. */
export function checkAttempts(what: string, { retry, timeoutMs }: { retry?: RetryPolicy; timeoutMs?: number }): void {
  duration("timeoutMs", timeoutMs);
  if (timeoutMs !== undefined && timeoutMs <= 0) {
    throw invalid(`${what} has a timeoutMs of ${timeoutMs}, which must be above 0`);
  }
  if (retry === undefined) return;
  checkOptions("retry", retry, ["maxAttempts", "initialDelayMs", "multiplier", "maxDelayMs"]);
  policyAfter(retry, {});
  const { initialDelayMs = 0, multiplier = 1, maxDelayMs = 0 } = retry;
  if (initialDelayMs < 0 || maxDelayMs < 0 || !Number.isFinite(multiplier) || multiplier < 1) {
    throw invalid(`${what} has a retry with a negative delay, or a multiplier under 1`);
  }
}
