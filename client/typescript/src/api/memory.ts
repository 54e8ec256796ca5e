import { randomUUID } from "node:crypto";

import { timestampDate } from "@bufbuild/protobuf/wkt";

import { LinkedController } from "../base/abort.js";
import { ended, hasReason, quote } from "../base/errors.js";
import { checkCount, checkId, checkOptions, checkSize, duration, limit } from "../base/limit.js";
import { positions } from "../execution/scope.js";
import { MemoryService, type Memory as SentMemory, type MemoryWrite } from "../gen/stepkeep/v1/memory_pb.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep } from "../steps/step.js";
import type { Link } from "../transport/link.js";
import { parse, stringify } from "../values/json.js";
import { decode, encodeArgument, sizeOf, type Recorded } from "../values/value.js";
import type { CallOptions } from "./options.js";
import { awaitOutcome } from "./open.js";
import { runQuery } from "./run.js";

const { getMemory, listMemory, listMemoryVersions, watchMemory, writeMemory } = MemoryService.method;

/** One version of one key. */
export interface MemoryVersion {
  key: string;
  /** Each key's versions start at 1. A deletion is a version too. */
  version: number;
  deleted: boolean;
  /** The position of this change among all the changes in the namespace. */
  sequence: number;
  time: Date;
  /** The ID of the workflow that wrote this version, or "" if none did. */
  workflow: string;
}

export interface WriteOptions extends CallOptions {
  /** Fails the write with `conflict` unless the key is at this version. Version 0 means that it has no value. */
  ifVersion?: number;
  /** Fails a write to a governed namespace with `expired` if nobody decides on it in this time. */
  expiresInMs?: number;
}

function versionOf({ key, version, deleted, sequence, time, workflowId }: SentMemory): MemoryVersion {
  return {
    key,
    version: Number(version),
    deleted,
    sequence: Number(sequence),
    time: time ? timestampDate(time) : new Date(0),
    workflow: workflowId,
  };
}

/**
 * A namespace of versioned JSON values that outlive workflows. Get one from `Client.memory`.
 *
 * Inside a workflow, every method except `watch` is a step, with a name such as "memory.put:namespace:key". A replay
 * reads what the first run read, and a write commits with its step, exactly once. Outside a workflow, a method acts at
 * once. In a governed namespace, a write waits for a person to approve its diff.
 */
export class Memory {
  readonly #link: Link;
  readonly namespace: string;

  /** @internal */
  constructor(link: Link, namespace: string) {
    checkId("the namespace", namespace, limit.name);
    this.#link = link;
    this.namespace = namespace;
  }

