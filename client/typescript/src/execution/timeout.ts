/** Returns how long it took from the start of one recorded step to the end of another. */
export type Stopwatch = (firstStepId: string, lastStepId: string) => Promise<number>;

/**
 * The controller of a signal from `AbortSignal.timeout`. It holds no reference to its execution, which it may outlive
 * by days.
 */
export class Timeout extends AbortController {
  deadline = Infinity;
  readonly #start: (ms: number) => AbortSignal;
  #expired: AbortSignal | undefined;
  #holds = 0;
  /** The steps that have been replayed under it, and the time that it had left at the first. */
  #replayed: { firstId: string; lastId: string; lastSequence: number; leftMs: number; waited: boolean } | undefined;
  #deducted: Promise<void> | undefined;

  /** @param start Returns a signal of the platform's that times out. */
  constructor(ms: number, start: (ms: number) => AbortSignal) {
    super();
    this.#start = start;
    this.#expireIn(ms);
  }

  /** Changes the number of reasons to keep the signal from aborting. */
  hold(change: number): void {
    this.#holds += change;
    if (this.#holds === 0 && this.#expired) this.abort(this.#expired.reason);
  }

  noteReplayed(stepId: string, sequence: number, isWait: boolean): void {
    this.#replayed ??= {
      firstId: stepId,
      lastId: stepId,
      lastSequence: sequence,
      leftMs: this.deadline - performance.now(),
      waited: false,
    };
    this.#replayed.waited ||= isWait;
    if (sequence < this.#replayed.lastSequence) return;
    this.#replayed.lastId = stepId;
    this.#replayed.lastSequence = sequence;
    this.#deducted = undefined;
  }

  /**
   * Deducts the time that replayed waits originally took. Each replay restarts the timeout, so in a worker, a timeout
   * around a loop of waits would otherwise never expire.
   */
  deductReplayed(stopwatch: Stopwatch): Promise<void> | undefined {
    if (!this.#replayed?.waited) return undefined;
    const { firstId, lastId, leftMs } = this.#replayed;
    this.#deducted ??= stopwatch(firstId, lastId).then((spentMs) => {
      this.#expireIn(Math.max(0, Math.ceil(leftMs - spentMs)));
    });
    return this.#deducted;
  }

  #expireIn(ms: number): void {
    const native = this.#start(ms);
    this.deadline = Math.min(this.deadline, performance.now() + ms);
    native.addEventListener(
      "abort",
      () => {
        this.#expired = native;
        this.hold(0);
      },
      { once: true },
    );
  }
}
