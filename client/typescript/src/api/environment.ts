import { resolve } from "node:path";
import { types } from "node:util";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";

import { abortReason } from "../base/abort.js";
import { ended, hasReason, invalid, isFenced, quote } from "../base/errors.js";
import { checkCount, checkId, checkOptions, limit } from "../base/limit.js";
import type { Execution } from "../execution/execution.js";
import { positions } from "../execution/scope.js";
import { SnapshotDataSchema, type Restore, type Snapshot } from "../gen/stepkeep/v1/restore_pb.js";
import type { Step } from "../steps/step.js";
import { readBlob, writeBlob } from "../transport/blob.js";
import type { Response } from "../transport/link.js";
import { Directory, recordedDirectory, type Blob } from "./workspace.js";

/**
 * State outside the journal, such as a database, that a checkpoint saves and a rewind restores. The methods must not
 * run steps.
 */
export interface Environment {
  /**
   * Returns what `restore` needs, in at most 256 MiB: the state itself, or the name of a copy that is kept elsewhere.
   */
  snapshot(signal: AbortSignal): Uint8Array | PromiseLike<Uint8Array>;
  /** Restores the state in `snapshot`. If the call is interrupted, it is made again. */
  restore(snapshot: Uint8Array, signal: AbortSignal): unknown;
}

/** The path of a directory, optionally with limits in bytes on each file and on the total. */
export type Workspace = string | { directory: string; maxFileSize?: number; maxSize?: number };

interface Taken {
  environment: string;
  blob: Blob;
  directory?: Uint8Array;
}

/** Parks the workflow if `code` throws, unless the error only means that the work was stopped. */
async function orFault<T>(
  execution: Execution,
  signal: AbortSignal,
  trouble: string,
  code: () => Promise<T>,
): Promise<T> {
  const { value, error } = await ended(code);
  if (!error) return value;
  if (isFenced(error) || hasReason(error, "parked")) throw error;
  throw execution.halted ?? abortReason(signal) ?? execution.fault(`${trouble}: ${error.message}`);
}

type Check = (signal: AbortSignal) => Promise<void>;

interface Saved {
  snapshots: Snapshot[];
  number: number;
}

/** Returns a check that parks the workflow if one of a checkpoint's directories has lost its work. */
function checkAt(
  execution: Execution,
  { snapshots, number }: Saved,
  locate: (snapshot: Snapshot) => Directory | Environment | undefined,
): Check {
  return async (signal) => {
    for (const snapshot of snapshots) {
      const { blob } = snapshot;
      const e = locate(snapshot);
      if (!blob || !(e instanceof Directory)) continue;
      const trouble = await orFault(execution, signal, `directory ${quote(e.path)} cannot be checked`, () =>
        e.trouble(execution, blob, signal),
      );
      if (trouble) throw execution.fault(`directory ${quote(e.path)} ${trouble}`, number);
    }
  };
}

/** Checks the directories of a checkpoint that the replay skips, at their recorded paths. */
export async function checkSkipped(execution: Execution, skipped: Saved, signal: AbortSignal): Promise<void> {
  execution.recheck.check = checkAt(execution, skipped, recordedDirectory);
  await execution.recheck.check(signal);
}

/** Schedules a check of directories for a checkpoint inside a finished race, which the replay does not enter. */
export function checkEnclosed(
  execution: Execution,
  { enclosedCheckpoint: number, enclosedSnapshots: snapshots }: Response<"openWorkflow">,
): void {
  if (!number) return;
  execution.recheck.check = checkAt(execution, { number, snapshots }, recordedDirectory);
  execution.recheck.waits++;
}

/** The environments of a checkpoint. */
export class Environments {
  readonly #all = new Map<string, Directory | Environment>();

  constructor(workspaces: Workspace | Workspace[] = [], custom: Record<string, Environment> = {}) {
    for (const [i, each] of [workspaces].flat().entries()) {
      const workspace = typeof each === "string" ? { directory: each } : each;
      checkOptions("a workspace", workspace, ["directory", "maxFileSize", "maxSize"]);
      if (!workspace.directory) throw invalid("the directory of a workspace is empty");
      checkCount("maxFileSize", workspace.maxFileSize);
      checkCount("maxSize", workspace.maxSize);
      const name = i === 0 ? "workspace" : `workspace#${i + 1}`;
      this.#all.set(name, new Directory(name, resolve(workspace.directory), workspace));
    }
    for (const [name, environment] of Object.entries(custom)) {
      checkId("an environment's name", name, limit.name);
      if (this.#all.has(name)) throw invalid(`two environments have the name ${quote(name)}`);
      this.#all.set(name, environment);
    }
  }

  get empty(): boolean {
    return this.#all.size === 0;
  }

  async snapshots({ execution, id }: Step, bases: Snapshot[], signal: AbortSignal): Promise<Taken[]> {
    const taken: Taken[] = [];
    for (const [environment, e] of this.#all) {
      taken.push(
        await orFault(
          execution,
          signal,
          `environment ${quote(environment)} cannot be saved with checkpoint ${quote(id)}`,
          async () => {
            if (e instanceof Directory) {
              return {
                environment,
                directory: Buffer.from(e.path),
                blob: await e.snapshot(execution, bases.find((s) => s.environment === environment)?.blob, signal),
              };
            }
            const data = await positions.run(undefined, () => e.snapshot(signal));
            if (!types.isUint8Array(data)) throw new TypeError("snapshot must return a Uint8Array");
            return {
              environment,
              blob: await writeBlob(
                execution.link,
                execution.id,
                toBinary(SnapshotDataSchema, create(SnapshotDataSchema, { data })),
                signal,
              ),
            };
          },
        ),
      );
    }
    return taken;
  }

  /** Restores or checks the environments of a replayed checkpoint, if the sidecar asks for that. */
  async restoreOrCheck(
    { execution }: Step,
    { restore, resumedFrom, checkpoint }: Response<"saveCheckpoint">,
    signal: AbortSignal,
  ): Promise<void> {
    if (restore) {
      execution.restores++;
      await this.#restore(execution, restore, signal).finally(() => execution.restores--);
    }
    if (!checkpoint || !(restore ?? resumedFrom)) return;
    execution.recheck.check = this.checkOf(execution, checkpoint);
    if (resumedFrom) await execution.recheck.check(signal);
  }

  /** Returns the check of a checkpoint's directories, at the paths that the code gives them. */
  checkOf(execution: Execution, saved: Saved): Check {
    return checkAt(execution, saved, ({ environment }) => this.#all.get(environment));
  }

  async #restore(execution: Execution, restore: Restore, signal: AbortSignal): Promise<void> {
    for (const { environment, blob, directory } of restore.pending) {
      const e = this.#all.get(environment);
      if (!e || !blob || e instanceof Directory !== directory.length > 0) {
        throw execution.fault(`it has the environment ${quote(environment)}, which the code no longer gives it`);
      }
      await orFault(execution, signal, `environment ${quote(environment)} cannot be restored`, async () => {
        if (e instanceof Directory) {
          await e.restore(execution, blob, restore.number, signal);
          return;
        }
        const { data } = fromBinary(SnapshotDataSchema, await readBlob(execution.link, execution.id, blob, signal));
        await positions.run(undefined, () => e.restore(data, signal));
        await execution.permits.call(
          "recordRestore",
          { lease: execution.lease, restore: restore.number, stage: { case: "restored", value: environment } },
          signal,
        );
      });
    }
  }
}
