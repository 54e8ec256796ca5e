// Runs one attempt of a step's body, and reports how it ended.
import { LazySignal, shielded, abortReason } from "../base/abort.js";
import { chain, ended, hasReason, quote, uncertain, type Ended } from "../base/errors.js";
import { Draining } from "../execution/idle.js";
import type { Finish } from "../execution/permit.js";
import { policyAfter, type SentPolicy } from "../execution/retry.js";
import { Frame, positions, type StepInfo } from "../execution/scope.js";
import type { Body } from "../execution/settings.js";
import { BodyEnd, StepState } from "../gen/stepkeep/v1/step_pb.js";
import type { Response } from "../transport/link.js";
import { CutOff, isAbort, isTimeout, marksOf, record, type Outcome, type RecordedError } from "../values/failure.js";
import { sizeOf } from "../values/value.js";
import { raceLost, raceOff, unrecorded, type StepContext } from "./context.js";
import { bodyPosition, stepInfo, type Claim } from "./info.js";

/** What is known of a guarded attempt that gave no result. The sidecar decides what follows from it. */
interface GuardedEnding {
  bodyEnd?: BodyEnd;
  error?: RecordedError;
  reconcile?: { case: "foundNoEffect"; value: true } | { case: "reconcileError"; value: string };
}

/** What the SDK reports of an attempt. */
export interface Ending {
  attempt: number;
  outcome?: Outcome;
  /** Why the attempt was stopped. */
  interrupted?: Error;
  guarded?: GuardedEnding;
  /** Whether the body never started, or its error is marked with `notDone`. */
  notDone?: boolean;
  retry?: SentPolicy;
  /** Set if this withdraws a wait. There is no attempt in that case. */
  withdraw?: boolean;
}

interface Entered<T> {
  end: Ended<T>;
  /** Whether a step inside threw a halt. */
  halted: boolean;
  /** Why it was aborted, unless that was by its own timeout. */
  stopped: Error | undefined;
  overdue: boolean;
}

/**
 * Runs a body or a `reconcile` function, whose timeout counts from `start`. A lost race does not abort guarded code.
 */
async function enter<T>(
  step: StepContext,
  claim: Claim,
  start: number,
  signal: AbortSignal,
  reconciling: boolean,
  code: (info: StepInfo) => Promise<T>,
): Promise<Entered<T>> {
  const {
    execution,
    id,
    settings: { timeoutMs = Infinity },
  } = step;
  const ignoresAbort = (reason: unknown): boolean => step.guarded && (reason === raceLost || reason === raceOff);
  const own = new LazySignal(signal, execution.signal, ignoresAbort);
  const left = (): number => start + timeoutMs - performance.now();
  const timeUp = (): Error => new DOMException(`step ${quote(id)} took more than ${timeoutMs} ms`, "TimeoutError");
  // If the claim took this long to arrive, the body gets no time, because another owner may soon reconcile the step.
  if (left() <= 0) own.controller.abort(timeUp());
  else if (timeoutMs < Infinity) own.controller.abortIn(left(), timeUp);

  const info = stepInfo(id, claim, own);
  const frame = new Frame(execution, {
    step: info,
    parent: id,
    ticket: step.ticket,
    made: step.made,
    branch: step.frame.within.branch,
    reconciling,
  });
  const position = bodyPosition(frame, `${id}/`, step.position.task);
  step.ticket.running = true;
  const end = await ended(() => positions.run(position, code, info));
  const overdue = own.aborted || left() <= 0;
  await frame.close();
  step.ticket.running = false;
  own.release();
  return {
    end,
    halted: frame.halted,
    overdue,
    stopped: ignoresAbort(signal.reason) ? abortReason(execution.signal) : abortReason(signal),
  };
}

/** Runs the body. Its timeout counts from when the claim was sent, so it expires no later than the sidecar's. */
export async function attempt(
  step: StepContext,
  body: Body | undefined,
  claim: Claim,
  sentAt: number,
  signal: AbortSignal,
): Promise<Ending> {
  const { execution, guarded, settings } = step;
  const { attempt } = claim;
  const early = execution.halted ?? abortReason(signal);
  // A peek can meet a claim that an abandoned call left behind.
  if (early || step.peek || !body) return { attempt, interrupted: early ?? unrecorded, notDone: true };

  const {
    end: { value, error },
    halted,
    stopped,
    overdue,
  } = await enter(step, claim, sentAt, signal, false, body);
  if (!error && !halted) return { attempt, outcome: value };

  const marks = marksOf(error);
  const { notDone = false } = marks;
  // A halt can reach the body without passing its frame, as from spend.
  if (!error || halted || chain(error).some((e) => e === execution.halted || e instanceof Draining)) {
    return { attempt, notDone, interrupted: execution.halted ?? new Draining() };
  }
  if (stopped) {
    const ending: Ending = { attempt, notDone, interrupted: stopped };
    if (guarded && !execution.signal.aborted) ending.guarded = { bodyEnd: BodyEnd.CUT_OFF, error: record(error) };
    return ending;
  }

  const timedOut = overdue || isTimeout(error);
  const failure = record(error);
  if (timedOut) failure.code ||= "timeout";
  const ending: Ending = { attempt, notDone, outcome: { failure }, retry: policyAfter(settings.retry, marks) };
  if (!guarded) return ending;
  ending.guarded = { bodyEnd: bodyEnd(error, timedOut), error: failure };
  if (notDone || !settings.reconcile) return ending;
  const answer = await askDestination(step, claim, signal);
  if (!answer.guarded) return answer; // The destination has the effect, or the execution is stopping.
  ending.guarded.reconcile = answer.guarded.reconcile;
  return ending;
}

