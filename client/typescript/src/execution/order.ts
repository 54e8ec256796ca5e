import { after, delay } from "../base/abort.js";
import type { Entry } from "./replay.js";

/** The place of a step that does not know yet whether it is on record. It comes before every outcome. */
export const looking = 0;
/** The place of a step that has no outcome yet. */
export const unplaced = Infinity;

/** How long an outcome waits for code to ask for one that was recorded before it. Changed code may never ask. */
const holdMs = 2000;
/** Catching up ends after this long with no activity. */
const quietMs = 1000;
const maxCatchUpMs = 60_000;
const pollMs = 10;

/** An open step, as the order knows it. */
export class Ticket {
  /** The ticket's place in the order: `looking`, `unplaced`, or the sequence number of the step's outcome. */
  place = looking;
  id = "";
  /** Its record from an earlier execution or attempt. */
  entry: Entry | undefined;
  /** The step whose outcome came just before its own, as the sidecar has said. */
  previousId = "";
  /**
   * Set for a checkpoint, whose reply names no previous step. It waits for every reply that may hold an earlier
   * outcome.
   */
  previousUnknown = false;
  /** The record that ended just before it while it was running. */
  previousEntry: Entry | undefined;
  /** Set while its body runs. */
  running = false;
  /** How many reasons the step has to count as idle, so that catching up does not wait for it. */
  idle = 0;
  open = true;
  /** Set while its outcome waits to be handed over. */
  deliver: ((handed: boolean) => void) | undefined;
  readonly depth: number;

  /** @param parent The step, map or race that it is inside. */
  constructor(readonly parent: Ticket | undefined) {
    this.depth = parent ? parent.depth + 1 : 0;
  }
}

/**
 * Delivers outcomes to workflow code in the order of the log, both on the first run and on a replay.
 *
 * Outcomes are delivered one at a time. The code that one wakes runs until it blocks before the next is delivered. By
 * then that code has asked for its next steps, so their places are known.
 *
 * An outcome is held back in three cases:
 *
 * - An open step has a lower place.
 * - The reply for the previous outcome has not arrived yet.
 * - The code has not yet asked for the previous record, as when it awaits something else between two steps.
 *   This wait is limited to `holdMs`.
 */
export class Order {
  /** The highest sequence number that the code has been given. */
  seen = 0;
  /** Counts the outcomes that the code has been given. */
  handed = 0;
  /**
   * Set while the code that an outcome woke is running, if other steps are open. A replay repeats that code's actions
   * at the same point.
   */
  reacting = false;
  readonly #byId = new Map<string, Ticket>();
  /** The places of steps, in ascending order from `#head`. A stale item is dropped when it reaches the head. */
  #queue: { place: number; ticket: Ticket }[] = [];
  #head = 0;
  readonly #ready = new Set<Ticket>();
  #open = 0;
  #looking = 0;
  #busy = 0;
  /** Counts the outcomes that have been sent, and whose places are not known yet. */
  #recording = 0;
  /** Counts the steps that have been opened and closed. */
  #changes = 0;
  #scheduled = false;
  #released = false;
  /** Cleared once a hold has timed out, because that means the code has changed. */
  #waitsForUnasked = true;
  #hold: { entry: Entry; cancel: () => void } | undefined;

  enter(parent: Ticket | undefined): Ticket {
    this.#open++;
    this.#looking++;
    this.#busy++;
    this.#changes++;
    return new Ticket(parent);
  }

  identify(ticket: Ticket, id: string, entry: Entry | undefined): void {
    ticket.id = id;
    ticket.entry = entry;
    ticket.previousEntry = entry?.previous;
    if (entry) entry.previous = undefined; // the links would otherwise keep the whole history in memory
    if (ticket.open) this.#byId.set(id, ticket);
    this.move(ticket, entry?.sequence ?? unplaced);
  }

  move(ticket: Ticket, place: number): void {
    if (!ticket.open || ticket.place === place) return;
    if (ticket.place === looking) this.#looking--;
    ticket.place = place;
    if (place === looking) this.#looking++;
    else if (place !== unplaced) this.#enqueue(ticket);
    this.#schedule();
  }

