// Gives a `setTimeout` of the workflow's code its place among the outcomes of steps.
//
// A step that loses a race against a timer still ends later, and on a replay its outcome is ready long before the timer
// is due. So a timer that fires while steps are open is recorded as a step that timed out. Its callback runs when that
// outcome is delivered. A replay asks for the step as soon as the timer is set, and so fires it at the same point.
import { ended } from "../base/errors.js";
import { timerSetter } from "../execution/callsite.js";
import { timerPrefix } from "../execution/replay.js";
import type { Position } from "../execution/scope.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { Step } from "./step.js";

/** Node has no public way to reach a timer's callback. `clearTimeout` sets it to null. */
interface NativeTimer extends NodeJS.Timeout {
  _onTimeout: (...args: unknown[]) => void;
  _timerArgs?: unknown[];
  _repeat?: number | null;
}

/** The timers that have been taken over. Node announces a timer again when it is refreshed. */
const ordered = new WeakSet<NodeJS.Timeout>();

/** Takes over the callback of a timer that is being set outside any body. */
export function orderTimer(position: Position, resource: NodeJS.Timeout): void {
  const timer = resource as NativeTimer;
  const { frame } = position;
  // An interval has no single firing, and the winner of a `race` is on record already.
  if (timer._repeat || frame.within.branch || frame.over || ordered.has(timer)) return;
  const setter = timerSetter();
  if (setter === undefined) return;
  ordered.add(timer);
  new Firing(position, timer, frame.timerId(position.path + timerPrefix + setter)).lookForRecord();
}

class Firing {
  readonly #callback: NativeTimer["_onTimeout"];
  readonly #stepsBefore: number;
  #cameDue = false;
  #hasStep = false;

  constructor(
    readonly position: Position,
    readonly timer: NativeTimer,
    readonly id: string,
  ) {
    this.#callback = timer._onTimeout;
    this.#stepsBefore = position.frame.stepsEnded;
    timer._onTimeout = this.#comeDue;
  }

  /** Fires the timer where the record says that it fired, if it does. */
  lookForRecord(): void {
    const { replay, resumed } = this.position.frame.execution;
    if (!resumed) return;
    void replay.lookFor(this.id, false).then(() => {
      if (replay.get(this.id)?.sequence !== undefined) void this.#fireInTurn();
    });
  }

  /** Whether the code has neither cleared the timer nor had its callback. */
  get #isLive(): boolean {
    return this.timer._onTimeout === this.#comeDue;
  }

  readonly #comeDue = (): void => {
    this.#cameDue = true;
    if (this.#hasStep) return;
    const { frame } = this.position;
    const hasRival = frame.stepsBegun > this.#stepsBefore || frame.execution.timers.hasPendingBesides(this.timer);
    if (hasRival && !frame.over) void this.#fireInTurn();
    else this.#fire();
  };

  async #fireInTurn(): Promise<void> {
    const { frame } = this.position;
    if (this.#hasStep || !this.#isLive || frame.over) return;
    this.#hasStep = true;
    const signal = AbortSignal.abort(new DOMException("a timer of the workflow fired", "TimeoutError"));
    const release = frame.hold();
    const step = new Step(this.position, { kind: StepKind.PLAIN, signal });
    frame.execution.activity(1);
    step.take(this.id);
    // The step ends with its cut-off or with a halt. The timer fires after a halt too, so that the code can unwind.
    await ended(() => step.resultFrom(() => step.resolve()));
    step.close();
    frame.execution.activity(-1);
    release();
    // What the callback throws must be an uncaught exception, as with any timer, and not a rejection.
    queueMicrotask(() => {
      if (!this.#isLive) return;
      if (!this.#cameDue) clearTimeout(this.timer);
      this.#fire();
    });
  }

  #fire(): void {
    this.timer._onTimeout = this.#callback;
    this.#callback.apply(this.timer, this.timer._timerArgs ?? []);
  }
}
