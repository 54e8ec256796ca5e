// Keeps a signal from being lost inside a Promise.all that never resolves.
//
// In `Promise.all([receive("a", { signal }), receive("b", { signal })])`, no code sees a until b has come too. So a
// receive whose only subscriber is such a Promise.all holds its value back. If it is cut off meanwhile, the value can
// still return to the queue.
import { Condition } from "./abort.js";
import { ended } from "./errors.js";
import { unplaced } from "./order.js";
import type { Step } from "./step.js";

/** The receives of each combinator, by the function that rejects it, each with the function that takes its value. */
const groups = new WeakMap<object, Map<Gathering, unknown>>();

/** The functions that the promise combinators make are native and have no name. */
function isCombinators(callback: unknown): callback is object {
  return typeof callback === "function" && callback.name === "" && Function.prototype.toString.call(callback).endsWith("{ [native code] }");
}

/** Knows who has subscribed to one receive. */
export class Gathering {
  readonly #changed = new Condition();
  #group: Map<Gathering, unknown> | undefined;
  #subscribers = 0;
  #arrived = false;
  #over = false;

  /** Returns a promise for the receive that notes its subscribers. */
  watch<T>(receiving: Promise<T>): Promise<T> {
    const promise = receiving.finally(() => {
      // The code that a failure wakes gets the chance to abort the others first.
      setImmediate(() => {
        this.#over = true;
        this.#tellGroup();
      });
    });
    // Every way to subscribe reads `constructor`. A combinator reads it twice: to adopt the promise, and in `then`.
    const constructor = (): PromiseConstructor => {
      this.#subscribers++;
      this.#changed.changed();
      return Promise;
    };
    const then: Promise<T>["then"] = (fulfilled, rejected) => {
      if (!this.#group && isCombinators(fulfilled) && isCombinators(rejected)) {
        this.#group = (groups.get(rejected) ?? new Map<Gathering, unknown>()).set(this, fulfilled);
        groups.set(rejected, this.#group);
        this.#subscribers--;
      }
      return Promise.prototype.then.call(promise, fulfilled, rejected) as never;
    };
    return Object.defineProperties(promise, { constructor: { get: constructor }, then: { value: then } });
  }

  /** Is called once the step has taken a signal, and returns when code could see that, or when the step is cut off. */
  async holdBack(step: Step): Promise<void> {
    const { ticket, signal } = step;
    this.#arrived = true;
    this.#tellGroup();
    if (!this.#isHidden()) return;
    step.x.order.move(ticket, unplaced);
    ticket.running = true;
    await step.standingBy(() => ended(() => this.#changed.until(() => !this.#isHidden(), signal)));
    ticket.running = false;
    step.hidden = signal.aborted && this.#isHidden();
  }

  #tellGroup(): void {
    for (const member of this.#group?.keys() ?? []) member.#changed.changed();
  }

  /** Promise.race gives all its members one function for their values, and Promise.all gives each its own. */
  #isHidden(): boolean {
    const group = this.#group;
    if (!group || this.#subscribers !== 1) return false;
    for (const [member, fulfilled] of group) {
      if (!member.#arrived && !member.#over && fulfilled !== group.get(this)) return true;
    }
    return false;
  }
}
