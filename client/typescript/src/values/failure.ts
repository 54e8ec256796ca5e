import { asError, chain, cutOffs, hasReason, quote } from "../base/errors.js";
import { checkSize, clip, limit, printable } from "../base/limit.js";
import { hideInUrls } from "./credential.js";
import { parse, stringify } from "./json.js";
import { isJavaScript, linksOf, rebuild, type ErrorLink } from "./rebuild.js";
import { encode, sizeOf, type Encoded } from "./value.js";

/**
 * Throw this to record an error code and details along with the message. The details can be up to 64 KiB of JSON.
 *
 * Any other error with a string `code`, and optionally `details`, is recorded in the same way.
 */
export class Failure extends Error {
  override name = "Failure";

  constructor(
    readonly code: string,
    message: string,
    readonly details?: unknown,
  ) {
    super(message);
  }
}

/**
 * The recorded error of a step. It is thrown instead of the body's own error, both on the first run and on a replay, so
 * that both take the same branch.
 *
 * It is also an `instanceof` the original error's class, and has that error's scalar fields and causes. Its `code` is
 * empty if the original had none.
 */
export class StepError extends Error {
  override name = "StepError";

  /** @param step The step's ID. */
  constructor(
    readonly step: string,
    readonly code: string,
    message: string,
    readonly details?: unknown,
  ) {
    super(message);
  }
}

/** The error of a step that its own signal cut off. Its `cause` is the signal's reason. */
export class CutOff extends StepError {
  override name = "AbortError";
  readonly reason = "interrupted";

  constructor(step: string, { code, message, detailsJson, chain: links = [] }: RecordedError) {
    super(step, code, message, detailsOf({ code, message, detailsJson }));
    cutOffs.add(this);
    rebuild(this, []);
    const [reason] = links;
    const plain = !reason || !isJavaScript(links) || (code === "timeout" && reason.types[0] === "DOMException");
    this.cause = plain
      ? new DOMException(message, code === "timeout" ? "TimeoutError" : "AbortError")
      : rebuild(new Error(reason.message), links);
  }
}

/** The recorded error of a workflow. Its `cause` is the `StepError` that ended it, if one did. */
export class WorkflowError extends Error {
  override name = "WorkflowError";

