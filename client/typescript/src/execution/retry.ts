import { invalid } from "../base/errors.js";
import { checkOptions, count, duration } from "../base/limit.js";
import type { Request } from "../transport/link.js";
import type { Marks } from "../values/failure.js";

/** Bounds and spaces the attempts of a failing step. The count and the time of the next attempt survive restarts. */
export interface RetryPolicy {
  /** How many attempts may fail. The default is 3. */
  maxAttempts?: number;
  /** Follows the first failure. The default is 500. */
  initialDelayMs?: number;
  /** Grows the delay after each failure. It is at least 1, and by default 2. */
  multiplier?: number;
  /** Caps the delay. The default is a minute, or `initialDelayMs` if that is more. */
  maxDelayMs?: number;
}

export type SentPolicy = Request<"finishStep">["retry"];

/** Returns the policy that holds after an error with these marks. */
export function policyAfter(policy: RetryPolicy | undefined, { permanent, delayMs }: Marks): SentPolicy {
  if (!policy || permanent) return undefined;
  const { initialDelayMs = 500, multiplier = 2, maxDelayMs = Math.max(initialDelayMs, 60_000) } = policy;
  const maxAttempts = count("maxAttempts", policy.maxAttempts ?? 3);
  if (delayMs !== undefined) return { maxAttempts, initialDelay: duration("the delay", delayMs), multiplier: 1 };
  return { maxAttempts, multiplier, initialDelay: duration("initialDelayMs", initialDelayMs), maxDelay: duration("maxDelayMs", maxDelayMs) };
}

/** Refuses before the body what the sidecar would refuse only after it. */
export function checkAttempts(what: string, { retry, timeoutMs }: { retry?: RetryPolicy; timeoutMs?: number }): void {
  duration("timeoutMs", timeoutMs);
  if (timeoutMs !== undefined && timeoutMs <= 0) throw invalid(`${what} has a timeoutMs of ${timeoutMs}, which must be above 0`);
  if (retry === undefined) return;
  checkOptions("retry", retry, ["maxAttempts", "initialDelayMs", "multiplier", "maxDelayMs"]);
  policyAfter(retry, {});
  const { initialDelayMs = 0, multiplier = 1, maxDelayMs = 0 } = retry;
  if (initialDelayMs < 0 || maxDelayMs < 0 || !Number.isFinite(multiplier) || multiplier < 1) {
    throw invalid(`${what} has a retry with a negative delay, or a multiplier under 1`);
  }
}
