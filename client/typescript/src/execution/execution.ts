// An execution is one run of a workflow function under one lease.
import { LinkedController, onAbort } from "../base/abort.js";
import { command, isFenced, quote, StepkeepError } from "../base/errors.js";
import { clip, limit } from "../base/limit.js";
import type { Outcome as SentOutcome } from "../gen/stepkeep/v1/step_pb.js";
import type { Value } from "../gen/stepkeep/v1/value_pb.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import { Deltas } from "../transport/deltas.js";
import type { Link, Request, Response } from "../transport/link.js";
import type { Outcome } from "../values/failure.js";
import type { Encoded } from "../values/value.js";
import { Draining, type IdleTracker, type Task } from "./idle.js";
import { Order, type Ticket } from "./order.js";
import { Permits } from "./permit.js";
import { Reporter } from "./progress.js";
import { Recheck } from "./recheck.js";
import { Replay } from "./replay.js";
import { Timers } from "./timers.js";

/** The workflow that some code runs in. */
export interface WorkflowInfo {
  readonly id: string;
  /** The version of the code that first ran the workflow. Code that upgrades from an older one can branch on it. */
  readonly startedVersion: string;
  /** Aborted when the execution should stop. */
  readonly signal: AbortSignal;
}

/** The parts of a frame that decide whether its steps may go on. */
interface Surroundings {
  readonly inBody: boolean;
  readonly pastItsTurn: boolean;
}

/** A step that is blocked in a wait. */
interface Waiter {
  readonly id: string;
  readonly ticket: Ticket;
  readonly frame: Surroundings;
  readonly position: { readonly task?: Task };
}

/** Thrown for a wait that was still open when its enclosing function returned. */
export class LeftBehind extends StepkeepError {
  /** Whether that function is a turn of a loop, in which case the workflow continues. */
  readonly inTurn: boolean;

  constructor(step: Waiter) {
    super("invalid", `step ${quote(step.id)} was still waiting when its function returned`);
    this.inTurn = step.frame.pastItsTurn;
  }
}

/** The reply to an open, with a time by `clockMs` from before its request was sent. */
export type Opened = Response<"openWorkflow"> & { sentMs: number };

export type Closing = NonNullable<Request<"closeWorkflow">["outcome"]>;

/** The state that all the steps of one run share. `Runner` adds the calling and closing of the workflow. */
export class Execution {
  readonly lease: string;
  readonly info: WorkflowInfo;
  /** The workflow function's signal. It is aborted with the caller's signal, and when the execution is fenced. */
  readonly signal: AbortSignal;
  /** Aborted once the lease is given up. */
  readonly held: AbortSignal;
  /** Whether earlier executions have left steps. */
  readonly resumed: boolean;
  readonly replay = new Replay();
  readonly order = new Order();
  /** The model streams that their callers have left, and that are still being recorded. */
  readonly leftStreams = new Set<Promise<unknown>>();
  readonly timers = new Timers();
  /** The errors that have ended steps with no outcome. */
  readonly stops = new WeakSet<Error>();
  /** The promises that were rejected with a step's error and have no handler, each with that step's ID. */
  readonly unhandled = new Map<object, string>();
  readonly progress: Reporter;
  readonly permits: Permits;
  readonly deltas: Deltas;
  /** The steps that are blocked in a wait, each with the controller that ends the wait. */
  readonly awaits = new Map<Waiter, AbortController>();
  /** The first halt. It stays in force whatever the code catches. */
  halted: Error | undefined;
  returned = false;
  /** Set once a function has used one name for a step and for a scope. Two calls may then come to the same ID. */
  idsMayCollide = false;
  /** The rewind that the function asked for. */
  rewinding: Request<"rewind"> | undefined;
  /** Counts the restores that are under way. */
  restores = 0;
  readonly recheck = new Recheck();
  /** The serial number of the latest call, which lets the sidecar recognize a call that arrives late. */
  serial = 0n;
  protected readonly control: LinkedController;
  protected readonly holding = new AbortController();
  /** The outcome that parks the workflow when it is released. */
  protected parking: Closing | undefined;
  /** Whether catching up waits for code that is in a `setTimeout`. */
  protected catchesUpOnTimers = false;

  /** @param idleTracker Given only if a worker runs the execution. */
  constructor(
    readonly link: Link,
    readonly id: string,
    opened: Opened,
    readonly caller: AbortSignal,
    readonly idleTracker?: IdleTracker,
  ) {
    this.lease = opened.lease;
    this.control = new LinkedController().follow(caller);
    this.signal = this.control.signal;
    this.held = this.holding.signal;
    this.info = { id, startedVersion: opened.startedVersion, signal: this.signal };
    this.progress = new Reporter(this, opened.recordedSteps === 0);
    this.permits = new Permits(link, this.held);
    this.permits.keep(opened.permit, opened.sentMs);
    this.deltas = new Deltas(link, id);
    this.resumed = opened.recordedSteps > 0 || opened.replaySequence > 0n;
    onAbort(this.signal, () => {
      this.order.release();
    });
  }

