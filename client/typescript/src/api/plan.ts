import { ended, hasReason, invalid, quote } from "../base/errors.js";
import { checkId, checkOptions, checkSize, clip, duration, limit } from "../base/limit.js";
import { here } from "../execution/scope.js";
import { CheckpointType as SentType } from "../gen/stepkeep/v1/plan_pb.js";
import type { Outcome } from "../values/failure.js";
import { stringify } from "../values/json.js";
import { encodeArgument, sizeOf } from "../values/value.js";

/** What a planned checkpoint marks. */
export type CheckpointType = "baseline" | "state_commit" | "approval" | "post_side_effect" | "completion";

/** Holds for every checkpoint of its name. */
export interface Planned {
  name: string;
  type?: CheckpointType;
  /** The keys of the evidence without which it cannot be verified. */
  evidence?: string[];
  /** As the option of `checkpoint`. */
  validForMs?: number;
  /** Stands for what it depends on, such as a hash of a schema. When a later plan has another, it is stale. */
  fingerprint?: string;
  /** Lets the workflow complete although it is not verified. */
  optional?: boolean;
}

/** What an audit saw when it looked at the world. */
export interface Finding {
  passed: boolean;
  reason?: string;
  /** At most 32 keys and 64 KiB: a string as it is, anything else as JSON. */
  evidence?: Record<string, unknown>;
}

/**
 * Says what the workflow is for, and which checkpoints would show that it got there. The workflow parks, in place of
 * completing, until the newest of each name that is not optional is verified.
 *
 * It is not a step: await it once, before any. No later plan takes a requirement away.
 */
export async function declarePlan(objective: string, planned: Planned[]): Promise<void> {
  const { x } = here("declarePlan").frame;
  const checkpoints = planned.map((each) => {
    checkOptions("a planned checkpoint", each, ["name", "type", "evidence", "validForMs", "fingerprint", "optional"]);
    const { name, evidence, validForMs, fingerprint, optional } = each;
    const type = (SentType as Record<string, unknown>)[each.type?.toUpperCase() ?? "UNSPECIFIED"];
    if (typeof type !== "number") throw invalid(`planned checkpoint ${quote(name)} has the unknown type ${quote(String(each.type))}`);
    return { name, type, requiredEvidence: evidence, validFor: duration("validForMs", validForMs), fingerprint, optional };
  });
  if (x.halted) throw x.halted;
  const request = { lease: x.lease, serial: ++x.serial, plan: { objective: clip(objective, limit.note), checkpoints } };
  const { error } = await ended(() => x.link.call("declarePlan", request, x.signal));
  if (error) throw hasReason(error, "invalid") ? error : x.halt(error);
}

export function encodeEvidence(evidence: Record<string, unknown> = {}): Record<string, string> {
  const entries = Object.entries(evidence).filter(([, value]) => value !== undefined).map(([key, value]): [string, string] => {
    checkId("a key of evidence", key, limit.name);
    return [key, typeof value === "string" ? value : encodeArgument(`the evidence ${quote(key)}`, value, stringify)];
  });
  if (entries.length > limit.evidenceKeys) throw invalid(`${entries.length} keys of evidence are over the limit of ${limit.evidenceKeys}`);
  checkSize("the evidence", sizeOf(entries.flat().join("")), limit.evidence);
  return Object.fromEntries(entries);
}

export function encodeFinding(finding: Finding | undefined): NonNullable<Outcome["audit"]>["finding"] {
  if (typeof finding?.passed !== "boolean") throw invalid("a finding must be { passed: true } or { passed: false }, with any reason and evidence");
  return { passed: finding.passed, reason: clip(finding.reason ?? "", limit.errorMessage), evidence: encodeEvidence(finding.evidence) };
}
