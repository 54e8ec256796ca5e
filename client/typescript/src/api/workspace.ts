import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";

import { onAbort } from "../base/abort.js";
import { asError, quote, refused } from "../base/errors.js";
import type { Execution } from "../execution/execution.js";
import type { Snapshot } from "../gen/stepkeep/v1/restore_pb.js";
import type { Link } from "../transport/link.js";

export interface Blob {
  sha256: Uint8Array;
  size: bigint;
}

/** The workflow that a directory belongs to. Only a restore needs its lease. */
interface Owner {
  link: Link;
  id: string;
  lease?: string;
}

interface Reply {
  difference?: string;
  snapshot?: { sha256: string; size: number };
  missing?: boolean;
  trouble?: string;
  left?: string[];
  error?: { message: string; reason?: string };
}

/** A directory that the `stepkeep` binary saves and restores, so that the code for that exists once. */
export class Directory {
  constructor(
    readonly name: string,
    readonly path: string,
    readonly limits: { maxFileSize?: number; maxSize?: number },
  ) {}

  async snapshot(execution: Execution, base: Blob | undefined, signal: AbortSignal): Promise<Blob> {
    const { snapshot } = await this.#ask(execution, "snapshot", base, signal);
    if (!snapshot) throw new Error("the stepkeep binary gave no snapshot");
    return { sha256: Buffer.from(snapshot.sha256, "base64"), size: BigInt(snapshot.size) };
  }

  /** Returns why the workflow cannot resume in this directory, or undefined if it can. */
  async trouble(execution: Execution, snapshot: Blob, signal: AbortSignal): Promise<string | undefined> {
    const { missing, trouble = "is missing or empty" } = await this.#ask(execution, "missing", snapshot, signal);
    return missing ? trouble : undefined;
  }

  /** Says how the directory differs from a snapshot, or returns "". */
  async difference(owner: Owner, snapshot: Blob, signal: AbortSignal): Promise<string> {
    const { difference = "" } = await this.#ask(owner, "compare", snapshot, signal);
    return difference;
  }

  /** The binary records both stages of the restore itself. */
  async restore(execution: Execution, snapshot: Blob, restore: number, signal: AbortSignal): Promise<void> {
    const { left = [] } = await this.#ask(execution, "restore", snapshot, signal, restore);
    for (const each of left) {
      execution.link.warn(`the restore of ${quote(this.path)} in workflow ${quote(execution.id)} had to ${each}`);
    }
  }

  async #ask(
    execution: Owner,
    operation: string,
    blob: Blob | undefined,
    signal: AbortSignal,
    restore?: number,
  ): Promise<Reply> {
    const binary = process.env.STEPKEEP_BIN?.trim() ? process.env.STEPKEEP_BIN : "stepkeep";
    const child = spawn(binary, ["workspace", "sdk", "--addr", execution.link.address], {
      env: { ...process.env, ...execution.link.access.variables },
    });
    try {
      await once(child, "spawn");
    } catch (cause) {
      throw new Error(
        `${quote(binary)} cannot be run (${asError(cause).message}); put stepkeep on PATH, or name it in STEPKEEP_BIN`,
        { cause },
      );
    }
    child.stdin.on("error", () => undefined); // its output says why it exited
    // The binary stops when its stdin closes. So stdin stays open until an abort, or until this process dies.
    child.stdin.write(
      JSON.stringify({
        operation,
        restore,
        workflow_id: execution.id,
        lease: execution.lease,
        environment: this.name,
        directory: this.path,
        snapshot: blob && { sha256: Buffer.from(blob.sha256).toString("base64"), size: Number(blob.size) },
        max_file_size: this.limits.maxFileSize,
        max_size: this.limits.maxSize,
      }) + "\n",
    );
    const release = onAbort(signal, () => child.stdin.end());
    const [output, complaint] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "close"),
    ]).finally(release);
    if (!output.startsWith("{")) throw new Error(`${quote(binary)} gave no answer: ${complaint.trim()}`);
    const reply = JSON.parse(output) as Reply;
    if (!reply.error) return reply;
    const { reason, message } = reply.error;
    throw reason ? refused(reason, message, reason === "PARKED" ? "ENVIRONMENT" : undefined) : new Error(message);
  }
}

/** Returns a snapshot's directory at the path that it had, unless the snapshot is of something else. */
export function recordedDirectory({ environment, directory }: Snapshot): Directory | undefined {
  return directory.length > 0 ? new Directory(environment, Buffer.from(directory).toString(), {}) : undefined;
}