  /** @param workflow The workflow's ID. */
  constructor(
    readonly workflow: string,
    readonly code: string,
    message: string,
    readonly details?: unknown,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

export interface Marks {
  permanent?: boolean;
  notDone?: boolean;
  delayMs?: number;
}

/** Carries marks for an error. It wraps the error instead of changing it, because the error may be shared. */
class Marked extends Error {
  readonly marks: Marks;

  constructor(thrown: unknown, added: Marks) {
    const cause = asError(thrown);
    super(describe(cause), { cause });
    this.marks = { ...marksOf(cause), ...added };
  }
}

/** Marks an error as not worth retrying. Use it as `throw permanent(error)`. */
export function permanent(error: unknown): Error {
  return new Marked(error, { permanent: true });
}

/** Sets the exact delay before the step is retried. Use it as `throw retryAfter(error, ms)`. */
export function retryAfter(error: unknown, ms: number): Error {
  return new Marked(error, Number.isNaN(ms) ? {} : { delayMs: Math.min(ms, limit.centuryMs / 10) });
}

/**
 * Marks a guarded step's error as proof that nothing happened, such as a declined card. Only then may a retry or a
 * resume run the step again. Use it as `throw notDone(error)`.
 */
export function notDone(error: unknown): Error {
  return new Marked(error, { notDone: true });
}

/**
 * Returns the marks of an error or of its causes. Members of an `AggregateError` do not count, since one cannot vouch
 * for the others.
 */
export function marksOf(error: Error | undefined): Marks {
  return chain(error).find((e) => e instanceof Marked)?.marks ?? {};
}

export function isTimeout(error: Error): boolean {
  return chain(error).some(
    (e) =>
      `${e.name} ${e.constructor.name}`.includes("Timeout") || /^(timeout|E\w*TIMEDOUT|\w+_TIMEOUT)$/.test(codeOf(e)),
  );
}

/**
 * Returns whether an error says that some call was given up, in the words of fetch, Node, axios or a model's client.
 * A step's error is an outcome, whatever name it was rebuilt with.
 */
export function isAbort(error: Error | undefined): boolean {
  for (const e of chain(error)) {
    if (["ECONNABORTED", "ERR_CANCELED"].includes(codeOf(e))) return true;
    if (e instanceof StepError) return false;
    if (`${e.name} ${e.constructor.name}`.includes("Abort")) return true;
  }
  return false;
}

/** An error as the journal has it. */
export interface RecordedError {
  code: string;
  message: string;
  detailsJson?: string;
  cause?: { stepId: string; error?: RecordedError };
  chain?: ErrorLink[];
  cutOff?: boolean;
}

/** A result or an error in its recorded form. */
export interface Outcome {
  value?: Encoded;
  failure?: RecordedError;
  /** An audit's finding. If it is set, the sidecar derives the outcome from it. */
  audit?: { checkpoint: number; finding: { passed: boolean; reason: string; evidence: Record<string, string> } };
  /** The sequence number of the event that recorded the outcome, once there is one. */
  sequence?: bigint;
  /** The step whose outcome came just before it, if the code may not have had that yet. */
  previousStepId?: string;
}

/** Encodes a body's result. A result that cannot be encoded becomes a failure, because the body must not run again. */
export function resultOf(result: unknown): Outcome {
  let code = "unencodable";
  let preface = "its result cannot be encoded: ";
  try {
    const value = encode(result);
    code = "too_large";
    preface = "";
    checkSize("its result", sizeOf(value), limit.value);
    return { value };
  } catch (error) {
    return { failure: { code, message: clip(preface + asError(error).message, limit.errorMessage) } };
  }
}

function describe(error: Error): string {
  if (error instanceof StepError) return `step ${quote(error.step)} failed: ${error.message}`;
  if (error instanceof WorkflowError) return `workflow ${quote(error.workflow)} failed: ${error.message}`;
  const message: unknown = error.message; // nothing keeps code from assigning something else
  return String(message) || error.name;
}

function codeOf(error: Error): string {
  if (hasReason(error, "conflict", "not_found")) return error.reason;
  const { code } = error as { code?: unknown };
  // Node gives ABORT_ERR to whatever a signal cut off, and the cause says why.
  return typeof code === "string" && code !== "ABORT_ERR" ? code : "";
}

/** Returns the recorded form of an error, cut to fit the limits. */
export function record(error: Error, message = describe(error)): RecordedError {
  const coded = chain(error).find((e) => codeOf(e) !== "" || e instanceof Failure || e instanceof StepError);
  const { details } = (coded ?? {}) as { details?: unknown };
  let detailsJson: string | undefined;
  let remark = "";
  try {
    const json = details === undefined ? undefined : stringify(details);
    checkSize("their JSON", sizeOf(json), limit.errorDetails);
    detailsJson = json;
  } catch (refusal) {
    remark = ` (its details were left out: ${asError(refusal).message})`;
  }
  const code = coded ? printable(codeOf(coded)) : "";
  return {
    code,
    message: clip(hideInUrls(message) + remark, limit.errorMessage),
    detailsJson,
    chain: linksOf(error, unmarked),
  };
}

/** Returns the recorded form of a cut-off by a signal with this reason. */
export function cutOffRecord(code: "timeout" | "canceled", reason: Error): RecordedError {
  return { code, message: clip(hideInUrls(describe(reason)), limit.errorMessage), chain: linksOf(reason, unmarked) };
}

function unmarked(error: Error): Error {
  return error instanceof Marked ? unmarked(error.cause as Error) : error;
}

function detailsOf(e: RecordedError): unknown {
  return e.detailsJson ? parse(e.detailsJson) : undefined;
}

export function stepError(step: string, e: RecordedError): StepError {
  if (e.cutOff) return new CutOff(step, e);
  return rebuild(new StepError(step, e.code, e.message, detailsOf(e)), e.chain ?? [], (field, value) => {
    // A number, such as gRPC's, is no recorded code.
    if (field === "code") return e.code !== "" || typeof value !== "number";
    if (field === "name") return ["Error", "Failure", "StepkeepError"].includes(String(value));
    return field === "step" || field === "details";
  });
}

export function workflowError(workflow: string, e: RecordedError): WorkflowError {
  return new WorkflowError(
    workflow,
    e.code,
    e.message,
    detailsOf(e),
    e.cause?.error && { cause: stepError(e.cause.stepId, e.cause.error) },
  );
}

/** Returns the step errors anywhere in an error's tree. */
export function failedSteps(error: unknown, seen = new Set<Error>()): StepError[] {
  const found: StepError[] = [];
  for (const e of chain(error)) {
    if (seen.has(e)) break;
    seen.add(e);
    if (e instanceof StepError) found.push(e);
    if (e instanceof WorkflowError) break; // the steps of that one are another workflow's
    if (e instanceof AggregateError) found.push(...e.errors.flatMap((each) => failedSteps(each, seen)));
  }
  return found;
}
