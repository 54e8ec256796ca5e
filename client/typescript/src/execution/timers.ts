// Tracks the timers and abort signals that workflow code creates. steps/hooks.ts reports them here.
import { isOwnTimer } from "../base/abort.js";
import { Timeout } from "./timeout.js";

interface Origin {
  controller: AbortController;
  /** The signals that were passed to `AbortSignal.any`, if that created this one. */
  sources?: AbortSignal[];
}

/**
 * Returns whether a user's timer has yet to fire. Node has no public API for this, and a destroy hook would slow every
 * promise in the process.
 */
function isPending(timer: NodeJS.Timeout): boolean {
  const { _destroyed: over, _repeat: interval } = timer as { _destroyed?: boolean; _repeat?: number | null };
  return !over && !interval && !isOwnTimer(timer);
}

/** The timers and signals of one execution. */
export class Timers {
  /** Set while a signal is aborted for a replay, and not by the code. */
  aborting = false;
  readonly #origins = new WeakMap<AbortSignal, Origin>();
  /** The timeouts that were set outside bodies, and that no step has been given. */
  readonly #unused = new Set<Timeout>();
  /** The timers that were set outside bodies, while the function runs. */
  #timers: NodeJS.Timeout[] | undefined;
  #pruneAt = 64;

  /** Starts to note calls to `setTimeout`. */
  watch(): void {
    this.#timers = [];
  }

  stop(): void {
    this.#timers = undefined;
  }

  noteTimer(timer: NodeJS.Timeout): void {
    if (!this.#timers) return;
    if (this.#timers.length >= this.#pruneAt) {
      this.#timers = this.#timers.filter(isPending);
      this.#pruneAt = 64 + 2 * this.#timers.length;
    }
    this.#timers.push(timer);
  }

  noteSignal(signal: AbortSignal, origin: Origin, inBody: boolean): void {
    this.#origins.set(signal, origin);
    if (origin.controller instanceof Timeout && !inBody) this.#unused.add(origin.controller);
  }

  /** Whether workflow code waits for a `setTimeout`. */
  get sleeping(): boolean {
    return this.#timers?.some(isPending) ?? false;
  }

  hasPendingBesides(timer: NodeJS.Timeout): boolean {
    return this.#timers?.some((other) => other !== timer && isPending(other)) ?? false;
  }

  /**
   * Returns the time until the last of the timeouts that no step has been given. The sidecar does not know of those.
   */
  unusedTimeLeft(): number {
    let latest = 0;
    for (const timeout of this.#unused) {
      if (timeout.signal.aborted) this.#unused.delete(timeout);
      else latest = Math.max(latest, 1, timeout.deadline - performance.now());
    }
    return latest;
  }

  /** Keeps a step's signal from timing out until the returned function is called. */
  hold(signal: AbortSignal | undefined): () => void {
    const timeouts = signal ? this.timeouts(signal) : [];
    for (const timeout of timeouts) {
      this.#unused.delete(timeout);
      timeout.hold(1);
    }
    return () => {
      for (const timeout of timeouts.splice(0)) timeout.hold(-1);
    };
  }

  /** Aborts a signal as it was aborted on the first run. One that this execution did not make is left alone. */
  abort(signal: AbortSignal, timedOut: boolean, reason: unknown): void {
    if (signal.aborted) return;
    const [timeout] = timedOut ? this.timeouts(signal) : [];
    const [only, ...others] = this.#leaves(signal).filter((leaf) => !(leaf instanceof Timeout));
    // If several sources could have been the one, only the signal itself is aborted.
    const controller = timeout ?? (only && others.length === 0 ? only : this.#origins.get(signal)?.controller);
    this.aborting = true;
    controller?.abort(reason);
    this.aborting = false;
  }

  /** Returns the controllers behind a signal, and undefined for each source that came from outside the execution. */
  #leaves(signal: AbortSignal): (AbortController | undefined)[] {
    const origin = this.#origins.get(signal);
    return origin?.sources?.flatMap((source) => this.#leaves(source)) ?? [origin?.controller];
  }

  /** Returns the timeouts behind a signal, earliest first. */
  timeouts(signal: AbortSignal): Timeout[] {
    return this.#leaves(signal)
      .filter((leaf) => leaf instanceof Timeout)
      .sort((a, b) => a.deadline - b.deadline);
  }
}
