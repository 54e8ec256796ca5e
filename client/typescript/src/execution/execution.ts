import { Follower, onAbort } from "../base/abort.js";
import { command, isFenced, quote, StepkeepError } from "../base/errors.js";
import { clip, limit } from "../base/limit.js";
import type { Outcome as SentOutcome } from "../gen/stepkeep/v1/step_pb.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import type { Link, Request, Response } from "../transport/link.js";
import type { Outcome } from "../values/failure.js";
import type { Encoded } from "../values/value.js";
import { Draining, type Shelf, type Strand } from "./idle.js";
import { Order, type Ticket } from "./order.js";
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
  readonly position: { readonly strand?: Strand };
}

/** Ends a wait that its function has returned without. */
export class LeftBehind extends StepkeepError {
  /** Whether that function is a turn, so that the workflow goes on. */
  readonly inTurn: boolean;

  constructor(step: Waiter) {
    super("invalid", `step ${quote(step.id)} was still waiting when its function returned`);
    this.inTurn = step.frame.pastItsTurn;
  }
}

export type Closing = NonNullable<Request<"closeWorkflow">["outcome"]>;

/** The state that all the steps of one run share. `Runner` adds the calling and closing of the workflow. */
export class Execution {
  readonly lease: string;
  readonly info: WorkflowInfo;
  /** The function's. It is aborted with the caller's, and once the execution is fenced. */
  readonly signal: AbortSignal;
  /** Aborted once the lease is given up. */
  readonly held: AbortSignal;
  /** Whether earlier executions have left steps. */
  readonly resumed: boolean;
  readonly replay = new Replay();
  readonly order = new Order();
  /** The streams of model calls that their callers have left, until they are recorded. */
  readonly leftStreams = new Set<Promise<unknown>>();
  readonly timers = new Timers();
  /** The errors that have ended steps with no outcome. */
  readonly stops = new WeakSet<Error>();
  /** The promises that were rejected with a step's error and have no handler, each with that step's ID. */
  readonly unhandled = new Map<object, string>();
  readonly progress: Reporter;
  /** The steps that are blocked in a wait, each with what ends that. */
  readonly awaits = new Map<Waiter, AbortController>();
  /** The first halt, which stands whatever the code catches. */
  halted: Error | undefined;
  returned = false;
  /** The rewind that the function asked for. */
  rewinding: Request<"rewind"> | undefined;
  /** Counts the restores that are under way. */
  restores = 0;
  readonly recheck = new Recheck();
  /** Numbers its calls, so that the sidecar can tell one that arrives late. */
  serial = 0n;
  protected readonly control: Follower;
  protected readonly holding = new AbortController();
  /** What parks the workflow when it is released. */
  protected parking: Closing | undefined;
  /** Whether catching up waits for code that is in a `setTimeout`. */
  protected catchesUpOnTimers = false;

  /** @param shelf Given if a worker runs it. */
  constructor(readonly link: Link, readonly id: string, opened: Response<"openWorkflow">, readonly caller: AbortSignal, readonly shelf?: Shelf) {
    this.lease = opened.lease;
    this.control = new Follower().follow(caller);
    this.signal = this.control.signal;
    this.held = this.holding.signal;
    this.info = { id, startedVersion: opened.startedVersion, signal: this.signal };
    this.progress = new Reporter(this, opened.recordedSteps === 0);
    this.resumed = opened.recordedSteps > 0 || opened.replaySequence > 0n;
    onAbort(this.signal, () => { this.order.release(); });
  }

  /** Lets parallel branches go on until `done` holds, or until they have come to rest. */
  catchUp(ticket: Ticket | undefined, done: () => boolean): Promise<void> {
    return this.order.catchUp(ticket, done, () => this.catchesUpOnTimers && this.timers.sleeping);
  }

  /**
   * Stops new steps and ends waits, and returns the first halt. Running bodies go on, so that they can be recorded,
   * unless the workflow is no longer theirs to work on.
   */
  halt(error: Error): Error {
    this.halted ??= error;
    this.endAwaits();
    this.order.release();
    if (isFenced(error)) this.control.abort(error);
    return this.halted;
  }

  /** Returns the halt for a record that the code cannot use. With no step, that is the workflow's input. */
  mismatch(stepId: string, cause: Error): Error {
    this.parking ??= { case: "mismatch", value: { stepId, message: clip(cause.message, limit.note) } };
    const message = stepId
      ? `step ${quote(stepId)} of workflow ${quote(this.id)} does not match its record: ${cause.message}; run the code that recorded it`
      : `the input of workflow ${quote(this.id)} does not fit its code: ${cause.message}`;
    return new StepkeepError("mismatch", message, { parkReason: "mismatch", cause });
  }

  /** Returns the halt for a call that nothing tells from another of its name. */
  ambiguous(stepId: string, message: string): Error {
    this.parking ??= { case: "mismatch", value: { stepId, message: clip(message, limit.note), ambiguous: true } };
    return new StepkeepError("mismatch", `workflow ${quote(this.id)} is parked: ${message}`, { parkReason: "mismatch" });
  }

  /** Returns the halt for an environment. `missingAt` is the checkpoint that could bring it back, if that is the trouble. */
  fault(message: string, missingAt = 0): Error {
    this.parking ??= { case: "environmentFault", value: { checkpoint: missingAt, message: clip(message, limit.note) } };
    const resume = command("resume", this.id);
    const next = missingAt
      ? `bring it back with: ${command("rewind", this.id, String(missingAt))}; or go on as things are with: ${resume}`
      : `fix the cause, then: ${resume}`;
    return new StepkeepError("parked", `workflow ${quote(this.id)} is parked: ${message}; ${next}`, { parkReason: "environment" });
  }

  /** Returns why a step of this frame may not go on, if that is because its worker is stopping. */
  draining(frame: Surroundings): Error | undefined {
    return this.shelf?.open.aborted && !frame.inBody ? new Draining() : undefined;
  }

  activity(change: number): void {
    this.shelf?.activity(this, change);
  }

  madeHeadway(): void {
    if (this.shelf) this.shelf.headway = true;
  }

  /** Waits until it is worth asking about a waiting step again. */
  async awaitStep(step: Waiter, signal: AbortSignal): Promise<void> {
    const end = new Follower().follow(signal);
    this.awaits.set(step, end);
    this.#endIfDue(step, end);
    step.position.strand?.wait(1);
    this.activity(-1);
    try {
      await this.order.idling(step.ticket, () => this.link.call("awaitStep", { lease: this.lease, stepId: step.id }, end.signal));
    } finally {
      end.release();
      this.activity(1);
      this.awaits.delete(step);
      step.position.strand?.wait(-1);
    }
  }

  /** Ends the waits that may not go on. But for a halt, one inside a running body does, since that body is waited for. */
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

  /** Returns an outcome that the sidecar sent. */
  async recorded(outcome: SentOutcome, signal: AbortSignal): Promise<Outcome> {
    const { kind, sequence, previousStepId } = outcome;
    if (kind.case === "error") return { failure: kind.value, sequence, previousStepId };
    return { value: await fetchValue(this.link, this.id, kind.value, signal), sequence, previousStepId };
  }
}
