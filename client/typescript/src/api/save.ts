// Saves and loads checkpoints from outside a workflow, for an agent that does not use replay.
import { randomUUID } from "node:crypto";

import { create } from "@bufbuild/protobuf";
import { timestampDate } from "@bufbuild/protobuf/wkt";

import { ended, hasReason, quote } from "../base/errors.js";
import { checkOptions, checkWorkflowId, duration } from "../base/limit.js";
import { CheckpointSchema, CheckpointState, type Checkpoint } from "../gen/stepkeep/v1/checkpoint_pb.js";
import { CheckpointType as SentType } from "../gen/stepkeep/v1/plan_pb.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import type { Link } from "../transport/link.js";
import { decode, encode, encodeArgument, type Recorded } from "../values/value.js";
import { encodeEvidence, type CheckpointType } from "./plan.js";
import { recordedDirectory } from "./workspace.js";

/** Describes a checkpoint. */
export interface CheckpointInfo {
  number: number;
  name: string;
  /** The type that a plan gives the checkpoint, or "". */
  type: CheckpointType | "";
  /** How far the checkpoint can be trusted. `captured` means that nobody has audited it. */
  trust: "captured" | "verified" | "rejected" | "stale";
  lastCompletedStep: string;
  version: string;
  time: Date;
  evidence: Record<string, string>;
  /** How often the workflow has gone back to it. */
  rewinds: number;
  /** Why the checkpoint could not be read, if a read was tried and failed. */
  damage: string;
}

/** A `CheckpointInfo` as every SDK records it. */
export interface CheckpointRecord extends Omit<CheckpointInfo, "lastCompletedStep" | "time" | "evidence"> {
  last_completed_step: string;
  time: string;
  evidence: Record<string, string> | null;
}

export function toRecord(checkpoint: Checkpoint): CheckpointRecord {
  const { number, name, type, state, lastCompletedStep, version, createTime, evidence, rewinds, damage } = checkpoint;
  return {
    number,
    name,
    version,
    evidence,
    rewinds,
    damage,
    type: (type ? SentType[type].toLowerCase() : "") as CheckpointInfo["type"],
    trust: CheckpointState[state].toLowerCase() as CheckpointInfo["trust"],
    last_completed_step: lastCompletedStep,
    time: (createTime ? timestampDate(createTime) : new Date(0)).toISOString(),
  };
}

export function fromRecord({
  last_completed_step: lastCompletedStep,
  time,
  evidence,
  ...rest
}: CheckpointRecord): CheckpointInfo {
  return { ...rest, lastCompletedStep, time: new Date(time), evidence: evidence ?? {} };
}

export function checkpointInfo(checkpoint = create(CheckpointSchema)): CheckpointInfo {
  return fromRecord(toRecord(checkpoint));
}

export interface SaveOptions {
  /** The agent's own name for the last thing that is done. */
  lastCompletedStep?: string;
  /** The name by which a plan or an audit refers to the checkpoint. The default is "checkpoint". */
  name?: string;
  /** The version of the agent's code. */
  version?: string;
  evidence?: Record<string, unknown>;
  validForMs?: number;
  /**
   * Throws `conflict` unless the newest checkpoint has this number. Use 0 to require that there is none. This keeps two
   * agents from working on one job.
   */
  ifNewest?: number;
  /** Also ends the workflow, with the state as its result. */
  complete?: boolean;
  signal?: AbortSignal;
}

/** A loaded checkpoint and its state. */
export interface Loaded<T> extends CheckpointInfo {
  state: Recorded<T>;
  /** Newer checkpoints that were skipped because they are damaged, rejected or stale. */
  skipped: CheckpointInfo[];
  /** Steps that may or may not have had their effect. Resolve them before you continue. */
  uncertainSteps: string[];
  /** The note of each rewind to the checkpoint. */
  notes: string[];
  /** The checkpoint's workspaces whose local files differ from the saved ones, or could not be compared. */
  changedDirectories: string[];
}

export async function save(
  link: Link,
  workflowId: string,
  state: unknown,
  options: SaveOptions,
  signal: AbortSignal,
): Promise<CheckpointInfo> {
  checkWorkflowId(workflowId);
  checkOptions("saveCheckpoint", options, [
    "lastCompletedStep",
    "name",
    "version",
    "evidence",
    "validForMs",
    "ifNewest",
    "complete",
    "signal",
  ]);
  const { lastCompletedStep, name, version, ifNewest, complete } = options;
  const saved = await link.call(
    "saveCheckpoint",
    {
      workflowId,
      lastCompletedStep,
      name,
      version,
      ifNewest,
      complete,
      requestId: randomUUID(),
      evidence: encodeEvidence(options.evidence),
      validFor: duration("validForMs", options.validForMs),
      state: await sendValue(link, workflowId, encodeArgument("the state", state, encode), signal),
    },
    signal,
  );
  return checkpointInfo(saved.checkpoint);
}

export async function load<T>(link: Link, workflowId: string, signal: AbortSignal): Promise<Loaded<T> | undefined> {
  checkWorkflowId(workflowId);
  const { value: loaded, error } = await ended(() => link.call("loadCheckpoint", { workflowId }, signal));
  if (hasReason(error, "not_found")) return undefined;
  if (error) throw error;
  reportSkipped(link, workflowId, loaded.skipped);
  return {
    ...checkpointInfo(loaded.checkpoint),
    state: decode(await fetchValue(link, workflowId, loaded.state, signal)) as Recorded<T>,
    skipped: loaded.skipped.map(checkpointInfo),
    uncertainSteps: loaded.uncertainSteps.map((step) => step.stepId),
    notes: loaded.notes,
    changedDirectories: await changedDirectories(link, workflowId, loaded.checkpoint, signal),
  };
}

async function changedDirectories(
  link: Link,
  id: string,
  loaded: Checkpoint | undefined,
  signal: AbortSignal,
): Promise<string[]> {
  const changed: string[] = [];
  const { snapshots = [], number = 0 } = loaded ?? {};
  for (const snapshot of snapshots) {
    const { blob } = snapshot;
    const directory = recordedDirectory(snapshot);
    if (!directory || !blob) continue;
    const { value, error } = await ended(() => directory.difference({ link, id }, blob, signal));
    signal.throwIfAborted();
    const difference = error ? `cannot be compared: ${error.message}` : value;
    if (!difference) continue;
    changed.push(directory.path);
    link.warn(
      `the files are not those of checkpoint ${number} of workflow ${quote(id)}: ${quote(directory.path)} ${difference}`,
    );
  }
  return changed;
}

export function reportSkipped(link: Link, workflowId: string, skipped: Checkpoint[]): void {
  for (const { number, damage, trust } of skipped.map(toRecord)) {
    link.warn(`passing over checkpoint ${number} of workflow ${quote(workflowId)}: ${damage || trust}`);
  }
}
