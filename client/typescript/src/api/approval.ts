import { quote } from "../base/errors.js";
import { checkOptions, checkSize, duration, limit } from "../base/limit.js";
import type { Execution } from "../execution/execution.js";
import type { Settings, Terms } from "../execution/settings.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep } from "../steps/step.js";
import { canonical, stringify } from "../values/json.js";
import { encodeArgument, sizeOf, type Recorded } from "../values/value.js";
import type { ResultOptions } from "./options.js";

/** A person's decision on an approval: who made it, why and when. */
export interface Decision {
  approvalId: string;
  by: string;
  reason: string;
  time: Date;
}

export interface ApprovalOptions {
  /** Fails the step with the code `expired` if nobody decides in this time. */
  expiresInMs?: number;
}

/**
 * An approval that the sidecar checks before every attempt. If it is refused, the step fails with the code `denied`.
 */
export interface Gate extends ApprovalOptions {
  /** The action to approve, which the person sees as JSON. A replay with a different action is a mismatch. */
  action: unknown;
  /** Asks for approval again if an attempt would begin more than this long after the person approved. */
  staleAfterMs?: number;
}

/** An approval in which the person can supply a value. */
export interface Review extends ApprovalOptions {
  /** A JSON Schema for the value. The sidecar refuses a value that does not fit when the person gives it. */
  schema?: object;
}

function terms({
  expiresInMs,
  staleAfterMs,
  schema,
}: Omit<Gate, "action"> & Review): Exclude<Terms, { $typeName: string }> {
  const schemaJson = schema && encodeArgument("the schema", schema, stringify);
  checkSize("the schema", sizeOf(schemaJson), limit.schema);
  return {
    expiresIn: duration("expiresInMs", expiresInMs),
    validFor: duration("staleAfterMs", staleAfterMs),
    schemaJson,
  };
}

/** Returns an action's canonical JSON, and a function that uploads it and returns the approval's terms. */
function asking(
  what: string,
  value: unknown,
  options: Parameters<typeof terms>[0],
): [string, (execution: Execution, signal: AbortSignal) => Promise<Terms>] {
  const action = encodeArgument(`the action of ${what}`, value, canonical);
  const rest = terms(options);
  return [action, async (execution, signal) => ({ ...rest, action: await execution.send(action, signal) })];
}

export function gate(what: string, options: Gate): Pick<Settings, "action" | "describe"> {
  checkOptions("approval", options, ["action", "expiresInMs", "staleAfterMs"]);
  const [action, send] = asking(what, options.action, options);
  return { action, describe: async (execution, signal) => ({ gate: await send(execution, signal) }) };
}

export function review(options: Review): Terms {
  checkOptions("review", options, ["expiresInMs", "schema"]);
  return terms(options);
}

function wait<T>(
  kind: "approval" | "question",
  name: string,
  value: unknown,
  options: Review & ResultOptions,
): Promise<T> {
  const [action, send] = asking(`step ${quote(name)}`, value, options);
  return runStep(name, {
    kind: kind === "approval" ? StepKind.APPROVAL : StepKind.QUESTION,
    action,
    signal: options.signal,
    validate: options.validate,
    describe: async (execution, signal) => ({ wait: { case: kind, value: await send(execution, signal) } }),
  });
}

/**
 * Waits for a person to approve an action, which they see as JSON. A replay with a different action is a mismatch.
 *
 * The decision never goes stale. To have it checked at the moment of the effect, pass `approval` to `run` instead.
 *
 * @throws A `StepError` with the code `denied` if they refuse. Its details say who refused and why.
 */
export async function requestApproval(
  name: string,
  action: unknown,
  options: ApprovalOptions & { signal?: AbortSignal } = {},
): Promise<Decision> {
  checkOptions("requestApproval", options, ["expiresInMs", "signal"]);
  const said = await wait<{ approval_id: string; by: string; reason?: string; time: string }>(
    "approval",
    name,
    action,
    options,
  );
  return { approvalId: said.approval_id, by: said.by, reason: said.reason ?? "", time: new Date(said.time) };
}

/**
 * Waits for a person to answer a question, which they see as JSON, and returns the answer.
 *
 * @throws A `StepError` with the code `denied` if they decline to answer.
 */
export async function ask<T = unknown>(
  name: string,
  question: unknown,
  options: Review & ResultOptions = {},
): Promise<Recorded<T>> {
  checkOptions("ask", options, ["expiresInMs", "schema", "signal", "validate"]);
  return wait("question", name, question, options);
}
