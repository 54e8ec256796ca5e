// Keeps a signal from being lost in a promise that no code will look at.
//
// A receive may have lost a Promise.race, or be part of a Promise.all that still lacks another signal. In both cases no
// code sees its value. So the receive withholds the value, and if it is cut off, the signal returns to its queue. The
// same applies through a `.then` that only maps the value.
import { builtInCaller } from "./callsite.js";
import { isMapping } from "./mapping.js";

type Callback = (value: unknown) => unknown;

/** The receives of one Promise.all. */
interface Group {
  members: Subscribers[];
  /** Counts those that have no value yet. */
  missing: number;
}

/** The groups, keyed by the function that rejects each one's Promise.all. */
const groups = new WeakMap<object, Group>();

/** Tracks who has subscribed to the promise of one receive. */
export class Subscribers {
  /** Called when `wanted` may have become true. */
  changed = (): void => undefined;
  /** The function that resolves each Promise.race or Promise.any that it is part of. */
  readonly #races: Callback[] = [];
  readonly #groups: Group[] = [];
  /** The promises that map its value, each with its own subscribers. */
  readonly #mapped: { map: Callback | undefined; subscribers: Subscribers }[] = [];
  /** Counts the subscribers that are none of those. */
  #others = 0;
  #arrived = false;

  /** Instruments a promise to report its subscribers, and returns it. It stays a native promise. */
  watch<T>(promise: Promise<T>): Promise<T> {
    // `await` never calls `then`, but every way to subscribe reads `constructor`.
    const constructor = (): PromiseConstructor => {
      this.#others++;
      this.changed();
      return Promise;
    };
    const then: Promise<T>["then"] = (fulfilled, rejected) => {
      const callback = typeof fulfilled === "function" ? (fulfilled as Callback) : undefined;
      // A combinator reads `constructor` twice: once to adopt the promise, and once in `then`. Neither read counts.
      if (!this.#arrived && callback && rejected && this.#join(builtInCaller(), callback, rejected)) this.#others -= 2;
      const next = Promise.prototype.then.call(promise, fulfilled, rejected);
      return (
        !this.#arrived && isMapping(fulfilled) && isMapping(rejected) ? this.#watchMapped(next, callback) : next
      ) as never;
    };
    return Object.defineProperties(promise, { constructor: { get: constructor }, then: { value: then } });
  }

  /** Whether only a race, or a Promise.all with other receives, waits for it. Code commonly leaves those behind. */
  get mayBeAbandoned(): boolean {
    if (this.#others > 0 || this.#races.length + this.#groups.length + this.#mapped.length === 0) return false;
    return (
      this.#groups.every((group) => group.members.length > 1) &&
      this.#mapped.every(({ subscribers }) => subscribers.mayBeAbandoned)
    );
  }

  /** Whether code could see the value now, once it has arrived. */
  get wanted(): boolean {
    return (
      !this.mayBeAbandoned ||
      this.#groups.some((group) => group.missing === 0) ||
      this.#mapped.some(({ subscribers }) => subscribers.wanted)
    );
  }

  /** Notes that the value is there, and gives it to the races that are still undecided. */
  arrive(value: unknown): void {
    this.#arrived = true;
    for (const group of this.#groups) {
      group.missing--;
      if (group.missing > 0) continue;
      for (const member of group.members) member.changed();
    }
    // Only an unresolved promise reads `then` of the value it is resolved with. So a read means that this receive won.
    const then = (): unknown => {
      this.#others++;
      return (fulfil: (value: unknown) => void) => {
        fulfil(value);
      };
    };
    for (const resolve of this.#races) resolve(Object.defineProperty({}, "then", { get: then }));
    for (const { map, subscribers } of this.#mapped) subscribers.#arriveThrough(map, value);
  }

  /** A mapping that throws, or that gives a promise, is left to run in the ordinary way. */
  #arriveThrough(map: Callback | undefined, value: unknown): void {
    try {
      const mapped = map ? map(value) : value;
      if (typeof (mapped as { then?: unknown } | null | undefined)?.then === "function") this.#others++;
      else this.arrive(mapped);
    } catch {
      this.#others++;
    }
  }

  #watchMapped(promise: Promise<unknown>, map: Callback | undefined): Promise<unknown> {
    const subscribers = new Subscribers();
    subscribers.changed = () => {
      this.changed();
    };
    this.#mapped.push({ map, subscribers });
    this.#others--; // Making that promise has read `constructor`.
    return subscribers.watch(promise);
  }

  #join(combinator: string | undefined, fulfilled: Callback, rejected: object): boolean {
    if (combinator === "race" || combinator === "any") {
      this.#races.push(fulfilled);
      return true;
    }
    if (combinator !== "all") return false;
    const group = groups.get(rejected) ?? { members: [], missing: 0 };
    group.members.push(this);
    group.missing++;
    groups.set(rejected, group);
    this.#groups.push(group);
    return true;
  }
}
