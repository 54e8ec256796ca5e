import { ended, hasReason, invalid, quote } from "../base/errors.js";
import { checkId, checkOptions, checkSize, clip, duration, limit } from "../base/limit.js";
import { currentPosition } from "../execution/scope.js";
import { CheckpointType as SentType } from "../gen/stepkeep/v1/plan_pb.js";
import type { Outcome } from "../values/failure.js";
import { stringify } from "../values/json.js";
import { encodeArgument, sizeOf } from "../values/value.js";

/** What a planned checkpoint marks. */
export type CheckpointType = "baseline" | "state_commit" | "approval" | "post_side_effect" | "completion";

/** A checkpoint in a plan. Its terms apply to every checkpoint with this name. */
export interface Planned {
  name: string;
  type?: CheckpointType;
  /** The keys of evidence that an audit must supply to verify the checkpoint. */
  evidence?: string[];
  /** Works as the same option of `checkpoint` does. */
  validForMs?: number;
  /**
   * Identifies what the checkpoint depends on, such as a hash of a schema. If a later plan has a different fingerprint,
   * the checkpoint becomes stale.
   */
  fingerprint?: string;
  /** Lets the workflow complete even if this checkpoint is not verified. */
  optional?: boolean;
}

/** The result of an audit's check of the outside world. */
export interface Finding {
  passed: boolean;
  reason?: string;
  /** Up to 32 keys and 64 KiB. Strings are kept as they are, and other values become JSON. */
  evidence?: Record<string, unknown>;
}

/**
 * Declares the workflow's objective, and the checkpoints that would show that it was achieved.
 *
 * The workflow parks instead of completing until the newest checkpoint of each required name is verified.
 *
 * This is not a step. Await it once, before any step. A later plan cannot remove a requirement.
 */
export async function declarePlan(objective: string, planned: Planned[]): Promise<void> {
  const { execution } = currentPosition("declarePlan").frame;
  const checkpoints = planned.map((each) => {
    checkOptions("a planned checkpoint", each, ["name", "type", "evidence", "validForMs", "fingerprint", "optional"]);
    const { name, evidence, validForMs, fingerprint, optional } = each;
    const type = (SentType as Record<string, unknown>)[each.type?.toUpperCase() ?? "UNSPECIFIED"];
    if (typeof type !== "number") {
      throw invalid(`planned checkpoint ${quote(name)} has the unknown type ${quote(String(each.type))}`);
    }
    return {
      name,
      type,
      requiredEvidence: evidence,
      validFor: duration("validForMs", validForMs),
      fingerprint,
      optional,
    };
  });
  if (execution.halted) throw execution.halted;
  const request = {
    lease: execution.lease,
    serial: ++execution.serial,
    plan: { objective: clip(objective, limit.note), checkpoints },
  };
  const { error } = await ended(() => execution.permits.call("declarePlan", request, execution.signal));
  if (error) throw hasReason(error, "invalid") ? error : execution.halt(error);
}

export function encodeEvidence(evidence: Record<string, unknown> = {}): Record<string, string> {
  const entries = Object.entries(evidence)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]): [string, string] => {
      checkId("a key of evidence", key, limit.name);
      return [key, typeof value === "string" ? value : encodeArgument(`the evidence ${quote(key)}`, value, stringify)];
    });
  if (entries.length > limit.evidenceKeys) {
    throw invalid(`${entries.length} keys of evidence are over the limit of ${limit.evidenceKeys}`);
  }
  checkSize("the evidence", sizeOf(entries.flat().join("")), limit.evidence);
  return Object.fromEntries(entries);
}

export function encodeFinding(finding: Finding | undefined): NonNullable<Outcome["audit"]>["finding"] {
  if (typeof finding?.passed !== "boolean") {
    throw invalid("a finding must be { passed: true } or { passed: false }, with any reason and evidence");
  }
  return {
    passed: finding.passed,
    reason: clip(finding.reason ?? "", limit.errorMessage),
    evidence: encodeEvidence(finding.evidence),
  };
}