  leave(ticket: Ticket): void {
    if (!ticket.open) return;
    this.move(ticket, unplaced);
    ticket.open = false;
    this.#open--;
    this.#changes++;
    if (ticket.idle === 0) this.#busy--;
    if (this.#byId.get(ticket.id) === ticket) this.#byId.delete(ticket.id);
    this.#first();
    this.#schedule();
  }

  /**
   * Resolves to true when it is the turn of a step's outcome, and to false if `recall` takes the outcome back first.
   */
  handOver(ticket: Ticket, sequence: number): Promise<boolean> {
    if (this.#released || !ticket.open || sequence === 0) return Promise.resolve(true);
    this.move(ticket, sequence);
    return new Promise((resolve) => {
      ticket.deliver = resolve;
      this.#ready.add(ticket);
      // A tick that is requested in a microtask runs after all microtasks, without a turn of the event loop.
      if (this.isAlone(ticket)) {
        process.nextTick(() => {
          this.#deliverIfAlone(ticket);
        });
      } else {
        this.#schedule();
      }
    });
  }

  /** Returns whether no step is open but this one and those around it. */
  isAlone(ticket: Ticket): boolean {
    return this.#open === ticket.depth + 1;
  }

  recall(ticket: Ticket): void {
    this.#ready.delete(ticket);
    ticket.deliver?.(false);
    ticket.deliver = undefined;
  }

  /** Stops ordering outcomes, because the execution will begin no further step. */
  release(): void {
    this.#released = true;
    this.#hold?.cancel();
    for (const ticket of this.#ready) this.#deliver(ticket);
  }

  /** Runs a call that records an outcome. */
  async recording<T>(call: () => Promise<T>): Promise<T> {
    this.#recording++;
    try {
      return await call();
    } finally {
      this.#recording--;
      this.#schedule();
    }
  }

  /** Runs code during which neither a step nor those around it count as making progress. */
  async idling<T>(ticket: Ticket | undefined, code: () => Promise<T>): Promise<T> {
    this.#countIdle(ticket, 1);
    try {
      return await code();
    } finally {
      this.#countIdle(ticket, -1);
    }
  }

  /**
   * Waits for parallel branches until `done` returns true, or until nothing is active. `pending` returns whether the
   * code is waiting for something that the order does not track.
   */
  catchUp(ticket: Ticket | undefined, done: () => boolean, pending: () => boolean): Promise<void> {
    if (ticket) this.move(ticket, unplaced);
    return this.idling(ticket, async () => {
      const deadline = performance.now() + maxCatchUpMs;
      // Polls are counted, not timed, so that a stalled process is not mistaken for an inactive workflow.
      for (let quietPolls = 0; quietPolls < quietMs / pollMs && performance.now() < deadline;) {
        if (this.#released || done()) return;
        const changes = this.#changes;
        await delay(pollMs);
        const moving = this.#busy > 0 || this.#changes !== changes || pending();
        quietPolls = moving ? 0 : quietPolls + 1;
      }
    });
  }

  #countIdle(innermost: Ticket | undefined, change: 1 | -1): void {
    for (let ticket = innermost; ticket; ticket = ticket.parent) {
      if (ticket.open && (ticket.idle === 0 || ticket.idle + change === 0)) this.#busy -= change;
      ticket.idle += change;
    }
  }

  #enqueue(ticket: Ticket): void {
    const { place } = ticket;
    let low = this.#head;
    for (let high = this.#queue.length; low < high;) {
      const middle = (low + high) >>> 1;
      if ((this.#queue[middle]?.place ?? unplaced) <= place) low = middle + 1;
      else high = middle;
    }
    this.#queue.splice(low, 0, { place, ticket });
  }

  /** Returns the open step with the lowest sequence number. */
  #first(): Ticket | undefined {
    let first = this.#queue[this.#head];
    while (first && first.ticket.place !== first.place) {
      this.#head++;
      first = this.#queue[this.#head];
    }
    if (this.#head * 2 > this.#queue.length) {
      this.#queue = this.#queue.slice(this.#head);
      this.#head = 0;
    }
    return first?.ticket;
  }

  /**
   * Delivers an outcome without a turn of the event loop if no other step is open. Sequential programs take this path.
   */
  #deliverIfAlone(ticket: Ticket): void {
    if (!ticket.deliver) return;
    const { entry, previousEntry } = ticket;
    const follows =
      (entry?.sequence === undefined || entry.seenSequence >= this.seen) && previousEntry?.taken !== false;
    if (follows && this.isAlone(ticket)) this.#deliver(ticket);
    else this.#schedule();
  }

  #schedule(): void {
    if (this.#scheduled || this.#ready.size === 0) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      const first = this.#first();
      if (first?.deliver && this.#looking === 0 && !this.#awaitsReply(first) && !this.#awaitsCode(first)) {
        this.#deliver(first);
      }
    });
  }

  #awaitsReply(ticket: Ticket): boolean {
    if (ticket.previousUnknown) return this.#recording > 0;
    const previous = this.#byId.get(ticket.previousId);
    return previous !== undefined && previous.place === unplaced && !previous.running;
  }

  #awaitsCode({ previousEntry: entry }: Ticket): boolean {
    if (!entry || entry.taken || !this.#waitsForUnasked) return false;
    if (this.#hold?.entry === entry) return true;
    this.#hold?.cancel();
    const cancel = after(holdMs, () => {
      this.#waitsForUnasked &&= entry.taken;
      this.#schedule();
    });
    this.#hold = { entry, cancel };
    return true;
  }

  #deliver(ticket: Ticket): void {
    this.#ready.delete(ticket);
    this.seen = Math.max(this.seen, ticket.place);
    this.handed++;
    this.leave(ticket);
    ticket.deliver?.(true);
    ticket.deliver = undefined;
    if (this.#open === 0) return;
    this.reacting = true;
    void Promise.resolve().then(() => {
      process.nextTick(() => {
        this.reacting = false;
      });
    });
  }
}
