// Waiting and cancellation, built on abort signals.
import { Abort, asError } from "./errors.js";

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal is aborted, or now if it already is. Returns a function that removes the listener.
 *
 * All listeners of a signal share one event listener, because Node warns of a leak past ten.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (!signal || signal.aborted) return () => undefined;
  const all = listeners.get(signal) ?? listenTo(signal);
  all.add(listener);
  return () => all.delete(listener);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const all = new Set<() => void>();
  listeners.set(signal, all);
  signal.addEventListener("abort", () => {
    for (const each of all) each();
  });
  return all;
}

/** Returns the reason of a signal that the SDK made, if it is aborted. */
export function abortReason(signal: AbortSignal | undefined): Error | undefined {
  return signal?.aborted ? asError(signal.reason) : undefined;
}

/** A controller that is aborted along with other signals, until it is released. `AbortSignal.any` leaks on Node 20. */
export class LinkedController extends AbortController {
  readonly #releases: (() => void)[] = [];

  /** Follows a signal that the SDK made, and passes its reason on as it is. */
  follow(signal: AbortSignal | undefined, unless?: (reason: unknown) => boolean): this {
    this.#releases.push(
      onAbort(signal, () => {
        if (!unless?.(signal?.reason)) this.abort(signal?.reason);
      }),
    );
    return this;
  }

  /** Follows a user's signal, whose reason may be anything. */
  followUser(signal: AbortSignal | undefined): this {
    this.#releases.push(
      onAbort(signal, () => {
        this.abort(new Abort(asError(signal?.reason).message, signal?.reason));
      }),
    );
    return this;
  }

  abortIn(ms: number, reason: () => Error): this {
    this.#releases.push(
      after(ms, () => {
        this.abort(reason());
      }),
    );
    return this;
  }

  release(): void {
    for (const release of this.#releases.splice(0)) release();
  }

  /** Runs code with the signal, and then releases it. */
  async during<T>(code: (signal: AbortSignal) => Promise<T>): Promise<T> {
    try {
      return await code(this.signal);
    } finally {
      this.release();
    }
  }
}

/**
 * A signal that follows others until it is released, like that of a `LinkedController`. A signal is slow to make, and
 * many are never looked at, so this one is made on first use.
 */
export class LazySignal {
  #controller: LinkedController | undefined;
  #released = false;

  /** @param unless Says which reasons of `first` are not passed on. */
  constructor(
    readonly first: AbortSignal,
    readonly second: AbortSignal,
    readonly unless: (reason: unknown) => boolean,
  ) {}

  get controller(): LinkedController {
    if (this.#controller) return this.#controller;
    this.#controller = new LinkedController();
    if (!this.#released) this.#controller.follow(this.first, this.unless).follow(this.second);
    return this.#controller;
  }

  get aborted(): boolean {
    return this.#mayBeAborted && this.controller.signal.aborted;
  }

  release(): void {
    if (this.#mayBeAborted) this.controller.release();
    this.#released = true;
  }

  get #mayBeAborted(): boolean {
    return this.#controller !== undefined || this.first.aborted || this.second.aborted;
  }
}

const ownTimers = new WeakSet<NodeJS.Timeout>();

/** Returns whether the SDK set a timer, and not the workflow's code. */
export function isOwnTimer(timer: NodeJS.Timeout): boolean {
  return ownTimers.has(timer);
}

/**
 * Like `setTimeout`, but also for delays over 24 days, at which that fires at once. Returns a function that cancels it.
 */
export function after(ms: number, then: () => void): () => void {
  const longest = 2 ** 31 - 1;
  let timer: NodeJS.Timeout;
  const arm = (left: number): void => {
    timer = left > longest ? setTimeout(arm, longest, left - longest) : setTimeout(then, Math.max(left, 0));
    ownTimers.add(timer);
  };
  arm(ms);
  return () => {
    clearTimeout(timer);
  };
}

/**
 * Waits until `start` resolves. If the signal is aborted first, calls the function that `start` returned, and throws.
 */
export function abortable<T>(
  signal: AbortSignal | undefined,
  start: (resolve: (value: T) => void) => () => void,
): Promise<T> {
  return new Promise<T>((resolve, reject) => {
    signal?.throwIfAborted();
    let release = (): void => undefined;
    const cancel = start((value) => {
      release();
      resolve(value);
    });
    release = onAbort(signal, () => {
      cancel();
      reject(asError(signal?.reason));
    });
  });
}

export function delay(ms: number, signal?: AbortSignal): Promise<void> {
  return abortable(signal, (resolve) => after(ms, resolve));
}

/** Lets code wait until something has become true. */
export class Condition {
  #waiters: Set<() => void> | undefined;

  async until(holds: () => boolean, signal?: AbortSignal): Promise<void> {
    while (!holds()) {
      await abortable<undefined>(signal, (resolve) => {
        const wake = (): void => {
          resolve(undefined);
        };
        this.#waiters ??= new Set();
        this.#waiters.add(wake);
        return () => this.#waiters?.delete(wake);
      });
    }
  }

  changed(): void {
    if (!this.#waiters) return;
    for (const wake of this.#waiters) wake();
    this.#waiters.clear();
  }
}

/** A counting semaphore. */
export class Semaphore {
  readonly #freed = new Condition();

  constructor(public free: number) {}

  awaitRoom(signal?: AbortSignal): Promise<void> {
    return this.#freed.until(() => this.free > 0, signal);
  }

  /** Takes a permit. Returns a function that releases it, which is safe to call more than once. */
  async take(signal?: AbortSignal): Promise<() => void> {
    while (this.free < 1) await this.awaitRoom(signal);
    this.free--;
    let held = true;
    return () => {
      if (held) this.free++;
      held = false;
      this.#freed.changed();
    };
  }
}

/** How long the sidecar gets to take finished work once the caller has aborted. */
export const shutdownGraceMs = 5000;

/**
 * Makes a call whose outcome matters even after an abort. An aborted call is sent once more, with a grace period plus
 * the time to send `size` bytes.
 */
export async function shielded<T>(
  signal: AbortSignal,
  size: number,
  call: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  try {
    if (!abortReason(signal)) return await call(signal);
  } catch (error) {
    if (!abortReason(signal)) throw error;
  }
  const slowestBytesPerMs = 10 << 10;
  return new LinkedController()
    .abortIn(shutdownGraceMs + size / slowestBytesPerMs, () => asError(signal.reason))
    .during(call);
}
