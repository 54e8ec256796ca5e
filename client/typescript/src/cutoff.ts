import { onAbort } from "./abort.js";
import { asError } from "./errors.js";
import type { Execution } from "./execution.js";
import { cutOffRecord, type CutOff, type RecordedError } from "./failure.js";
import { duration, limit, type Duration } from "./limit.js";

/**
 * The signal that workflow code gives one step. When it aborts, the step is cut off, which is an outcome like any other:
 * a replay gets it from the record, and does not wait for the signal again.
 */
export class OwnSignal {
  /** Whether it was aborted by code that an outcome had just woken, which a replay then does at the same point. */
  inReaction = false;
  readonly #x: Execution;
  readonly #stopListening: () => void;
  /** Lets the signal time out. It is held back while the step may have a recorded outcome to replay. */
  readonly unhold: () => void;

  /** @param aborted Called if the signal aborts from now on. */
  constructor(x: Execution, readonly signal: AbortSignal, aborted: () => void) {
    this.#x = x;
    this.unhold = x.timers.hold(signal);
    this.#stopListening = onAbort(signal.aborted ? undefined : signal, () => {
      this.inReaction = x.order.reacting && !this.#timedOut && !x.timers.aborting;
      aborted();
    });
  }

  get #timedOut(): boolean {
    return asError(this.signal.reason).name === "TimeoutError";
  }

  /** Returns the time after which the sidecar is to cut the step off, which it does even if the workflow is not loaded. */
  timeLeft(): Duration | undefined {
    const ms = this.#x.timers.timeLeft(this.signal);
    return ms === undefined ? undefined : duration("the timeout", Math.min(ms, limit.centuryMs));
  }

  record(): RecordedError {
    return cutOffRecord(this.#timedOut ? "timeout" : "canceled", asError(this.signal.reason));
  }

  /** Leaves the signal as the code found it when it first caught this cut-off. */
  replay(cutOff: CutOff): void {
    this.#x.timers.abort(this.signal, cutOff.code === "timeout", cutOff.cause);
  }

  release(): void {
    this.#stopListening();
    setImmediate(this.unhold); // the code that gets the outcome runs first
  }
}
