// Tracks whether an execution is idle, so that a worker can unload it.
import { after } from "../base/abort.js";
import { StepkeepError } from "../base/errors.js";
import { limit } from "../base/limit.js";
import type { Timers } from "./timers.js";

/** The shortest interval between checks of a workflow that its own timers keep loaded. */
const timerPollMs = 100;

/**
 * Refuses a step while its worker is stopping. It is not a halt, because a running body's nested steps must continue.
 */
export class Draining extends StepkeepError {
  constructor() {
    super("suspended", "the workflow is being unloaded: its worker is stopping");
  }
}

/** The parts of an execution that show whether it is idle, and that unload it. */
interface Tracked {
  readonly idleTracker?: IdleTracker;
  readonly awaits: ReadonlyMap<{ readonly id: string }, unknown>;
  readonly timers: Timers;
  readonly halted: Error | undefined;
  readonly returned: boolean;
  activity(change: number): void;
  halt(error: Error): Error;
}

/** Counts an execution's active steps, and suspends it once it has only waited for `idleMs`. */
export class IdleTracker {
  /** The number of tasks that are not in a wait. */
  busy = 0;
  /** Set once the execution has recorded an outcome. */
  madeProgress = false;
  /** Set once the drain has refused a step, which keeps the function's outcome from being recorded. */
  drained: Error | undefined;
  /** The steps that it waited in, if it halted because it was idle. */
  suspension: string[] | undefined;
  /** Counts the steps that are under way and not blocked in a wait. */
  #active = 0;
  #cancelTimer: (() => void) | undefined;

  /**
   * @param open Aborted once the worker drains.
   * @param cleared Called when the workflow has made progress and no body is running.
   */
  constructor(
    readonly idleMs: number,
    readonly open: AbortSignal,
    readonly cleared: () => void,
  ) {}

  /** Notes that a step has started or stopped doing something. */
  activity(execution: Tracked, change: number): void {
    this.#active += change;
    this.stopTimer();
    if (this.#active > 0) return;
    if (this.madeProgress || execution.awaits.size > 0) this.cleared();
    if (execution.awaits.size > 0) {
      this.#cancelTimer = after(this.idleMs, () => {
        this.#suspend(execution);
      });
    }
  }

  stopTimer(): void {
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
  }

  #suspend(execution: Tracked): void {
    if (this.busy > 0 || execution.halted || execution.returned || execution.awaits.size > limit.failedSteps) return;
    // Nothing would wake the workflow for a timer that only this process knows of.
    if (execution.timers.sleeping || execution.timers.unusedTimeLeft() > 0) {
      this.#cancelTimer = after(Math.max(this.idleMs, timerPollMs), () => {
        this.#suspend(execution);
      });
      return;
    }
    this.suspension = [...execution.awaits.keys()].map((step) => step.id);
    execution.halt(new StepkeepError("suspended", "the workflow is being unloaded until one of its waits ends"));
  }
}

/**
 * One concurrent line of work in a map or a race.
 *
 * A task that is between two steps is not idle. If the workflow were unloaded there, the task would continue only when
 * another task's wait ended.
 */
export class Task {
  /** The number of open waits in this task and in the tasks that it has forked. */
  #waits = 0;

  constructor(
    readonly execution: Tracked,
    readonly parent: Task | undefined,
  ) {
    if (execution.idleTracker) execution.idleTracker.busy++;
  }

  /** Notes that a wait has begun or ended. */
  wait(change: 1 | -1): void {
    this.#count(change);
    this.parent?.wait(change);
  }

  /** Marks the task as finished. From then on it counts as waiting. */
  end(): void {
    this.#count(1);
    this.execution.activity(0);
  }

  #count(change: number): void {
    if (this.execution.idleTracker && (this.#waits === 0 || this.#waits + change === 0)) {
      this.execution.idleTracker.busy -= change;
    }
    this.#waits += change;
  }
}
