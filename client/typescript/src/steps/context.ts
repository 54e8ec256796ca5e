// The state of one open step, which every part of this folder shares.
import { delay, abortReason } from "../base/abort.js";
import { Abort, hasReason, Interruption, quote } from "../base/errors.js";
import type { CallSite } from "../execution/callsite.js";
import { Cancellation } from "../execution/cutoff.js";
import { LeftBehind, type Execution } from "../execution/execution.js";
import { Draining } from "../execution/idle.js";
import type { Name } from "../execution/name.js";
import { unplaced, type Ticket } from "../execution/order.js";
import type { EarlyStart } from "../execution/permit.js";
import { digestOf, type Entry } from "../execution/replay.js";
import { Frame, type Branch, type Position } from "../execution/scope.js";
import type { Settings } from "../execution/settings.js";
import { StepKind, type Outcome as SentOutcome } from "../gen/stepkeep/v1/step_pb.js";
import { resendMs } from "../transport/link.js";
import { sha256 } from "../values/value.js";

/** How long a step waits for other code to reach the checkpoint that has to be restored first. */
const restoreTimeoutMs = 10_000;

/**
 * The abort reason of a losing branch. Its recorded steps are still replayed, since it may have finished first, but no
 * new step begins.
 */
export const raceLost = new Abort("another branch won the race");
/**
 * The abort reason of all branches if the first to end was interrupted. The race then has no record, so each branch
 * withdraws its own waits.
 */
export const raceOff = new Abort("another branch of the race was interrupted");
/** Thrown when a peek finds that the step has no outcome. */
export const unrecorded = new Error("the step has no outcome");

/** One open step. `Step` adds the search for its outcome. */
export abstract class StepContext {
  readonly frame: Frame;
  readonly execution: Execution;
  /** Where the step was called. This position's signal also follows the step's own signal. */
  readonly position: Position;
  /** Set if the workflow's own code can cut it off. */
  readonly cancellation: Cancellation | undefined;
  ticket: Ticket;
  readonly guarded: boolean;
  /** Whether the step is an effect, which every replay must reach once it is recorded. */
  readonly isEffect: boolean;
  readonly inputHash: Uint8Array | undefined;
  /** The hash of the input together with any action to approve. */
  readonly boundHash: Uint8Array | undefined;
  readonly digest: string;
  readonly seenSequence: bigint;
  /** The steps that were made inside it, if they may be asked for again. */
  readonly made: Entry[] | undefined;
  /** The step's ID, which is empty until `take` is called. */
  id = "";
  parentId: string;
  /** The calls that share its name. */
  sameName: Name | undefined;
  /** Whether another call with that name was in progress when this one was made. */
  overlaps = false;
  callSite: CallSite | undefined;
  /** If set, the step only asks for a recorded outcome, and begins nothing. */
  peek = false;
  raceWinner = "";
  /** For a race, the sequence number at which its winner ended. An enclosing race uses it as this one's end. */
  wonAt: bigint | undefined;
  /** Set if its first attempt started under a permit. */
  early: EarlyStart | undefined;
  protected readonly outerSignal: AbortSignal;
  /** Whether the replay had no recorded step left to reach when the code made the call. */
  readonly #pastReplay: boolean;
  #callId = "";
  /** Its outcome, if the table of recorded steps had one that fits the call. */
  protected recorded: SentOutcome | undefined;
  /** Whether it is certain that no earlier execution delivered an outcome of this step. */
  protected fresh = false;
  protected succeededAt: number | undefined;

  /** @param input The canonical JSON of its input. */
  constructor(
    position: Position,
    readonly settings: Settings,
    readonly input?: string,
  ) {
    const { frame } = position;
    const { kind, action, signal } = settings;
    this.frame = frame;
    this.execution = frame.execution;
    this.parentId = frame.within.parent ?? "";
    this.guarded = kind === StepKind.GUARDED;
    this.isEffect = this.guarded || kind === StepKind.START_CHILD || kind === StepKind.WRITE_MEMORY;
    this.inputHash = input === undefined ? undefined : sha256(input);
    this.boundHash = action === undefined ? this.inputHash : sha256(this.inputHash ?? "", sha256(action));
    this.digest = digestOf(this.boundHash);
    this.made = settings.retry || frame.within.made ? [] : undefined;
    this.seenSequence = BigInt(this.execution.order.seen);
    this.ticket = this.execution.order.enter(frame.within.ticket);
    this.#pastReplay = this.execution.replay.exhausted;
    this.outerSignal = position.signal;
    this.cancellation =
      signal || settings.subscribers
        ? new Cancellation(this.execution, position.signal, signal, () => {
            this.canceled();
          })
        : undefined;
    this.position = this.cancellation ? { ...position, signal: this.cancellation.signal } : position;
  }

  /** Called when the workflow's own code cancels the step. */
  protected abstract canceled(): void;

  get signal(): AbortSignal {
    return this.position.signal;
  }

