import { Condition } from "../base/abort.js";
import { ended } from "../base/errors.js";
import type { Outcome, ReadOutcomesResponse, RecordedStep, StepKind } from "../gen/stepkeep/v1/step_pb.js";
import type { Link } from "../transport/link.js";
import { sizeOf } from "../values/value.js";

/** Bounds what is read ahead of the code. */
const maxBytes = 16 << 20;
const entryBytes = 300;

/** The prefix of the names under which timers are recorded. No step can have such a name, because "#" is escaped. */
export const timerPrefix = "#timeout:";

/** A step that is on record. */
export interface Entry {
  stepId: string;
  /** The ID that the current code gives the step. It differs from `stepId` if the step was renamed. */
  callId: string;
  parentStepId: string;
  /** The innermost step around it that has a record. */
  bodyStepId: string;
  kind: StepKind;
  /** Its input hash in base64, or empty. */
  digest: string;
  /** The outcome. If it is unset, the SDK has to ask the sidecar with BeginStep. */
  outcome?: Outcome;
  /** Its place among the outcomes, if it has one. */
  sequence?: number;
  /** The newest outcome that the code could have seen when it made the call. */
  seenSequence: number;
  /** The newest event when it began. */
  beginSequence: number;
  /** The entry that ended just before it, while it was running. */
  previous?: Entry;
  /** Whether the step may be called with a different input. */
  unbound: boolean;
  removed: boolean;
  taken: boolean;
}

function weight(outcome: Outcome | undefined): number {
  if (outcome?.kind.case === "error") {
    const { message, detailsJson, chain } = outcome.kind.value;
    return chain.reduce(
      (sum, link) => sum + link.message.length + link.fieldsJson.length,
      message.length + detailsJson.length,
    );
  }
  const value = outcome?.kind.value;
  return !value || value.kind.case === "blob" ? 0 : sizeOf(value.kind.value) + value.hints.length;
}

export function digestOf(hash: Uint8Array | undefined): string {
  return hash?.length ? Buffer.from(hash.buffer, hash.byteOffset, hash.length).toString("base64") : "";
}

/** Splits an ID into its name, with any scopes, and its number. */
export function splitId(id: string): [key: string, number: number] {
  const found = /#(\d+)$/.exec(id);
  return found ? [id.slice(0, found.index), Number(found[1])] : [id, 1];
}

/**
 * The table of recorded steps that the code has yet to reach. It is read ahead of the code, a page at a time, so that a
 * replayed step costs no call. Each call takes its entry out. What is left tells which effects a replay has passed by.
 */
export class Replay {
  /** The IDs of the recorded effects that the code has not reached, oldest first. */
  readonly unreached = new Set<string>();
  /** Set once every page has been read. */
  complete = true;
  /** Why the pages could not be read to the end. */
  error: Error | undefined;
  readonly #byId = new Map<string, Entry>();
  /** The entries of each name and digest. */
  readonly #byDigest = new Map<string, Set<Entry>>();
  /** The IDs under which renamed calls have gone on, and which no other call may have. */
  readonly #renamed = new Set<string>();
  /** The IDs that were taken before their page had come. */
  readonly #takenEarly = new Set<string>();
  /** The newest entry with an outcome, in each body. */
  readonly #newest = new Map<string, Entry>();
  readonly #changed = new Condition();
  /** The newest outcome that any recorded call could have seen. */
  #seen = 0;
  #bytes = 0;
  #pages = 0;
  #reading = false;
  /** The number of callers that need more pages to be read even though the table is full. */
  #forcedReads = 0;

  /** Starts to read the steps that existed at `throughSequence`, and returns once the first page is there. */
  async read(link: Link, lease: string, throughSequence: bigint, signal: AbortSignal): Promise<void> {
    this.complete = false;
    this.#reading = true;
    void ended(async () => {
      let fromSequence = 0n;
      do {
        await this.#changed.until(() => !this.#full || this.#forcedReads > 0, signal);
        const page = await link.call("readOutcomes", { lease, fromSequence, throughSequence }, signal);
        this.#addPage(page);
        fromSequence = page.nextSequence;
        if (fromSequence !== 0n) this.#changed.changed();
      } while (fromSequence !== 0n);
    }).then(({ error }) => {
      this.error = error;
      this.complete = !error;
      this.#reading = false;
      this.#takenEarly.clear();
      this.#newest.clear();
      this.#changed.changed();
    });
    await this.#changed.until(() => this.#pages > 0 || !this.#reading);
  }

  /** Returns whether `get` can answer for this ID. Unless `force` is set, a full table is not read any further. */
  knows(id: string, force: boolean): boolean {
    return !this.#reading || this.#byId.has(id) || (this.#full && !force);
  }

  /** Waits until `get` can answer for this ID. */
  lookFor(id: string, force: boolean): Promise<void> {
    return this.#readUntil(() => this.knows(id, force), force);
  }

  readToEnd(): Promise<void> {
    return this.#readUntil(() => !this.#reading, true);
  }

  /** Whether the code has reached every step that the table lists. */
  get exhausted(): boolean {
    return this.complete && this.#byId.size === 0;
  }

  get(id: string): Entry | undefined {
    return this.#byId.get(id);
  }

  /** Returns the entry with the lowest number among those of a name that have a digest. */
  match(key: string, digest: string): Entry | undefined {
    const [first] = this.#byDigest.get(`${key}\n${digest}`) ?? [];
    return first;
  }

