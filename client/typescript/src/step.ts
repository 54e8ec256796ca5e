import { randomUUID } from "node:crypto";

import { delay, Follower, patiently, why } from "./abort.js";
import { askDestination, attempt, finish, type Ending } from "./attempt.js";
import { Abort, asError, ended, hasReason, Interruption, quote, StepkeepError, uncertain } from "./errors.js";
import { LeftBehind, type Execution } from "./execution.js";
import { stepError, type Outcome } from "./failure.js";
import { StepKind } from "./gen/stepkeep/v1/step_pb.js";
import { duration } from "./limit.js";
import { resendMs, type Request, type Response } from "./link.js";
import type { RetryPolicy } from "./retry.js";
import { Frame, here, type Branch, type Position, type StepInfo } from "./scope.js";
import { Draining } from "./shelf.js";
import { decode, inputHash, sha256 } from "./value.js";

/** How long a step waits for other code to reach the checkpoint that has to be restored first. */
const restorePatienceMs = 10_000;

/** Aborts a losing branch. Its steps are still replayed, since it may have ended first, but none begins. */
export const raceLost = new Abort("another branch won the race");
/** Aborts the branches if the first to end was interrupted. The race has no record then, so each withdraws its own waits. */
export const raceOff = new Abort("another branch of the race was interrupted");
/** What a look at a step with no outcome throws. */
export const unrecorded = new Error("the step has no outcome");

type Begin = Exclude<Request<"beginStep">, { $typeName: string }>;
export type Terms = NonNullable<Begin["gate"]>;
export type Body = (step: StepInfo) => Promise<Outcome>;

/** What a step is. */
export interface Settings {
  kind: StepKind;
  /** Hashed unless it is undefined. */
  input?: unknown;
  /** The canonical JSON of an action to approve. */
  action?: string;
  /** Returns the wait or the gate. It is called only if the step is not replayed. */
  describe?: (x: Execution, signal: AbortSignal) => Begin | Promise<Begin>;
  review?: Terms;
  /** Returns undefined if the attempt had no effect. */
  reconcile?: (step: StepInfo) => Promise<Outcome | undefined>;
  retry?: RetryPolicy;
  timeoutMs?: number;
  /** The user's, for this call alone. */
  signal?: AbortSignal;
  validate?: (result: unknown) => unknown;
}

/** Gives a step its ID, which it does before its first await, and holds its name while `use` runs. */
export async function withStep<T>(name: string, settings: Settings, use: (step: Step) => Promise<T>): Promise<T> {
  const what = `step ${quote(name)}`;
  const position = here(what);
  const hash = settings.input === undefined ? undefined : inputHash(`the input of ${what}`, settings.input);
  const { id, release } = position.frame.take(position.path, name, settings.kind === StepKind.GUARDED && !hash && settings.action === undefined);
  const own = settings.signal && new Follower().follow(position.signal).followUser(settings.signal);
  position.frame.x.activity(1);
  try {
    return await use(new Step(id, own ? { ...position, signal: own.signal } : position, settings, hash));
  } finally {
    position.frame.x.activity(-1);
    own?.release();
    release();
  }
}

/** Returns the result of a step, which the caller vouches is a `T`. With no body it is a wait. */
export function runStep<T>(name: string, settings: Settings, body?: Body): Promise<T> {
  return withStep(name, settings, (step) => step.conclude(() => step.settle(body))) as Promise<T>;
}

/** One call of `run` or of a wait. The sidecar decides what may happen to it; this side runs the body and reports truthfully. */
export class Step {
  readonly frame: Frame;
  readonly x: Execution;
  readonly guarded: boolean;
  /** Of its input and any action to approve. */
  readonly boundHash: Uint8Array | undefined;
  /** Asks for a recorded outcome, and begins nothing. */
  peek = false;
  raceWinner = "";
  /** Whether the sidecar may have it on record as waiting. */
  #waited = false;
  #described: Begin | undefined;

  constructor(readonly id: string, readonly position: Position, readonly settings: Settings, readonly inputHash?: Uint8Array) {
    this.frame = position.frame;
    this.x = position.frame.x;
    this.guarded = settings.kind === StepKind.GUARDED;
    this.boundHash = settings.action === undefined ? inputHash : sha256(inputHash ?? "", sha256(settings.action));
  }

  get signal(): AbortSignal {
    return this.position.signal;
  }

  get parentId(): string {
    return this.frame.within.parent ?? "";
  }

