import type { Cancellation } from "./cutoff.js";
import { splitId, type Entry, type Replay } from "./replay.js";
import type { Subscribers } from "./subscribers.js";

/** One call of a step, as the other calls with the same name see it. */
export interface Use {
  /** Calls of one name may overlap if they have the same group, and it is not undefined. */
  readonly group: string | undefined;
  /** Once the code has canceled the call, the name may be used again. */
  readonly cancellation: Cancellation | undefined;
  readonly subscribers: Subscribers | undefined;
}

/** The calls of one name in one scope of one frame. They have the IDs name, name#2 and so on. */
export class Name {
  /** The calls that are under way. */
  readonly open = new Set<Use>();
  /** Counts every call. */
  uses = 0;
  /** Every number below this is taken. */
  #lowest = 1;
  /** The taken numbers above `#lowest`. */
  #taken: Set<number> | undefined;

  /** @param key The name, escaped and with its scopes. */
  constructor(readonly key: string) {}

  /**
   * Returns whether a call may begin while the open calls are in progress. They all share one group, so checking one is
   * enough.
   */
  admits({ group }: Use): boolean {
    for (const other of this.open) {
      if (!other.cancellation?.done) return group !== undefined && group === other.group;
    }
    return true;
  }

  /** Takes the lowest free number, and returns its ID. */
  takeNext(replay: Replay): string {
    return this.#take(this.#free(replay, this.#lowest));
  }

  /**
   * Takes the next number and returns its ID, if that number's record has this digest or no record does. Otherwise
   * returns undefined, and the caller must use `takeMatching`.
   */
  takeIfNext(replay: Replay, digest: string): string | undefined {
    const number = this.#free(replay, this.#lowest);
    const entry = replay.get(this.#id(number));
    const isNext = entry ? entry.digest === digest : replay.complete && !replay.match(this.key, digest);
    return isNext ? this.#take(number) : undefined;
  }

  /**
   * Takes the number of the record with this digest, and calls `claim` with its ID before any other call can choose.
   *
   * A call that matches no record first lets parallel branches take theirs. If a record is still left, the call takes
   * it, which is a mismatch.
   */
  async takeMatching<T>(
    replay: Replay,
    digest: string,
    catchUp: (done: () => boolean) => Promise<void>,
    claim: (id: string) => T,
  ): Promise<T> {
    await replay.lookFor(this.#id(this.#free(replay, this.#lowest)), true);
    const next = this.takeIfNext(replay, digest);
    if (next !== undefined) return claim(next);

    await replay.readToEnd();
    const match = replay.match(this.key, digest);
    if (match) return claim(this.#take(splitId(match.callId)[1]));

    const mayTake = (): boolean => {
      const entry = replay.get(this.#id(this.#unremoved(replay)));
      return !entry || entry.unbound || !entry.digest;
    };
    if (!mayTake()) await catchUp(mayTake);
    return claim(this.#take(this.#unremoved(replay)));
  }

  /**
   * Skips ahead to the last of a library's recorded retries of a model call, and returns the skipped entries.
   *
   * A new attempt of the enclosing body lets every failed step run again. If an earlier try ran again and succeeded,
   * the reply would be paid for twice, and no call would reach the recorded one.
   */
  passOverRepeatedTries(replay: Replay, digest: string): Entry[] {
    const passed: Entry[] = [];
    while (replay.matches(this.key, digest) > 1) {
      const entry = replay.match(this.key, digest);
      if (!entry?.unbound || entry.sequence !== undefined) break;
      passed.push({ ...entry });
      replay.take(this.#take(splitId(entry.callId)[1]));
    }
    return passed;
  }

  #id(number: number): string {
    return number === 1 ? this.key : `${this.key}#${number}`;
  }

  #free(replay: Replay, from: number): number {
    let number = from;
    while (this.#taken?.has(number) || replay.isRenamed(this.#id(number))) number++;
    return number;
  }

  /** Returns the lowest free number that does not belong to a step that was declared removed. */
  #unremoved(replay: Replay): number {
    let number = this.#free(replay, this.#lowest);
    while (replay.get(this.#id(number))?.removed) number = this.#free(replay, number + 1);
    return number;
  }

  #take(number: number): string {
    if (number === this.#lowest) {
      this.#lowest++;
    } else {
      this.#taken ??= new Set();
      this.#taken.add(number);
    }
    while (this.#taken?.delete(this.#lowest)) this.#lowest++;
    return this.#id(number);
  }
}