  /** Counts the entries of a name that have a digest. */
  matches(key: string, digest: string): number {
    return this.#byDigest.get(`${key}\n${digest}`)?.size ?? 0;
  }

  /** Returns the entry of an ID if it ended beside a step that an earlier execution left unfinished. */
  endedBeside(unfinished: Entry, id: string): Entry | undefined {
    const entry = this.#byId.get(id);
    const overlapped = entry?.bodyStepId === unfinished.bodyStepId && (entry.sequence ?? 0) > unfinished.beginSequence;
    return overlapped && !entry.removed ? entry : undefined;
  }

  isRenamed(id: string): boolean {
    return this.#renamed.has(id) && !this.#byId.has(id);
  }

  /** Removes an ID's entry from the table, and returns the entry and its outcome. */
  take(id: string): { entry?: Entry; outcome?: Outcome } {
    const entry = this.#byId.get(id);
    if (!entry) {
      if (this.#reading) this.#takenEarly.add(id);
      return {};
    }
    const { outcome } = entry;
    const wasFull = this.#bytes >= maxBytes;
    this.#remove(entry);
    if (id !== entry.stepId) this.#renamed.add(entry.stepId);
    this.unreached.delete(entry.stepId);
    if (wasFull && !this.#full) this.#changed.changed();
    return { entry, outcome };
  }

  /** Returns whether a recorded step may depend on the outcome of an entry. */
  mayBuildOn(entry: Entry | undefined): boolean {
    return !this.complete || this.#seen >= (entry?.sequence ?? 0);
  }

  /** Puts back the steps of an attempt, for the next attempt of the same body to find. */
  putBack(entries: Entry[]): void {
    for (const entry of entries) this.#add(entry);
  }

  /** Returns the IDs of the oldest recorded effects that the code has not reached. */
  firstUnreached(): string[] {
    const most = 100;
    const ids: string[] = [];
    for (const id of this.unreached) {
      ids.push(id);
      if (ids.length === most) break;
    }
    return ids;
  }

  get #full(): boolean {
    return this.#bytes >= maxBytes;
  }

  async #readUntil(holds: () => boolean, force: boolean): Promise<void> {
    if (holds()) return;
    if (force) {
      this.#forcedReads++;
      if (this.#forcedReads === 1) this.#changed.changed();
    }
    await this.#changed.until(holds);
    if (force) this.#forcedReads--;
  }

  #addPage({ steps, effectStepIds }: ReadOutcomesResponse): void {
    const keepsValues = !this.#full;
    this.#pages++;
    for (const id of effectStepIds) {
      if (!this.#takenEarly.has(id)) this.unreached.add(id);
    }
    for (const step of steps) {
      if (this.#takenEarly.has(step.stepId)) this.unreached.delete(step.stepId);
      else this.#add(this.#entryOf(step, keepsValues));
    }
  }

  #entryOf(step: RecordedStep, keepsValue: boolean): Entry {
    const { stepId, parentStepId, bodyStepId, kind, unbound, removed } = step;
    const entry: Entry = {
      stepId,
      parentStepId,
      bodyStepId,
      kind,
      unbound,
      removed,
      callId: step.callId || stepId,
      digest: digestOf(step.inputHash),
      outcome: keepsValue ? step.outcome : undefined,
      sequence: Number(step.sequence) || undefined,
      seenSequence: Number(step.seenSequence),
      beginSequence: Number(step.beginSequence),
      previous: undefined,
      taken: false,
    };
    this.#seen = Math.max(this.#seen, entry.seenSequence);
    if (entry.sequence === undefined || removed) return entry;
    const newest = this.#newest.get(bodyStepId);
    // A timer is recorded only when it fires, and has run beside whatever ended before that.
    if ((newest?.sequence ?? 0) > entry.beginSequence || stepId.includes(timerPrefix)) entry.previous = newest;
    this.#newest.set(bodyStepId, entry);
    return entry;
  }

  #add(entry: Entry): void {
    this.#bytes += entryBytes + weight(entry.outcome);
    this.#byId.set(entry.callId, entry);
    if (!this.#byId.has(entry.stepId)) this.#byId.set(entry.stepId, entry);
    if (!entry.digest) return;
    const [key, number] = splitId(entry.callId);
    const index = `${key}\n${entry.digest}`;
    const sameName = this.#byDigest.get(index) ?? new Set();
    const [first] = sameName;
    // Equal calls are interchangeable, so it is enough that the lowest number comes first.
    this.#byDigest.set(
      index,
      first && splitId(first.callId)[1] > number ? new Set([entry, ...sameName]) : sameName.add(entry),
    );
  }

  #remove(entry: Entry): void {
    this.#bytes -= entryBytes + weight(entry.outcome);
    entry.taken = true;
    entry.outcome = undefined;
    if (this.#byId.get(entry.callId) === entry) this.#byId.delete(entry.callId);
    if (this.#byId.get(entry.stepId) === entry) this.#byId.delete(entry.stepId);
    if (!entry.digest) return;
    const index = `${splitId(entry.callId)[0]}\n${entry.digest}`;
    const sameName = this.#byDigest.get(index);
    sameName?.delete(entry);
    if (sameName?.size === 0) this.#byDigest.delete(index);
  }
}