  /** Waits for parallel branches until `done` returns true, or until nothing is active. */
  catchUp(ticket: Ticket | undefined, done: () => boolean): Promise<void> {
    return this.order.catchUp(ticket, done, () => this.catchesUpOnTimers && this.timers.sleeping);
  }

  /**
   * Stops new steps, ends waits, and returns the first halt. Running bodies continue so that they can be recorded,
   * unless the execution no longer owns the workflow.
   */
  halt(error: Error): Error {
    this.halted ??= error;
    this.endAwaits();
    this.order.release();
    if (isFenced(error)) this.control.abort(error);
    return this.halted;
  }

  /** Returns the halt for a record that the code cannot use. An empty `stepId` means the workflow's input. */
  mismatch(stepId: string, cause: Error): Error {
    this.parking ??= { case: "mismatch", value: { stepId, message: clip(cause.message, limit.note) } };
    const message = stepId
      ? `step ${quote(stepId)} of workflow ${quote(this.id)} does not match its record: ${cause.message}; run the code that recorded it`
      : `the input of workflow ${quote(this.id)} does not fit its code: ${cause.message}`;
    return new StepkeepError("mismatch", message, { parkReason: "mismatch", cause });
  }

  /** Returns the halt for a call that cannot be told apart from another with the same name. */
  ambiguous(stepId: string, message: string): Error {
    this.parking ??= { case: "mismatch", value: { stepId, message: clip(message, limit.note), ambiguous: true } };
    return new StepkeepError("mismatch", `workflow ${quote(this.id)} is parked: ${message}`, {
      parkReason: "mismatch",
    });
  }

  /** Returns the halt for a faulty environment. `missingAt` is a checkpoint that could restore it, if it is missing. */
  fault(message: string, missingAt = 0): Error {
    this.parking ??= { case: "environmentFault", value: { checkpoint: missingAt, message: clip(message, limit.note) } };
    const resume = command("resume", this.id);
    const next = missingAt
      ? `bring it back with: ${command("rewind", this.id, String(missingAt))}; or go on as things are with: ${resume}`
      : `fix the cause, then: ${resume}`;
    return new StepkeepError("parked", `workflow ${quote(this.id)} is parked: ${message}; ${next}`, {
      parkReason: "environment",
    });
  }

  /** Returns why a step of this frame may not go on, if that is because its worker is stopping. */
  draining(frame: Surroundings): Error | undefined {
    return this.idleTracker?.open.aborted && !frame.inBody ? new Draining() : undefined;
  }

  activity(change: number): void {
    this.idleTracker?.activity(this, change);
  }

  noteProgress(): void {
    if (this.idleTracker) this.idleTracker.madeProgress = true;
  }

  /** Waits until it is worth asking about a waiting step again. */
  async awaitStep(step: Waiter, signal: AbortSignal): Promise<void> {
    const end = new LinkedController().follow(signal);
    this.awaits.set(step, end);
    this.#endIfDue(step, end);
    step.position.task?.wait(1);
    this.activity(-1);
    try {
      await this.order.idling(step.ticket, () =>
        this.link.call("awaitStep", { lease: this.lease, stepId: step.id }, end.signal),
      );
    } finally {
      end.release();
      this.activity(1);
      this.awaits.delete(step);
      step.position.task?.wait(-1);
    }
  }

  /**
   * Ends the waits that may not continue. A wait inside a running body ends only on a halt, because that body is waited
   * for.
   */
  endAwaits(): void {
    for (const [step, end] of this.awaits) this.#endIfDue(step, end);
  }

  #endIfDue(step: Waiter, end: AbortController): void {
    const left = (this.returned || step.frame.pastItsTurn) && !step.frame.inBody;
    const reason = this.halted ?? (left ? new LeftBehind(step) : this.draining(step.frame));
    if (reason) end.abort(reason);
  }

  send(value: Encoded, signal: AbortSignal): ReturnType<typeof sendValue> {
    return sendValue(this.link, this.id, value, signal);
  }

  /** Returns a result or a state that the workflow has recorded. The next such value may well extend it. */
  async fetch(value: Value | undefined, signal: AbortSignal): Promise<Encoded> {
    const encoded = await fetchValue(this.link, this.id, value, signal);
    this.deltas.noteRead(encoded);
    return encoded;
  }

  /** Returns an outcome that the sidecar sent. */
  async recorded(outcome: SentOutcome, signal: AbortSignal): Promise<Outcome> {
    const { kind, sequence, previousStepId } = outcome;
    if (kind.case === "error") return { failure: kind.value, sequence, previousStepId };
    return { value: await this.fetch(kind.value, signal), sequence, previousStepId };
  }
}
