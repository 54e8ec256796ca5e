import { invalid, quote } from "./errors.js";

/** The sidecar's limits that the SDK checks itself, because the sidecar's refusal would come too late. */
export const limit = {
  workflowId: 256,
  stepId: 2048,
  name: 256,
  note: 1 << 10,
  errorMessage: 16 << 10,
  errorDetails: 64 << 10,
  schema: 16 << 10,
  evidence: 64 << 10,
  evidenceKeys: 32,
  memoryKey: 1 << 10,
  memoryValue: 1 << 20,
  value: 256 << 20,
  codeChanges: 64,
  failedSteps: 1000,
  centuryMs: 100 * 365 * 24 * 3600 * 1000,
};

export function checkSize(what: string, size: number, most: number): void {
  if (size > most) throw invalid(`${what} is ${size} bytes, over the limit of ${most}`);
}

export function checkId(what: string, id: unknown, most: number): void {
  if (typeof id !== "string") throw invalid(`${what} must be a string, and is of type ${typeof id}`);
  if (id === "") throw invalid(`${what} is empty`);
  checkSize(what, Buffer.byteLength(id), most);
  // On the wire every lone surrogate becomes U+FFFD, so that two IDs would be one.
  if (!id.isWellFormed()) throw invalid(`${what} ${quote(id)} is not valid Unicode`);
  if (/\p{Cc}/u.test(id)) throw invalid(`${what} ${quote(id)} has a control character`);
}

export function checkWorkflowId(id: string): void {
  checkId("the workflow ID", id, limit.workflowId);
}

/** Refuses an option that is not known: a misspelt `atMostOnce` must not leave a step unguarded. */
export function checkOptions(what: string, options: unknown, known: readonly string[]): void {
  if (typeof options !== "object" || options === null) throw invalid(`the options of ${what} must be an object`);
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown !== undefined) {
    throw invalid(`${what} does not take the option ${quote(unknown)}; it takes ${known.join(", ")}`);
  }
}

export function checkCount(what: string, n: number | undefined, least = 1): void {
  if (n !== undefined && !(Number.isSafeInteger(n) && n >= least)) {
    throw invalid(`${what} is ${n}, and must be a whole number of at least ${least}`);
  }
}

/** Returns a count as a uint32 field can hold it. */
export function count(what: string, n: number | undefined): number | undefined {
  const capped = n === undefined ? n : Math.min(n, 2 ** 31 - 1);
  checkCount(what, capped);
  return capped;
}

export interface Duration {
  seconds: bigint;
  nanos: number;
}

/** Converts milliseconds to a Duration. The result is never zero, which the sidecar would take to mean no limit. */
export function duration(what: string, ms: number): Duration;
export function duration(what: string, ms: number | undefined): Duration | undefined;
export function duration(what: string, ms: number | undefined): Duration | undefined {
  if (ms === undefined) return undefined;
  if (typeof ms !== "number" || !(ms <= limit.centuryMs)) {
    throw invalid(`${what} is ${ms}, and must be a number of milliseconds, up to a hundred years`);
  }
  const nanos = BigInt(Math.max(1, Math.round(ms * 1e6)));
  return { seconds: nanos / 1_000_000_000n, nanos: Number(nanos % 1_000_000_000n) };
}

/** Makes text valid Unicode of at most `most` bytes. */
export function clip(text: string, most: number): string {
  if (Buffer.byteLength(text) <= most) return text.toWellFormed();
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(most - 3));
  return text.slice(0, read).toWellFormed() + "...";
}

/** Like `clip`, for a name. It also replaces control characters. */
export function printable(text: string): string {
  return clip(text.replace(/\p{Cc}/gu, "\uFFFD"), limit.name);
}