  /** Sets the step's ID and takes its entry from the replay table. A renamed step keeps its recorded ID. */
  take(callId: string): void {
    const { replay, order } = this.execution;
    const { entry, outcome } = replay.take(callId);
    this.#callId = callId;
    this.id = entry?.stepId ?? callId;
    if (entry && entry.callId !== entry.stepId) this.parentId = entry.parentStepId;
    const fits =
      entry?.kind === this.settings.kind && entry.parentStepId === this.parentId && entry.digest === this.digest;
    this.recorded = fits ? outcome : undefined;
    this.fresh = entry ? entry.sequence === undefined : replay.complete;
    order.identify(this.ticket, this.id, entry);
    if (entry?.sequence === undefined) this.cancellation?.unhold();
    else this.cancellation?.noteReplayed(this.id, entry.sequence, this.waits);
  }

  /** Whether it runs none of the user's code, other than in steps of their own. */
  get builtin(): boolean {
    const { builtin, modelCall, structural } = this.settings;
    return !!(builtin ?? modelCall ?? structural);
  }

  protected get waits(): boolean {
    return !!(this.settings.describe ?? this.settings.review);
  }

  /** Whether the sidecar could have no record under the step's ID when the code made the call. */
  protected get isSurelyNew(): boolean {
    if (!this.#pastReplay || this.ticket.entry) return false;
    if (!this.id.includes("/")) return true;
    // The table of recorded steps leaves out the earlier turns of a loop, and the steps inside one that has succeeded.
    return !this.execution.resumed && !this.execution.idsMayCollide;
  }

  /** Whether its outcome is at hand, so that the sidecar will not be asked. */
  get replays(): boolean {
    return this.recorded !== undefined;
  }

  close(): void {
    this.execution.order.leave(this.ticket);
    this.cancellation?.release();
    const { made } = this.frame.within;
    if (!made || !this.id) return;
    const sequence = this.succeededAt;
    made.push({
      stepId: this.id,
      callId: this.#callId,
      parentStepId: this.parentId,
      bodyStepId: "",
      kind: this.settings.kind,
      digest: this.digest,
      sequence,
      seenSequence: 0,
      beginSequence: Infinity,
      unbound: sequence === undefined,
      removed: false,
      taken: false,
    });
    if (sequence !== undefined) return;
    for (const inner of this.made ?? []) made.push(inner);
  }

  /** Returns a frame for the functions of a map or a race. Pass it to `rejoin`. */
  below(branch: Branch | undefined): Frame {
    return new Frame(this.execution, {
      step: this.frame.within.step,
      parent: this.id,
      ticket: this.ticket,
      made: this.made,
      outer: this.frame,
      branch,
    });
  }

  async rejoin(frame: Frame): Promise<void> {
    await frame.close();
    this.frame.halted ||= frame.halted;
  }

  /** Runs code while the step counts as inactive, so that it does not keep the workflow loaded. */
  async whileInactive<T>(code: () => Promise<T>): Promise<T> {
    this.execution.activity(-1);
    try {
      return await this.execution.order.idling(this.ticket, code);
    } finally {
      this.execution.activity(1);
    }
  }

  /** Returns whether the signal is aborted only because the step's branch has lost. */
  lost(signal = this.signal): boolean {
    return !!this.frame.within.branch && signal.reason === raceLost && !this.execution.signal.aborted;
  }

  checkNotStopped(signal: AbortSignal): void {
    const reason = this.execution.halted ?? this.execution.draining(this.frame) ?? abortReason(signal);
    if (reason) throw reason;
  }

  /**
   * Returns the error for a step that has no outcome, and halts the execution unless the cause concerns this call
   * alone.
   */
  unresolved(cause: Error, signal = this.signal): Error {
    const { execution, frame } = this;
    if (frame.within.branch) frame.within.branch.cut = true;
    if (cause instanceof Draining && execution.idleTracker) {
      execution.idleTracker.drained = cause;
      return execution.halted ?? cause;
    }
    const interrupted = cause === signal.reason;
    const error = interrupted ? new Interruption(this.id, cause) : cause;
    if (interrupted || error instanceof LeftBehind) execution.stops.add(error);
    if (!execution.halted && (hasReason(error, "invalid") || (interrupted && !execution.signal.aborted))) return error;
    frame.halted = true;
    return execution.halt(error);
  }

  /** Makes a call, and retries it for as long as a pending restore blocks it. */
  async whenRestored<T>(signal: AbortSignal, call: () => Promise<T>): Promise<T> {
    let since: number | undefined;
    for (;;) {
      try {
        return await call();
      } catch (error) {
        if (!hasReason(error, "restoring")) throw error;
      }
      this.execution.order.move(this.ticket, unplaced); // the code may need other outcomes to reach the checkpoint
      if (since === undefined || this.execution.restores > 0) since = performance.now();
      if (performance.now() - since > restoreTimeoutMs) {
        throw this.execution.fault(`the code went on to step ${quote(this.id)} without reaching that checkpoint`);
      }
      await delay(resendMs, signal);
      this.checkNotStopped(signal);
    }
  }
}