  /** Returns a step that belongs to this one, under an ID that no name could have taken. */
  part(id: string, settings: Settings = { kind: StepKind.PLAIN }): Step {
    return new Step(`${this.id}/${id}`, this.position, settings);
  }

  /** Returns a frame for the functions of a map or a race. Pass it to `rejoin`. */
  below(branch: Branch | undefined): Frame {
    return new Frame(this.x, { step: this.frame.within.step, parent: this.id, outer: this.frame, branch });
  }

  async rejoin(frame: Frame): Promise<void> {
    await frame.close();
    this.frame.halted ||= frame.halted;
  }

  /** Runs code during which the step has no body of its own to keep a workflow loaded. */
  async standingBy<T>(code: () => Promise<T>): Promise<T> {
    this.x.activity(-1);
    try {
      return await code();
    } finally {
      this.x.activity(1);
    }
  }

  /** Reports whether the signal is aborted only because the step's branch has lost. */
  lost(signal = this.signal): boolean {
    return !!this.frame.within.branch && signal.reason === raceLost && !this.x.signal.aborted;
  }

  checkNotStopped(signal: AbortSignal): void {
    const reason = this.x.halted ?? this.x.draining(this.frame) ?? why(signal);
    if (reason) throw reason;
  }

  /** Turns an outcome, or the lack of one, into what `run` returns or throws. */
  async conclude(settle: () => Promise<Outcome>, signal = this.signal): Promise<unknown> {
    const { value: outcome, error } = await ended(settle);
    if (error) throw this.unsettled(error, signal);
    this.frame.within.branch?.saw(outcome.sequence);
    if (outcome.failure) throw stepError(this.id, outcome.failure);
    try {
      const result = decode(outcome.value ?? "null");
      if (this.settings.validate) await validate(this.settings.validate, result);
      return result;
    } catch (misfit) {
      throw this.unsettled(this.x.mismatch(this.id, asError(misfit)), signal);
    }
  }

  /** Returns the error for a step that has no outcome, and halts the execution unless the cause concerns this call alone. */
  unsettled(cause: Error, signal = this.signal): Error {
    const { x, frame } = this;
    if (frame.within.branch) frame.within.branch.cut = true;
    if (cause instanceof Draining && x.shelf) {
      x.shelf.drained = cause;
      return x.halted ?? cause;
    }
    const interrupted = cause === signal.reason;
    const error = interrupted ? new Interruption(this.id, cause) : cause;
    if (!x.halted && (hasReason(error, "invalid") || (interrupted && !x.signal.aborted))) return error;
    frame.halted = true;
    return x.halt(error);
  }

