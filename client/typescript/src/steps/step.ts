import { randomUUID } from "node:crypto";

import { shielded } from "../base/abort.js";
import { asError, ended, invalid, quote, StepkeepError, uncertain } from "../base/errors.js";
import { duration } from "../base/limit.js";
import { LeftBehind } from "../execution/execution.js";
import { Draining } from "../execution/idle.js";
import { looking, unplaced } from "../execution/order.js";
import { currentPosition } from "../execution/scope.js";
import { validate, type Begin, type Body, type Settings } from "../execution/settings.js";
import type { Subscribers } from "../execution/subscribers.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import type { Response } from "../transport/link.js";
import { CutOff, stepError, type Outcome } from "../values/failure.js";
import { inputFields } from "../values/fields.js";
import { canonical } from "../values/json.js";
import { decode, encodeArgument } from "../values/value.js";
import { askDestination, attempt, finish, type Ending } from "./attempt.js";
import { raceLost, StepContext, unrecorded } from "./context.js";
import { admit, identify } from "./identity.js";
import type { Claim } from "./info.js";

/** The sidecar's verdict, or the one that a permit stands for. */
type Verdict = Response<"beginStep">["verdict"] | { case: "execute"; value: Claim };

/**
 * Opens a step, assigns its ID, and holds its name while `use` runs. Calls are numbered in the order in which they are
 * made.
 */
export async function withStep<T>(name: string, settings: Settings, use: (step: Step) => Promise<T>): Promise<T> {
  const what = `step ${quote(name)}`;
  const position = currentPosition(what);
  const { frame } = position;
  const input =
    settings.input === undefined ? undefined : encodeArgument(`the input of ${what}`, settings.input, canonical);
  if (settings.signal !== undefined && !isSignal(settings.signal)) {
    throw invalid(`the signal of ${what} must be an AbortSignal`);
  }
  const sameName = frame.name(position.path, name);
  const step = new Step(position, settings, input);
  let close: (() => void) | undefined;
  frame.execution.activity(1);
  try {
    close = admit(step, sameName);
    const lookup = identify(step, sameName);
    if (lookup) await lookup;
    return await use(step);
  } finally {
    step.close();
    frame.execution.activity(-1);
    close?.();
  }
}

function isSignal(value: unknown): boolean {
  return value === null || typeof (value as Partial<AbortSignal>).addEventListener === "function";
}

/**
 * Runs a step from start to finish, and returns its result as a `T` without checking. With no body, the step is a wait.
 */
export function runStep<T>(name: string, settings: Settings, body?: Body): Promise<T> {
  return withStep(name, settings, (step) => step.resultFrom(() => step.resolve(body))) as Promise<T>;
}

/**
 * One call of `run` or of a wait. The sidecar decides what may happen, and the SDK runs the body and reports how it
 * ended.
 */
export class Step extends StepContext {
  /** Set while it has a signal that no code has seen. */
  #unseen = false;
  #cuttingOff = false;
  #caughtUp = false;
  /** Whether the sidecar may have it on record as waiting. */
  #waited = false;
  #described: Begin | undefined;
  /** Whether it has come to its first BeginStep. */
  #asked = false;

  /** Runs `use` with a step that is part of this one, under an ID that no user's name can produce. */
  async withPart<T>(suffix: string, settings: Settings, use: (part: Step) => Promise<T>): Promise<T> {
    const id = `${this.id}/${suffix}`;
    const part = new Step(this.position, settings);
    try {
      await this.execution.replay.lookFor(id, false);
      part.take(id);
      part.parentId = this.parentId;
      return await use(part);
    } finally {
      part.close();
    }
  }

  /** Turns an outcome, or the lack of one, into what `run` returns or throws. */
  async resultFrom(resolve: () => Promise<Outcome>, signal = this.signal): Promise<unknown> {
    let outcome: Outcome;
    try {
      outcome = await resolve();
      while (!(await this.handOver(outcome))) outcome = await this.#cutOff();
    } catch (error) {
      throw this.unresolved(asError(error), signal);
    }
    if (outcome.failure) {
      const error = stepError(this.id, outcome.failure);
      if (error instanceof CutOff) this.cancellation?.replay(error);
      throw error;
    }
    try {
      const result = decode(outcome.value ?? "null");
      if (this.settings.validate) await validate(this.settings.validate, result);
      return result;
    } catch (misfit) {
      throw this.unresolved(this.execution.mismatch(this.id, asError(misfit)), signal);
    }
  }

