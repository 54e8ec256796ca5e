import { timestampMs } from "@bufbuild/protobuf/wkt";

import { LinkedController, onAbort } from "../base/abort.js";
import { Abort, asError } from "../base/errors.js";
import { duration, type Duration } from "../base/limit.js";
import { OperatorService } from "../gen/stepkeep/v1/operator_pb.js";
import { cutOffRecord, type CutOff, type RecordedError } from "../values/failure.js";
import type { Execution } from "./execution.js";
import type { Timeout } from "./timeout.js";

const supersededMessage = "a later receive of the same signal took its place";

/**
 * Tracks how workflow code cancels one step: through the step's signal, or by starting another receive in place of one
 * that it abandoned.
 *
 * The step is then cut off, which is an outcome like any other. A replay gets it from the record, and does not wait for
 * the signal again.
 */
export class Cancellation {
  /** Whether the canceling code had just been woken by an outcome. A replay then cancels at the same point. */
  inReaction = false;
  superseded = false;
  /** Allows the signal to time out. Its timeout is held back while the step may have a recorded outcome to replay. */
  readonly unhold: () => void;
  readonly #execution: Execution;
  readonly #given: AbortSignal | undefined;
  /** The timeouts that can abort the given signal. */
  readonly #timeouts: Timeout[];
  readonly #controller: LinkedController;
  readonly #stopListening: () => void;
  readonly #changed: () => void;

  /** @param changed Called if the step is canceled from now on. */
  constructor(execution: Execution, outer: AbortSignal, given: AbortSignal | undefined, changed: () => void) {
    this.#execution = execution;
    this.#given = given;
    this.#timeouts = given ? execution.timers.timeouts(given) : [];
    this.#changed = changed;
    this.#controller = new LinkedController().follow(outer).followUser(given);
    this.unhold = execution.timers.hold(given);
    this.#stopListening = onAbort(given?.aborted ? undefined : given, () => {
      this.inReaction ||= execution.order.reacting && !this.#timedOut && !execution.timers.aborting;
      changed();
    });
  }

  /** Aborted when the step is canceled, or when whatever encloses it is. */
  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get done(): boolean {
    return this.superseded || !!this.#given?.aborted;
  }

  get #timedOut(): boolean {
    return !!this.#given?.aborted && asError(this.#given.reason).name === "TimeoutError";
  }

  supersede(): void {
    this.superseded = true;
    this.inReaction ||= this.#execution.order.reacting;
    this.#controller.abort(new Abort(supersededMessage));
    this.#changed();
  }

  /**
   * Returns the time after which the sidecar is to cut the step off, which it does even if the workflow is not loaded.
   */
  timeLeft(): Duration | undefined {
    if (this.#timeouts.length === 0) return undefined;
    const deadline = Math.min(...this.#timeouts.map((timeout) => timeout.deadline));
    return duration("the timeout", deadline - performance.now());
  }

  noteReplayed(stepId: string, sequence: number, isWait: boolean): void {
    for (const timeout of this.#timeouts) timeout.noteReplayed(stepId, sequence, isWait);
  }

  /** Shortens its timeouts by the time that has been replayed under them. */
  async deductReplayed(): Promise<void> {
    const { link, id: workflowId, signal } = this.#execution;
    const stopwatch = async (...stepIds: string[]): Promise<number> => {
      const [first, last] = await Promise.all(
        stepIds.map((stepId) => link.unary(OperatorService.method.getStep, { workflowId, stepId }, signal)),
      );
      const began = first?.step?.beginTime;
      const ended = last?.step?.endTime;
      return began && ended ? Math.max(0, timestampMs(ended) - timestampMs(began)) : 0;
    };
    for (const timeout of this.#timeouts) await timeout.deductReplayed(stopwatch);
  }

  record(detailsJson?: string): RecordedError {
    if (!this.#given?.aborted) return { code: "canceled", message: supersededMessage };
    return { ...cutOffRecord(this.#timedOut ? "timeout" : "canceled", asError(this.#given.reason)), detailsJson };
  }

  /** Aborts the user's signal, so that a replay finds it as the first run did when it caught this cut-off. */
  replay({ code, message, cause }: CutOff): void {
    if (this.#given && message !== supersededMessage) {
      this.#execution.timers.abort(this.#given, code === "timeout", cause);
    }
  }

  release(): void {
    this.#controller.release();
    this.#stopListening();
    if (this.#given) setImmediate(this.unhold); // the code that gets the outcome runs first
  }
}