  /** Returns a key's value and version, or undefined if it has no value. */
  async get<T = unknown>(
    key: string,
    options: CallOptions = {},
  ): Promise<{ value: Recorded<T>; version: number } | undefined> {
    const found = await this.#read("get", key, options, async (link, signal) => {
      const { value: reply, error } = await ended(() =>
        link.unary(getMemory, { namespace: this.namespace, key }, signal),
      );
      if (error && !hasReason(error, "not_found")) throw error;
      return {
        version: Number(reply?.memory?.version ?? 0),
        value: parse(reply?.memory?.json ?? "null") as Recorded<T>,
      };
    });
    return found.version === 0 ? undefined : found;
  }

  /** Returns the keys that start with a prefix and have a value, in order. */
  list(prefix = "", options: CallOptions = {}): Promise<MemoryVersion[]> {
    return this.#versions("list", prefix, options, (link, page, signal) =>
      link.unary(listMemory, { ...page, prefix }, signal),
    );
  }

  /** Returns a key's versions, newest first. */
  history(key: string, options: CallOptions = {}): Promise<MemoryVersion[]> {
    return this.#versions("history", key, options, (link, page, signal) =>
      link.unary(listMemoryVersions, { ...page, key }, signal),
    );
  }

  /** Sets a key to a value, as JSON of at most 1 MiB, and returns its new version. */
  async put(key: string, value: unknown, options: WriteOptions = {}): Promise<number> {
    const what = `the value of key ${quote(key)}`;
    const json = encodeArgument(what, value, stringify);
    checkSize(what, sizeOf(json), limit.memoryValue);
    return this.#write("put", key, value, { case: "json", value: json }, options);
  }

  /** Deletes a key's value, if it has one, and returns the key's version. The history is kept. */
  delete(key: string, options: WriteOptions = {}): Promise<number> {
    return this.#write("delete", key, null, { case: "delete", value: true }, options);
  }

  /** Sets a key back to its value at an earlier version, and returns the key's new version. */
  async revert(key: string, to: number, options: WriteOptions = {}): Promise<number> {
    checkCount("the version to revert to", to);
    return this.#write("revert", key, to, { case: "revertTo", value: BigInt(to) }, options);
  }

  /**
   * Yields every change with a sequence number above `after`, in order, then waits for more.
   *
   * To keep an index current, store the last sequence number with the index, and pass it here when you restart.
   */
  async *watch(after = 0, options: CallOptions = {}): AsyncGenerator<MemoryVersion & { value: unknown }, never> {
    checkCount("the sequence to watch after", after, 0);
    // Each call takes one response, so that a slow reader never has more than one buffered.
    let afterSequence = BigInt(after);
    for (;;) {
      const request = { namespace: this.namespace, afterSequence, follow: true };
      const { changes } = await new LinkedController()
        .followUser(options.signal)
        .during((signal) => this.#link.unary(watchMemory, request, signal));
      for (const change of changes) {
        yield { ...versionOf(change), value: change.json ? parse(change.json) : undefined };
        afterSequence = change.sequence;
      }
    }
  }

  #stepName(verb: string, key: string): string {
    if (verb !== "list" || key !== "") checkId("the key", key, limit.memoryKey);
    return `memory.${verb}:${this.namespace}:${key}`;
  }

  #read<T>(
    verb: string,
    key: string,
    { signal }: CallOptions,
    question: (link: Link, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const name = this.#stepName(verb, key);
    const frame = positions.getStore()?.frame;
    if (!frame || frame.within.reconciling) {
      return new LinkedController().followUser(signal).during((until) => question(this.#link, until));
    }
    return runQuery(name, { kind: StepKind.PLAIN, input: [this.namespace, key], signal }, (execution, step) =>
      question(execution.link, step.signal),
    );
  }

  async #versions(
    verb: string,
    key: string,
    options: CallOptions,
    get: (
      link: Link,
      page: { namespace: string; pageSize: number; pageToken: string },
      signal: AbortSignal,
    ) => Promise<{ memories: SentMemory[]; nextPageToken: string }>,
  ): Promise<MemoryVersion[]> {
    const versions = await this.#read<MemoryVersion[] | null>(verb, key, options, async (link, signal) => {
      const all: MemoryVersion[] = [];
      let pageToken = "";
      do {
        const page = await get(link, { namespace: this.namespace, pageSize: 1000, pageToken }, signal);
        all.push(...page.memories.map(versionOf));
        pageToken = page.nextPageToken;
      } while (pageToken);
      return all;
    });
    // A recorded time is a string.
    return (versions ?? []).map((version) => ({ ...version, time: new Date(version.time) }));
  }

  async #write(
    verb: string,
    key: string,
    input: unknown,
    change: MemoryWrite["change"],
    options: WriteOptions,
  ): Promise<number> {
    checkOptions(verb, options, ["ifVersion", "expiresInMs", "signal"]);
    const { ifVersion, expiresInMs, signal } = options;
    checkCount("ifVersion", ifVersion, 0);
    const { namespace } = this;
    const name = this.#stepName(verb, key);
    const write = {
      namespace,
      key,
      change,
      ifVersion: ifVersion === undefined ? undefined : BigInt(ifVersion),
      expiresIn: duration("expiresInMs", expiresInMs),
    };
    if (positions.getStore()) {
      const written = await runStep<{ version: number }>(name, {
        kind: StepKind.WRITE_MEMORY,
        input: [namespace, key, input],
        signal,
        describe: () => ({ wait: { case: "writeMemory", value: write } }),
      });
      return written.version;
    }
    return new LinkedController().followUser(signal).during(async (until) => {
      const { version, approvalId, workflowId } = await this.#link.unary(
        writeMemory,
        { write, requestId: randomUUID() },
        until,
      );
      if (!approvalId) return Number(version);
      this.#link.warn(`a write to namespace ${quote(namespace)} waits for approval ${approvalId}`);
      return (decode(await awaitOutcome(this.#link, workflowId, until)) as { version: number }).version;
    });
  }
}