  /**
   * Waits for an outcome's turn to be delivered. Returns false if the outcome is a signal that must return to its
   * queue.
   */
  async handOver({ sequence = 0n, previousStepId = "", failure }: Outcome): Promise<boolean> {
    const { ticket, execution } = this;
    const mayGiveBack = !failure && !this.#cuttingOff;
    if (mayGiveBack && this.#givesBack) return false;
    ticket.previousId = previousStepId;
    if (ticket.entry && !ticket.entry.sequence) {
      ticket.previousEntry = execution.replay.endedBeside(ticket.entry, previousStepId);
    }
    while (!(await execution.order.handOver(ticket, Number(sequence)))) {
      if (mayGiveBack) return false;
    }
    if (!failure) this.succeededAt = Number(sequence);
    this.frame.within.branch?.saw(this.wonAt ?? sequence);
    return true;
  }

  /**
   * Whether the workflow's own code cut the step off. It did not if the execution or the enclosing body was aborted
   * too, or if the step had already lost a race.
   */
  get #isCutOff(): boolean {
    const { execution } = this;
    const outer = this.outerSignal;
    if (!this.cancellation?.done || execution.halted || execution.signal.aborted || execution.draining(this.frame)) {
      return false;
    }
    return !outer.aborted || (this.lost(outer) && !this.lost());
  }

  /** Whether this is a receive that was cut off, and whose signal no execution can have delivered to the code. */
  get #givesBack(): boolean {
    const { cancellation, execution } = this;
    if (this.settings.kind !== StepKind.RECEIVE || !cancellation || !this.#isCutOff) return false;
    if (this.fresh || cancellation.inReaction) return true;
    // A timer may fire earlier in a replay, before the code has come to await the signal as it did the first time.
    return this.#unseen && (cancellation.superseded || !execution.replay.mayBuildOn(this.ticket.entry));
  }