/** Classifies the error of a guarded body that nothing outside it has stopped. */
function bodyEnd(error: Error, timedOut: boolean): BodyEnd {
  if (timedOut) return BodyEnd.TIMED_OUT;
  const aborted = isAbort(error) || chain(error).some((e) => e instanceof CutOff);
  return aborted ? BodyEnd.ABORTED : BodyEnd.FAILED;
}

/** Runs the `reconcile` function, and returns its answer as an ending. */
export async function askDestination(step: StepContext, claim: Claim, signal: AbortSignal): Promise<Ending> {
  const { attempt } = claim;
  const {
    end: { value, error },
  } = await enter(step, claim, performance.now(), signal, true, async (info) => step.settings.reconcile?.(info));
  if (!error) {
    return value
      ? { attempt, outcome: value }
      : { attempt, guarded: { reconcile: { case: "foundNoEffect", value: true } } };
  }
  const interrupted = abortReason(step.execution.signal);
  if (interrupted) return { attempt, interrupted };
  return { attempt, guarded: { reconcile: { case: "reconcileError", value: record(error).message } } };
}

/**
 * Describes a guarded attempt whose failure only stands in for a result that cannot be recorded. Recording that
 * failure would tell the workflow that the effect did not happen.
 */
function lostResult(step: StepContext, outcome: Outcome | undefined): GuardedEnding | undefined {
  return step.guarded && outcome?.failure ? { bodyEnd: BodyEnd.RESULT_LOST, error: outcome.failure } : undefined;
}

/** Returns an ending as FinishStep carries it, or undefined if it is a result. */
function describe(outcome: Outcome | undefined, guarded: GuardedEnding | undefined): Finish["outcome"] {
  if (guarded) return { case: "guardedEnding", value: guarded };
  if (!outcome) return { case: "interrupted", value: true };
  if (outcome.failure) return { case: "error", value: outcome.failure };
  if (outcome.audit) return { case: "audit", value: outcome.audit };
  return undefined;
}

/**
 * Records an ending, and returns the step's outcome if that is final. It ignores the step's own signal, because the
 * work is already done.
 */
export async function finish(step: StepContext, ending: Ending): Promise<Outcome | undefined> {
  const { execution } = step;
  const { attempt, outcome, notDone, retry, interrupted } = ending;
  const guarded = ending.guarded ?? lostResult(step, outcome);
  const hasResult = outcome?.value !== undefined;
  const review = hasResult ? step.settings.review : undefined;
  const report = (sent: Finish["outcome"], signal: AbortSignal): Promise<Response<"finishStep">> => {
    const request: Finish = {
      lease: execution.lease,
      stepId: step.id,
      inputHash: step.boundHash,
      parentStepId: step.parentId,
      raceWinner: step.raceWinner,
      builtin: step.builtin,
      attempt,
      notDone,
      retry,
      review,
      seenSequence: step.seenSequence,
      serial: ++execution.serial,
      outcome: sent,
    };
    if (attempt === step.early?.attempt) step.early.describeIn(request);
    const answer = execution.permits.finish(request, signal);
    // A crash before this call leaves makes a guarded step uncertain, so the call does not wait for others to join it.
    if (step.guarded) execution.link.hurry();
    return answer;
  };
  const described = describe(outcome, guarded);
  const send = (signal: AbortSignal): Promise<Response<"finishStep">> =>
    described
      ? report(described, signal)
      : execution.deltas.record(outcome?.value ?? "null", signal, (value) => report({ case: "result", value }, signal));
  const { value: reply, error } = await ended(() =>
    execution.order.recording(() => shielded(execution.signal, sizeOf(outcome?.value), send)),
  );
  if (hasReason(error, "invalid") && hasResult) {
    return finish(step, { ...ending, outcome: { failure: { code: "unencodable", message: error.message } } });
  }
  if (hasReason(error, "invalid") && guarded) {
    // A sidecar older than this SDK refuses the report. The workflow must not go on as if the step had failed.
    throw uncertain(
      `the sidecar refused the end of guarded step ${quote(step.id)}, and may need an upgrade: ${error.message}`,
    );
  }
  if (error) throw error;
  if (reply.uncertainReason) throw uncertain(`${reply.message} (${reply.uncertainReason})`);
  if (interrupted) throw interrupted;
  execution.noteProgress();
  // A person may have edited a result under review already.
  const final = !review && !outcome?.audit && (reply.state === StepState.SUCCEEDED || reply.state === StepState.FAILED);
  if (!final) return undefined;
  const { sequence, previousStepId } = reply;
  return { value: outcome?.value, failure: outcome?.failure, sequence, previousStepId };
}