  /** Returns the step's recorded outcome, or throws why it has none. */
  async settle(body?: Body, signal = this.signal): Promise<Outcome> {
    const { x } = this;
    const { value, error } = await ended(() => this.#pursue(body, signal));
    if (!error) return value;
    const waits = !!(this.settings.describe ?? this.settings.review);
    if (error instanceof LeftBehind && error.inTurn && waits && (await this.#withdraw())) return this.#pursue(body, signal);
    if (!signal.aborted || x.signal.aborted || x.halted || error instanceof Draining) throw error;

    // Only this call has given up. Its step may have ended at that very moment, perhaps by taking a signal, and
    // otherwise must not go on waiting. A race does the same for its losers when it ends.
    const hasEnded = !this.lost(signal) && this.#waited && waits && (await this.#withdraw());
    // Nor may the workflow go on past a dead owner's guarded attempt.
    this.peek = this.lost(signal) || hasEnded || (this.guarded && error === signal.reason);
    if (!this.peek) throw error;
    const rest = await ended(() => this.#pursue(body, x.signal));
    if (!rest.error) return rest.value;
    throw rest.error === unrecorded || rest.error === x.signal.reason ? asError(signal.reason) : rest.error;
  }

  /** Ends a wait, and reports whether it had an outcome already. */
  async #withdraw(): Promise<boolean> {
    return (await ended(() => finish(this, { attempt: 0, withdraw: true }))).value !== undefined;
  }

  /**
   * Returns the outcome of a map or a race, or undefined if its functions must run. In a branch that has lost they
   * do too, but only replay: they may have ended first.
   */
  async look(): Promise<Outcome | undefined> {
    this.peek = true;
    const { value, error } = await ended(() => this.settle());
    this.peek = false;
    if (!error || error === unrecorded || (error === raceLost && this.lost())) return value;
    throw this.unsettled(error);
  }

  /** Runs code. If a lost race cuts that off, it runs it again to replay only, since the branch may have ended first. */
  async evenIfLost<T>(code: (signal: AbortSignal) => Promise<T>): Promise<T> {
    let end = await ended(() => code(this.signal));
    if (end.error === raceLost && this.lost()) {
      this.peek = true;
      end = await ended(() => code(this.x.signal));
    }
    if (end.error) throw this.unsettled(end.error === unrecorded ? raceLost : end.error);
    return end.value;
  }

  /** Makes a call, again and again while a restore stands in its way. */
  async whenRestored<T>(signal: AbortSignal, call: () => Promise<T>): Promise<T> {
    for (let since: number | undefined; ;) {
      try {
        return await call();
      } catch (error) {
        if (!hasReason(error, "restoring")) throw error;
      }
      if (since === undefined || this.x.restores > 0) since = performance.now();
      if (performance.now() - since > restorePatienceMs) throw this.x.fault(`the code went on to step ${quote(this.id)} without reaching that checkpoint`);
      await delay(resendMs, signal);
      this.checkNotStopped(signal);
    }
  }

  /** Follows the sidecar's verdicts until the step has an outcome or is stopped. */
  async #pursue(body: Body | undefined, signal: AbortSignal): Promise<Outcome> {
    const { x, settings } = this;
    this.#waited = false;
    this.checkNotStopped(signal);
    const cached = await x.replay?.take(this.id, signal);
    if (cached?.outcome && cached.kind === settings.kind && cached.parentStepId === this.parentId &&
      Buffer.compare(cached.inputHash, this.boundHash ?? new Uint8Array()) === 0) {
      return x.recorded(cached.outcome, signal);
    }

    for (let notDoneAttempt = 0; ;) {
      this.checkNotStopped(signal);
      const { verdict, sentAt } = await this.whenRestored(signal, () => this.#begin(notDoneAttempt, signal));
      notDoneAttempt = 0;
      let ending: Ending | undefined;
      switch (verdict.case) {
        case "recorded":
          if (!this.#waited) x.replay?.fellBehind(verdict.value);
          this.#waited ||= !body; // it may have taken a signal, which it has yet to fetch
          return x.recorded(verdict.value, signal);
        case "execute":
          x.progress.goLive();
          ending = await attempt(this, body, verdict.value, sentAt, signal);
          break;
        case "uncertain":
          if (!settings.reconcile) throw uncertain(verdict.value.message);
          ending = await askDestination(this, verdict.value, signal);
          if (!ending) notDoneAttempt = verdict.value.attempt;
          break;
        default:
          if (this.peek && !verdict.value?.uncertain) throw unrecorded;
          if (!verdict.value) throw new StepkeepError("internal", "the sidecar gave a verdict that this SDK does not know; upgrade the SDK");
          this.#waited = true;
          x.progress.goLive();
          await x.awaitStep(this, signal);
      }
      if (ending) {
        this.#waited ||= !!settings.review;
        const outcome = await finish(this, ending);
        if (outcome) return outcome;
      }
    }
  }

  async #begin(notDoneAttempt: number, signal: AbortSignal): Promise<{ verdict: Response<"beginStep">["verdict"]; sentAt: number }> {
    const { x, settings, guarded } = this;
    this.#described ??= await settings.describe?.(x, signal);
    const request: Begin = {
      lease: x.lease, stepId: this.id, inputHash: this.inputHash, parentStepId: this.parentId, guarded, notDoneAttempt, peek: this.peek,
      canReconcile: !!settings.reconcile, inspect: settings.kind === StepKind.INSPECT, serial: ++x.serial,
      ...(guarded && { requestId: randomUUID(), timeout: duration("timeoutMs", settings.timeoutMs) }),
      ...this.#described,
    };
    let sentAt = 0;
    const send = (until: AbortSignal): Promise<Response<"beginStep">> => x.link.call("beginStep", request, until, () => (sentAt = performance.now()));
    const leavesNoTrace = settings.kind === StepKind.PLAIN && !this.#described && !this.frame.within.branch;
    // Once it is sent, only the reply tells whether an intent or a wait was recorded.
    if (!leavesNoTrace) await x.link.connect(signal);
    const { verdict } = await (leavesNoTrace ? send(signal) : patiently(signal, 0, send));
    return { verdict, sentAt };
  }
}

/** Throws unless a value passes a user's check. */
export async function validate(check: (value: unknown) => unknown, value: unknown): Promise<void> {
  if ((await check(value)) === false) throw new Error("validate returned false");
}