  protected override canceled(): void {
    if (this.#givesBack) this.execution.order.recall(this.ticket);
    if (this.#unseen) this.frame.changed.changed();
  }

  /**
   * Keeps a receive's result until code could see it. If the step is cut off first, the signal returns to the queue.
   */
  async keepUnseen(result: unknown, subscribers: Subscribers): Promise<unknown> {
    const { frame, execution } = this;
    this.#unseen = true;
    this.cancellation?.unhold();
    subscribers.changed = () => {
      frame.changed.changed();
    };
    const settled = (): boolean =>
      subscribers.wanted || frame.over || this.#givesBack || !!this.cancellation?.superseded;
    await this.whileInactive(() => frame.changed.until(settled));
    if (subscribers.wanted || !this.#givesBack) return result;
    const { entry } = this.ticket;
    this.succeededAt = undefined;
    this.ticket = execution.order.enter(frame.within.ticket);
    execution.order.identify(this.ticket, this.id, entry);
    execution.order.move(this.ticket, unplaced);
    return this.resultFrom(() => this.#cutOff());
  }

  /** Records that the step was cut off, and returns its outcome. If it already had an outcome, that one is returned. */
  #cutOff(): Promise<Outcome> {
    this.#cuttingOff = true;
    this.peek = true;
    if (this.#givesBack) {
      this.recorded = undefined;
      this.ticket.previousEntry = undefined;
    }
    return this.#runLoop(undefined, this.execution.signal).catch((error: unknown) => {
      throw error === unrecorded || error === this.execution.signal.reason ? asError(this.signal.reason) : error;
    });
  }

  /** Returns the step's recorded outcome, or throws why it has none. */
  async resolve(body?: Body, signal = this.signal): Promise<Outcome> {
    const { execution } = this;
    const { value, error } = await ended(() => this.#runLoop(body, signal));
    if (!error) return value;
    if (error instanceof LeftBehind && error.inTurn && this.waits) {
      const hadEnded = await this.#withdraw();
      if (hadEnded) return this.#runLoop(body, signal);
    }
    if (!signal.aborted || execution.signal.aborted || execution.halted || error instanceof Draining) throw error;
    if (error === signal.reason && this.cancellation?.done) {
      if (this.#isCutOff) return this.#cutOff();
      const draining = execution.draining(this.frame);
      if (draining) throw draining;
    }

    // The enclosing body or race was aborted. A waiting step is withdrawn, unless it ended at that very moment, perhaps
    // by taking a signal. (A race withdraws its losers' waits itself.)
    let hasEnded = false;
    if (!this.lost(signal) && this.#waited && this.waits) hasEnded = await this.#withdraw();
    // A guarded step is looked up once more: the workflow must not continue past an attempt that a dead owner left
    // uncertain.
    this.peek = this.lost(signal) || hasEnded || (this.guarded && error === signal.reason);
    if (!this.peek) throw error;
    const rest = await ended(() => this.#runLoop(body, execution.signal));
    if (!rest.error) return rest.value;
    throw rest.error === unrecorded || rest.error === execution.signal.reason ? asError(signal.reason) : rest.error;
  }

  /** Ends a wait, and returns whether it had an outcome already. */
  async #withdraw(): Promise<boolean> {
    const { value } = await ended(() => finish(this, { attempt: 0, withdraw: true }));
    return value !== undefined;
  }

  /**
   * Returns the recorded outcome of a map or a race, or undefined if its functions must run. They also run in a losing
   * branch, but only to replay, because that branch may have finished first.
   */
  async look(): Promise<Outcome | undefined> {
    const { order, resumed } = this.execution;
    this.peek = true;
    if (resumed) order.move(this.ticket, looking);
    const { value, error } = await ended(() => this.resolve());
    order.move(this.ticket, value?.sequence ? Number(value.sequence) : unplaced);
    this.peek = false;
    if (!error || error === unrecorded || (error === raceLost && this.lost())) return value;
    throw this.unresolved(error);
  }

  /**
   * Runs code. If a lost race cuts that off, it runs it again to replay only, since the branch may have ended first.
   */
  async evenIfLost<T>(code: (signal: AbortSignal) => Promise<T>): Promise<T> {
    let end = await ended(() => code(this.signal));
    if (end.error === raceLost && this.lost()) {
      this.peek = true;
      end = await ended(() => code(this.execution.signal));
    }
    if (end.error) throw this.unresolved(end.error === unrecorded ? raceLost : end.error);
    return end.value;
  }

  /** Follows the sidecar's verdicts until the step has an outcome or is stopped. */
  async #runLoop(body: Body | undefined, signal: AbortSignal): Promise<Outcome> {
    const { execution, settings } = this;
    this.#waited = false;
    this.checkNotStopped(signal);
    if (this.recorded) return execution.recorded(this.recorded, signal);
    if (this.isEffect && !this.peek && !execution.replay.complete) await execution.replay.readToEnd();
    // The effect may depend on part of a stream, which a replay must get too. So the stream is recorded first.
    if (this.isEffect && !this.peek && execution.leftStreams.size > 0) {
      execution.order.move(this.ticket, unplaced);
      await Promise.all(execution.leftStreams);
    }
    if (this.cancellation && !this.peek && !this.ticket.entry?.sequence) await this.cancellation.deductReplayed();
    // An earlier receive that was cut off may be about to return a signal to the queue.
    if (settings.kind === StepKind.RECEIVE && this.sameName && this.overlaps && this.fresh && !this.peek) {
      await this.frame.awaitCutOffs(this.sameName, signal);
    }

    let notDoneAttempt = 0;
    for (;;) {
      this.checkNotStopped(signal);
      // Without the whole table, nobody can tell whether the replay has diverged. So an effect may only be replayed.
      const blind = this.isEffect && !this.peek ? execution.replay.error : undefined;
      const { verdict, sentAt } = await this.whenRestored(signal, () => this.#begin(notDoneAttempt, !!blind, signal));
      notDoneAttempt = 0;
      let ending: Ending | undefined;
      execution.order.move(
        this.ticket,
        verdict.case === "recorded" ? Number(verdict.value.sequence) || unplaced : unplaced,
      );
      if (verdict.case !== "recorded") this.cancellation?.unhold();
      const runsUserCode = verdict.case === "execute" && !this.builtin && settings.kind !== StepKind.INSPECT;
      if (runsUserCode || settings.kind === StepKind.START_CHILD || settings.kind === StepKind.AWAIT_CHILD) {
        execution.recheck.check = undefined;
      }
      switch (verdict.case) {
        case "recorded":
          this.#waited ||= !body; // it may have taken a signal, which it has yet to fetch
          return execution.recorded(verdict.value, signal);
        case "catchUp":
          await execution.catchUp(
            this.ticket,
            () => execution.replay.unreached.size === 0 || signal.aborted || !!execution.draining(this.frame),
          );
          this.#caughtUp = true;
          break;
        case "execute":
          execution.progress.goLive();
          if (!settings.structural) execution.replay.putBack(this.made?.splice(0) ?? []);
          ending = await attempt(this, body, verdict.value, sentAt, signal);
          break;
        case "uncertain":
          if (!settings.reconcile) throw uncertain(verdict.value.message);
          ending = await askDestination(this, verdict.value, signal);
          // The next BeginStep reports that, and starts a new attempt.
          if (ending.guarded?.reconcile?.case === "foundNoEffect") {
            notDoneAttempt = verdict.value.attempt;
            continue;
          }
          break;
        default:
          if (blind && !verdict.value?.uncertain) throw blind;
          if (this.peek && !this.#cuttingOff && !verdict.value?.uncertain) throw unrecorded;
          if (!verdict.value) {
            throw new StepkeepError(
              "internal",
              "the sidecar gave a verdict that this SDK does not know; upgrade the SDK",
            );
          }
          this.#waited = true;
          execution.progress.goLive();
          try {
            await execution.awaitStep(this, signal);
          } finally {
            execution.recheck.waits++;
          }
      }
      if (ending) {
        this.#waited ||= !!settings.review;
        const outcome = await finish(this, ending);
        if (outcome) return outcome;
      }
    }
  }

  async #begin(
    notDoneAttempt: number,
    blind: boolean,
    signal: AbortSignal,
  ): Promise<{ verdict: Verdict; sentAt: number }> {
    const { execution, settings, guarded } = this;
    if (execution.recheck.due && !this.peek) await execution.recheck.afterWaits(signal);
    this.#described ??= await settings.describe?.(execution, signal);
    const request: Begin = {
      lease: execution.lease,
      stepId: this.id,
      inputHash: this.inputHash,
      parentStepId: this.parentId,
      guarded,
      notDoneAttempt,
      canReconcile: !!settings.reconcile,
      inspect: settings.kind === StepKind.INSPECT,
      serial: ++execution.serial,
      seenSequence: this.seenSequence,
      peek: (this.peek && !this.#cuttingOff) || blind,
      builtin: this.builtin,
      promptTokens: settings.modelCall?.promptTokens,
      claimFirst: this.overlaps && !this.isEffect && !!this.digest,
      inputFields: this.input === undefined || settings.structural ? undefined : inputFields(this.input),
      ...(this.#cuttingOff
        ? { cutOff: this.cancellation?.record(settings.modelCall?.cutOffDetails()), unseen: this.#givesBack }
        : { cutOffIn: this.cancellation?.timeLeft() }),
      ...(this.isEffect &&
        !this.peek && {
          callSite: this.callSite,
          unreachedStepIds: execution.replay.firstUnreached(),
          caughtUp: this.#caughtUp,
        }),
      ...(guarded && { requestId: randomUUID(), timeout: duration("timeoutMs", settings.timeoutMs) }),
      ...this.#described,
    };
    const early = this.#mayUsePermit(request, signal) ? execution.permits.startEarly(request) : undefined;
    this.#asked = true;
    if (early) {
      this.early = early;
      return { verdict: { case: "execute", value: early }, sentAt: performance.now() };
    }

    let sentAt = 0;
    const sending = (): void => {
      sentAt = performance.now();
    };
    const send = (until: AbortSignal): Promise<Response<"beginStep">> =>
      execution.permits.call("beginStep", request, until, sending);
    const leavesNoTrace = settings.kind === StepKind.PLAIN && !this.#described && !this.frame.within.branch;
    // Once it is sent, only the reply tells whether an intent or a wait was recorded.
    if (!leavesNoTrace) await execution.link.connect(signal);
    const { verdict } = await (leavesNoTrace ? send(signal) : shielded(signal, 0, send));
    return { verdict, sentAt };
  }

  #mayUsePermit(request: Begin, signal: AbortSignal): boolean {
    const begins = !this.#asked && !request.peek && !this.#cuttingOff && !signal.aborted;
    const isPlain = this.settings.kind === StepKind.PLAIN && !this.parentId;
    // The sidecar must know which input has a key before a destination does, or a crash could give the key to another
    // call of the same name.
    const mustAskFirst = !!this.digest || !!request.gate || !!request.promptTokens;
    // Steps that are called together also begin together. The others would have to wait for this one's announcement.
    const isAlone = this.execution.order.isAlone(this.ticket);
    return begins && isPlain && !mustAskFirst && isAlone && this.isSurelyNew;
  }
}
