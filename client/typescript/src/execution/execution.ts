import { durationMs } from "@bufbuild/protobuf/wkt";

import { checkEnclosed } from "../api/environment.js";
import { delay, Follower, onAbort, patiently, shutdownGraceMs, why } from "../base/abort.js";
import { Abort, asError, command, ended, hasReason, isFenced, isInterruption, quote, StepkeepError } from "../base/errors.js";
import { clip, limit } from "../base/limit.js";
import type { Outcome as SentOutcome } from "../gen/stepkeep/v1/step_pb.js";
import { WorkflowState } from "../gen/stepkeep/v1/workflow_pb.js";
import type { Step } from "../steps/step.js";
import { fetchValue, sendValue } from "../transport/blob.js";
import type { Link, Request, Response } from "../transport/link.js";
import { failedSteps, record, workflowError, type Outcome } from "../values/failure.js";
import { sizeOf, type Encoded } from "../values/value.js";
import { Draining, type Shelf } from "./idle.js";
import { Order, type Ticket } from "./order.js";
import { Reporter } from "./progress.js";
import { Recheck } from "./recheck.js";
import { filterRejections } from "./rejections.js";
import { Replay } from "./replay.js";
import { Frame, positions, type WorkflowInfo } from "./scope.js";
import { Timers } from "./timers.js";

/** Keeps a worker from taking at once what it has just had to give up. */
export const troubleDelayMs = 2000;

/** Reports whether a workflow whose execution ended with this error would be offered again, only to end in the same way. */
export function isTrouble(error: Error): boolean {
  return !(isFenced(error) || hasReason(error, "suspended", "busy") || (error instanceof StepkeepError && error.parkReason !== undefined));
}

/** Ends a wait that its function has returned without. */
export class LeftBehind extends StepkeepError {
  /** Whether that function is a turn, so that the workflow goes on. */
  readonly inTurn: boolean;

  constructor(step: Step) {
    super("invalid", `step ${quote(step.id)} was still waiting when its function returned`);
    this.inTurn = step.frame.pastItsTurn;
  }
}

type Closing = NonNullable<Request<"closeWorkflow">["outcome"]>;

