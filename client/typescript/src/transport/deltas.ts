// A transcript or a loop's state mostly repeats an earlier value of its workflow. Such a value is sent as a delta,
// which holds only its new bytes.
import { ended, hasReason } from "../base/errors.js";
import { diff, type Diff } from "../values/diff.js";
import { sha256, sizeOf, type Encoded } from "../values/value.js";
import { inline, maxInline, sendValue, type SentValue } from "./blob.js";
import type { Link } from "./link.js";

/** A smaller value costs less to send whole. The sidecar takes no base of 4 KiB or less. */
const minBytes = 16 << 10;
/** The sidecar's limit on a base, and on the value that a delta makes. */
const maxBytes = 32 << 20;
/** Bounds the bases of all the executions of a process together. */
const maxKeptBytes = 64 << 20;
const basesKept = 8;
const basesTried = 3;
/** After this many refusals an execution sends only whole values. Its sidecar is probably too old to know deltas. */
const maxRefusals = 3;

/** A large value. It is turned into bytes and hashed only if a delta needs that. */
class Base {
  readonly json: boolean;
  #value: Encoded;
  #sha256: Buffer | undefined;

  constructor(
    value: Encoded,
    readonly size: number,
  ) {
    this.json = typeof value === "string";
    // Bytes that are part of a batch of replies would keep that whole batch in memory.
    const isPart = typeof value !== "string" && value.length < value.buffer.byteLength;
    this.#value = isPart ? Buffer.from(value) : value;
  }

  get bytes(): Buffer {
    if (typeof this.#value === "string") this.#value = Buffer.from(this.#value);
    return Buffer.from(this.#value.buffer, this.#value.byteOffset, this.#value.length);
  }

  get ref(): { sha256: Buffer; size: bigint; json: boolean } {
    this.#sha256 ??= sha256(this.bytes);
    return { sha256: this.#sha256, size: BigInt(this.size), json: this.json };
  }
}

/** Returns a value as a base, unless it is too small or too large for deltas. */
function baseOf(value: Encoded): Base | undefined {
  const size = sizeOf(value);
  return size >= minBytes && size <= maxBytes ? new Base(value, size) : undefined;
}

interface Delta extends Diff {
  base: Base;
}

function describe(value: Base, { base, parts }: Delta): SentValue {
  const sentParts = parts.map(({ offset, length, data }) => ({ offset: BigInt(offset), length: BigInt(length), data }));
  return { kind: { case: "blob", value: value.ref }, delta: { base: base.ref, parts: sentParts } };
}

/** Sends the values that one execution records, and remembers the recent large ones as bases. */
export class Deltas {
  /** Every base of the process, oldest first, with its execution. */
  static readonly #kept = new Map<Base, Deltas>();
  static #keptBytes = 0;

  /** This execution's bases, oldest first. */
  readonly #bases = new Set<Base>();
  #refusals = 0;
  #closed = false;

  constructor(
    readonly link: Link,
    readonly workflowId: string,
  ) {}

  /**
   * Gives a value to `call`, which must send it in a FinishStep, a SaveCheckpoint or a CloseWorkflow. If the sidecar
   * refuses a delta, `call` is called again with the whole value.
   */
  record<T>(value: Encoded, signal: AbortSignal, call: (sent: SentValue) => Promise<T>): Promise<T> {
    return sizeOf(value) < minBytes ? call(inline(value)) : this.#recordLarge(value, signal, call);
  }

  async #recordLarge<T>(value: Encoded, signal: AbortSignal, call: (sent: SentValue) => Promise<T>): Promise<T> {
    const large = baseOf(value);
    const delta = large && this.#bestDelta(large);
    if (delta) {
      const { value: reply, error } = await ended(() => call(describe(large, delta)));
      if (!error) {
        // If the new value repeats nearly all of its base, it is the better base from now on.
        const isOutgrown = large.size - delta.newBytes >= 0.9 * delta.base.size;
        if (isOutgrown) this.#forget(delta.base);
        this.#keep(large);
        return reply;
      }
      if (!hasReason(error, "not_found", "invalid")) throw error;
      this.#refusals++;
      this.#forget(delta.base);
      if (this.#refusals >= maxRefusals) this.close();
    }
    const reply = await call(await sendValue(this.link, this.workflowId, value, signal));
    if (large) this.#keep(large);
    return reply;
  }

  /** Remembers a value that was read from the workflow. */
  noteRead(value: Encoded): void {
    const large = baseOf(value);
    if (large) this.#keep(large);
  }

  /** Frees the bases, and keeps no more. */
  close(): void {
    this.#closed = true;
    for (const base of this.#bases) this.#forget(base);
  }

  /** Returns the smallest delta that it finds, if that saves at least half of the value. */
  #bestDelta(value: Base): Delta | undefined {
    let best: Delta | undefined;
    let maxNewBytes = Math.min(value.size / 2, maxInline);
    for (const base of this.#likelyBases(value.size)) {
      const found = diff(base.bytes, value.bytes, maxNewBytes);
      if (!found) continue;
      best = { ...found, base };
      if (found.newBytes < value.size / 16) break; // Another base could save little more.
      maxNewBytes = found.newBytes - 1;
    }
    return best;
  }

  /** Chooses by size, because a value is seldom much longer or shorter than the one that it was made from. */
  #likelyBases(size: number): Base[] {
    const newestFirst = [...this.#bases].reverse();
    const longEnough = newestFirst.filter((base) => base.size >= size / 2);
    return longEnough.sort((a, b) => Math.abs(a.size - size) - Math.abs(b.size - size)).slice(0, basesTried);
  }

  #keep(base: Base): void {
    if (this.#closed) return;
    this.#bases.add(base);
    Deltas.#kept.set(base, this);
    Deltas.#keptBytes += base.size;
    for (const oldest of this.#bases) {
      if (this.#bases.size <= basesKept) break;
      this.#forget(oldest);
    }
    for (const [oldest, owner] of Deltas.#kept) {
      if (Deltas.#keptBytes <= maxKeptBytes) break;
      owner.#forget(oldest);
    }
  }

  #forget(base: Base): void {
    if (!this.#bases.delete(base)) return;
    Deltas.#kept.delete(base);
    Deltas.#keptBytes -= base.size;
  }
}
