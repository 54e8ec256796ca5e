// Calls a workflow function, keeps its lease alive, and closes or releases the workflow.
import { durationMs } from "@bufbuild/protobuf/wkt";

import { delay, LinkedController, shielded, shutdownGraceMs, abortReason } from "../base/abort.js";
import { Abort, asError, ended, hasReason, isFenced, isInterruption, quote, StepkeepError } from "../base/errors.js";
import { limit } from "../base/limit.js";
import { Execution, type Closing, type Opened } from "../execution/execution.js";
import { Draining, type IdleTracker } from "../execution/idle.js";
import { filterRejections } from "../execution/rejections.js";
import { Frame, positions } from "../execution/scope.js";
import { WorkflowState } from "../gen/stepkeep/v1/workflow_pb.js";
import { watchTimers, wrapAbortSignals } from "../steps/hooks.js";
import type { Link, Request } from "../transport/link.js";
import { failedSteps, record, workflowError, type Outcome } from "../values/failure.js";
import { sizeOf, type Encoded } from "../values/value.js";
import { checkEnclosed } from "./environment.js";

/** This delay keeps a worker from immediately retaking a workflow that it has just had to release. */
export const troubleDelayMs = 2000;

/**
 * Returns whether a workflow whose execution ended with this error would be offered again, only to end in the same way.
 */
export function isTrouble(error: Error): boolean {
  return !(
    isFenced(error) ||
    hasReason(error, "suspended", "busy") ||
    (error instanceof StepkeepError && error.parkReason !== undefined)
  );
}

/** An execution as its owner, a client or a worker, sees it. */
export class Runner extends Execution {
  readonly #replaySequence: bigint;
  readonly #stopRenewing: () => void;

  constructor(link: Link, id: string, opened: Opened, caller: AbortSignal, idleTracker?: IdleTracker) {
    wrapAbortSignals();
    super(link, id, opened, caller, idleTracker);
    this.#replaySequence = opened.replaySequence;
    filterRejections();
    checkEnclosed(this, opened);
    this.#stopRenewing = link.keep(
      this.lease,
      (opened.leaseTtl ? durationMs(opened.leaseTtl) : 30_000) / 3,
      (answer) => {
        if (answer instanceof Error) {
          if (!isFenced(answer) && !hasReason(answer, "forbidden")) return;
          this.halt(answer);
          this.control.abort(answer); // a lease that cannot be renewed passes to another
        } else if (answer.state === WorkflowState.CANCELED) {
          this.halt(new StepkeepError("canceled", `workflow ${quote(id)} was canceled`));
        }
      },
    );
  }

  /** Calls the workflow function, closes the workflow, and returns its result. */
  async run(fn: () => Promise<Outcome>): Promise<Encoded> {
    let stopWatching: (() => void) | undefined;
    try {
      if (this.resumed) await this.replay.read(this.link, this.lease, this.#replaySequence, this.signal);
      this.catchesUpOnTimers = !!this.idleTracker || this.replay.unreached.size > 0;
      stopWatching = watchTimers(this.timers);
      const root = new Frame(this);
      const { value, error } = await ended(() => positions.run({ frame: root, path: "", signal: this.signal }, fn));
      if (value && !value.failure) await this.#reachEffects();
      this.returned = true;
      this.endAwaits();
      await root.close();
      await this.progress.flush();
      if (this.rewinding) await this.#rewind(this.rewinding);

      // A function that saw its signal aborted may have stopped early, whatever it returned.
      const halt =
        this.halted ??
        this.idleTracker?.drained ??
        abortReason(this.signal) ??
        (isInterruption(error) ? error : undefined);
      if (halt) return await this.#release(halt);
      const result = await (error ? this.#fail(error) : this.#end(value));
      for (const step of new Set(this.unhandled.values())) {
        this.link.warn(`workflow ${quote(this.id)} completed without awaiting step ${quote(step)}, which failed`);
      }
      return result;
    } finally {
      stopWatching?.();
      this.#stopRenewing();
      this.deltas.close();
      this.idleTracker?.stopTimer();
      const over = new Abort(`the execution of workflow ${quote(this.id)} is over`);
      this.holding.abort(over);
      this.control.abort(over);
      this.control.release();
    }
  }

  /**
   * Waits for branches that the function left running to reach their recorded effects. The workflow cannot complete
   * before they do.
   */
  async #reachEffects(): Promise<void> {
    const { replay } = this;
    if (this.halted || this.idleTracker?.drained || (replay.complete && replay.unreached.size === 0)) return;
    this.activity(1);
    await replay.readToEnd();
    if (replay.error) this.halt(replay.error);
    await this.catchUp(undefined, () => replay.unreached.size === 0);
    this.activity(-1);
    const draining = this.idleTracker?.open.aborted && replay.unreached.size > 0;
    if (draining) this.halt(new Draining());
  }

  /** Makes the rewind, now that no body is running. It always throws. */
  async #rewind(request: Request<"rewind">): Promise<never> {
    const { error } = await ended(() =>
      shielded(this.caller, 0, (signal) => this.permits.call("rewind", request, signal)),
    );
    if (error) return this.#release(error);
    throw asError(this.halted);
  }

  #fail(error: Error): Promise<Encoded> {
    const causes = failedSteps(error).slice(0, limit.failedSteps);
    const [first] = causes;
    const cause = first && { stepId: first.step, error: record(first, first.message) };
    return this.#end(
      { failure: { ...record(error), cause } },
      causes.map((e) => e.step),
    );
  }

  async #end({ value = "null", failure }: Outcome, failedStepIds: string[] = []): Promise<Encoded> {
    const close = (outcome: Closing, signal: AbortSignal): Promise<unknown> => {
      const unreachedStepIds = failure ? [] : this.replay.firstUnreached();
      const request = { lease: this.lease, outcome, failedStepIds, unreachedStepIds };
      return this.permits.call("closeWorkflow", request, signal);
    };
    const send = (signal: AbortSignal): Promise<unknown> =>
      failure
        ? close({ case: "error", value: failure }, signal)
        : this.deltas.record(value, signal, (sent) => close({ case: "result", value: sent }, signal));
    const { error } = await ended(() => shielded(this.signal, sizeOf(value), send));
    if (hasReason(error, "invalid") && !failure) {
      return this.#end({ failure: { code: "unencodable", message: error.message } });
    }
    if (error) return this.#release(error);
    if (failure) throw workflowError(this.id, failure);
    return value;
  }

  /** Releases the workflow without an outcome, and throws the reason. If the call fails, the lease expires. */
  async #release(reason: Error): Promise<never> {
    const { idleTracker } = this;
    // Count this as a crash, or a worker would run the workflow into the same timeout forever.
    const cutItselfOff = idleTracker && isInterruption(reason) && !this.signal.aborted;
    if (idleTracker && isTrouble(reason) && !cutItselfOff) await ended(() => delay(troubleDelayMs, idleTracker.open));
    const outcome: Closing | undefined = cutItselfOff
      ? { case: "crashed", value: true }
      : (this.parking ?? (idleTracker?.suspension && { case: "suspend", value: { stepIds: idleTracker.suspension } }));
    const send = (signal: AbortSignal): Promise<unknown> =>
      this.permits.call("closeWorkflow", { lease: this.lease, outcome }, signal);
    // Nobody waits for a worker's workflow, and an expired lease would count as a crash. So a worker keeps trying.
    await ended(() =>
      idleTracker
        ? shielded(idleTracker.open, 0, send)
        : new LinkedController().abortIn(shutdownGraceMs, () => reason).during(send),
    );
    throw reason;
  }
}