/** One run of a workflow function under one lease. */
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
  readonly awaits = new Map<Step, AbortController>();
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
  readonly #control: Follower;
  readonly #holding = new AbortController();
  readonly #replaySequence: bigint;
  readonly #stopRenewing: () => void;
  /** What parks the workflow when it is released. */
  #parking: Closing | undefined;
  /** Whether catching up waits for code that is in a `setTimeout`. */
  #catchesUpOnTimers = false;

  /** @param shelf Given if a worker runs it. */
  constructor(readonly link: Link, readonly id: string, opened: Response<"openWorkflow">, readonly caller: AbortSignal, readonly shelf?: Shelf) {
    this.lease = opened.lease;
    this.#control = new Follower().follow(caller);
    this.signal = this.#control.signal;
    this.held = this.#holding.signal;
    this.info = { id, startedVersion: opened.startedVersion, signal: this.signal };
    this.progress = new Reporter(this, opened.recordedSteps === 0);
    this.#replaySequence = opened.replaySequence;
    this.resumed = opened.recordedSteps > 0 || opened.replaySequence > 0n;
    onAbort(this.signal, () => { this.order.release(); });
    filterRejections();
    checkEnclosed(this, opened);
    this.#stopRenewing = link.keep(this.lease, (opened.leaseTtl ? durationMs(opened.leaseTtl) : 30_000) / 3, (answer) => {
      if (answer instanceof Error) {
        if (!isFenced(answer) && !hasReason(answer, "forbidden")) return;
        this.halt(answer);
        this.#control.abort(answer); // a lease that cannot be renewed passes to another
      } else if (answer.state === WorkflowState.CANCELED) {
        this.halt(new StepkeepError("canceled", `workflow ${quote(id)} was canceled`));
      }
    });
  }

  /** Calls the workflow function, closes the workflow, and returns its result. */
  async run(fn: () => Promise<Outcome>): Promise<Encoded> {
    try {
      if (this.resumed) await this.replay.read(this.link, this.lease, this.#replaySequence, this.signal);
      this.#catchesUpOnTimers = !!this.shelf || this.replay.unreached.size > 0;
      this.timers.watch();
      const root = new Frame(this);
      const { value, error } = await ended(() => positions.run({ frame: root, path: "", signal: this.signal }, fn));
      if (value && !value.failure) await this.#reachEffects();
      this.returned = true;
      this.endAwaits();
      await root.close();
      await this.progress.flush();
      if (this.rewinding) await this.#rewind(this.rewinding);

      // A function that saw its signal aborted may have stopped early, whatever it returned.
      const halt = this.halted ?? this.shelf?.drained ?? why(this.signal) ?? (isInterruption(error) ? error : undefined);
      if (halt) return await this.#release(halt);
      const result = await (error ? this.#fail(error) : this.#end(value));
      for (const step of new Set(this.unhandled.values())) this.link.warn(`workflow ${quote(this.id)} completed without awaiting step ${quote(step)}, which failed`);
      return result;
    } finally {
      this.timers.stop();
      this.#stopRenewing();
      this.shelf?.stopTimer();
      const over = new Abort(`the execution of workflow ${quote(this.id)} is over`);
      this.#holding.abort(over);
      this.#control.abort(over);
      this.#control.release();
    }
  }

  /** Lets branches that the function has left behind reach their recorded effects, without which the workflow may not complete. */
  async #reachEffects(): Promise<void> {
    const { replay } = this;
    if (this.halted || this.shelf?.drained || (replay.complete && replay.unreached.size === 0)) return;
    this.activity(1);
    await replay.readToEnd();
    if (replay.error) this.halt(replay.error);
    await this.catchUp(undefined, () => replay.unreached.size === 0);
    this.activity(-1);
    const draining = this.shelf?.open.aborted && replay.unreached.size > 0;
    if (draining) this.halt(new Draining());
  }

  /** Lets parallel branches go on until `done` holds, or until they have come to rest. */
  catchUp(ticket: Ticket | undefined, done: () => boolean): Promise<void> {
    return this.order.catchUp(ticket, done, () => this.#catchesUpOnTimers && this.timers.sleeping);
  }

  /** Makes the rewind, now that no body is running. It always throws. */
  async #rewind(request: Request<"rewind">): Promise<never> {
    const { error } = await ended(() => patiently(this.caller, 0, (signal) => this.link.call("rewind", request, signal)));
    if (error) return this.#release(error);
    throw asError(this.halted);
  }

  #fail(error: Error): Promise<Encoded> {
    const causes = failedSteps(error).slice(0, limit.failedSteps);
    const [first] = causes;
    const cause = first && { stepId: first.step, error: record(first, first.message) };
    return this.#end({ failure: { ...record(error), cause } }, causes.map((e) => e.step));
  }

  async #end({ value = "null", failure }: Outcome, failedStepIds: string[] = []): Promise<Encoded> {
    const { error } = await ended(() => patiently(this.signal, sizeOf(value), async (signal) => {
      const outcome: Closing = failure ? { case: "error", value: failure } : { case: "result", value: await this.send(value, signal) };
      const unreachedStepIds = failure ? [] : this.replay.firstUnreached();
      await this.link.call("closeWorkflow", { lease: this.lease, outcome, failedStepIds, unreachedStepIds }, signal);
    }));
    if (hasReason(error, "invalid") && !failure) return this.#end({ failure: { code: "unencodable", message: error.message } });
    if (error) return this.#release(error);
    if (failure) throw workflowError(this.id, failure);
    return value;
  }

  /** Gives the workflow up with no outcome, and throws the reason. If the call fails, the lease lapses. */
  async #release(reason: Error): Promise<never> {
    const { shelf } = this;
    // A worker would run it again for ever, into the same timeout of its own.
    const cutItselfOff = shelf && isInterruption(reason) && !this.signal.aborted;
    if (shelf && isTrouble(reason) && !cutItselfOff) await ended(() => delay(troubleDelayMs, shelf.open));
    const outcome: Closing | undefined = cutItselfOff
      ? { case: "crashed", value: true }
      : (this.#parking ?? (shelf?.suspension && { case: "suspend", value: { stepIds: shelf.suspension } }));
    const send = (signal: AbortSignal): Promise<unknown> => this.link.call("closeWorkflow", { lease: this.lease, outcome }, signal);
    // No caller waits for a worker's workflow, and a lapse would count as a crash.
    await ended(() => (shelf ? patiently(shelf.open, 0, send) : new Follower().abortIn(shutdownGraceMs, () => reason).during(send)));
    throw reason;
  }

  /**
   * Stops new steps and ends waits, and returns the first halt. Running bodies go on, so that they can be recorded,
   * unless the workflow is no longer theirs to work on.
   */
  halt(error: Error): Error {
    this.halted ??= error;
    this.endAwaits();
    this.order.release();
    if (isFenced(error)) this.#control.abort(error);
    return this.halted;
  }

  /** Returns the halt for a record that the code cannot use. With no step, that is the workflow's input. */
  mismatch(stepId: string, cause: Error): Error {
    this.#parking ??= { case: "mismatch", value: { stepId, message: clip(cause.message, limit.note) } };
    const message = stepId
      ? `step ${quote(stepId)} of workflow ${quote(this.id)} does not match its record: ${cause.message}; run the code that recorded it`
      : `the input of workflow ${quote(this.id)} does not fit its code: ${cause.message}`;
    return new StepkeepError("mismatch", message, { parkReason: "mismatch", cause });
  }

  /** Returns the halt for a call that nothing tells from another of its name. */
  ambiguous(stepId: string, message: string): Error {
    this.#parking ??= { case: "mismatch", value: { stepId, message: clip(message, limit.note), ambiguous: true } };
    return new StepkeepError("mismatch", `workflow ${quote(this.id)} is parked: ${message}`, { parkReason: "mismatch" });
  }

  /** Returns the halt for an environment. `missingAt` is the checkpoint that could bring it back, if that is the trouble. */
  fault(message: string, missingAt = 0): Error {
    this.#parking ??= { case: "environmentFault", value: { checkpoint: missingAt, message: clip(message, limit.note) } };
    const resume = command("resume", this.id);
    const next = missingAt
      ? `bring it back with: ${command("rewind", this.id, String(missingAt))}; or go on as things are with: ${resume}`
      : `fix the cause, then: ${resume}`;
    return new StepkeepError("parked", `workflow ${quote(this.id)} is parked: ${message}; ${next}`, { parkReason: "environment" });
  }

  /** Returns why a step of this frame may not go on, if that is because its worker is stopping. */
  draining(frame: Frame): Error | undefined {
    return this.shelf?.open.aborted && !frame.inBody ? new Draining() : undefined;
  }

  activity(change: number): void {
    this.shelf?.activity(this, change);
  }

  madeHeadway(): void {
    if (this.shelf) this.shelf.headway = true;
  }

  /** Waits until it is worth asking about a waiting step again. */
  async awaitStep(step: Step, signal: AbortSignal): Promise<void> {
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

  #endIfDue(step: Step, end: AbortController): void {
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
