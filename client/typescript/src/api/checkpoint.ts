import { ended, invalid, quote } from "../base/errors.js";
import { checkId, checkOptions, duration, limit, type Duration } from "../base/limit.js";
import { looking, unplaced } from "../execution/order.js";
import { checkAttempts, type RetryPolicy } from "../execution/retry.js";
import { currentStep, type StepInfo } from "../execution/scope.js";
import type { Body } from "../execution/settings.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { unrecorded } from "../steps/context.js";
import { withStep, type Step } from "../steps/step.js";
import { fetchValue } from "../transport/blob.js";
import type { Response } from "../transport/link.js";
import { decode, encode, encodeArgument, type Encoded, type Recorded } from "../values/value.js";
import { Environments, type Environment, type Workspace } from "./environment.js";
import { encodeEvidence, encodeFinding, type Finding } from "./plan.js";

/** A checkpoint that the workflow has passed. */
export interface Mark {
  /** The checkpoint's number. Numbers start at 1, and are never reused within a workflow. */
  readonly number: number;
  readonly name: string;
  /** The note of each rewind to this checkpoint, oldest first. Abandoned tries use these to inform the next one. */
  readonly notes: string[];
}

export interface CheckpointOptions<S = unknown> {
  /**
   * Directories to save, without the files that .gitignore and .stepkeepignore exclude. This needs the `stepkeep`
   * binary.
   */
  workspace?: Workspace | Workspace[];
  /** Other state to save, and to restore when the workflow is rewound, by name. */
  environments?: Record<string, Environment>;
  /**
   * The workflow's own supporting evidence. Strings are kept as they are, and other values become JSON. It does not
   * verify the checkpoint.
   */
  evidence?: Record<string, unknown>;
  /**
   * The checkpoint becomes stale this long after it is saved or verified. A workflow that would resume from it then
   * parks.
   */
  validForMs?: number;
  /**
   * Checks the outside world, as a step, right after the checkpoint is saved.
   *
   * Unless the finding passes and has the evidence that the plan requires, `checkpoint` throws a `StepError` with the
   * code `rejected`. After that, the next step parks the workflow unless it is rewound. An error from `audit` is not a
   * finding, and leaves the checkpoint as it was.
   */
  audit?: (state: Recorded<S>, step: StepInfo) => Finding | PromiseLike<Finding>;
  /** The audit's `retry` and `timeoutMs`, which work as they do in `run`. */
  auditOptions?: { retry?: RetryPolicy; timeoutMs?: number };
}

export interface Turn {
  loopId: string;
  number: bigint;
  last: boolean;
}

/**
 * Saves a state, and any workspace and environments, as a point that the workflow can be rewound to.
 *
 * A checkpoint is a step, and a repeated name is numbered in the same way. A replay gets the same mark and saves
 * nothing. After a rewind, the environments are restored when the code reaches the checkpoint again.
 */
export async function checkpoint<S>(name: string, state: S, options: CheckpointOptions<S> = {}): Promise<Mark> {
  const saver = new Saver(name, options);
  const encoded = encodeArgument(`the state of checkpoint ${quote(name)}`, state, encode);
  return withStep(name, { kind: StepKind.PLAIN }, (step) => saver.pass(step, encoded));
}

/** Saves one checkpoint, or all those of one loop. */
export class Saver<S> {
  readonly #environments: Environments;
  readonly #evidence: Record<string, string>;
  readonly #validFor: Duration | undefined;

  constructor(
    readonly name: string,
    readonly options: CheckpointOptions<S>,
  ) {
    checkId("a checkpoint's name", name, limit.name);
    const what = `checkpoint ${quote(name)}`;
    const inside = currentStep();
    if (inside) {
      throw invalid(
        `${what} is inside step ${quote(inside.id)}, which a rewind could not enter halfway; save it between steps`,
      );
    }
    if (/^(\d+|@trusted)$/.test(name)) {
      throw invalid(`the checkpoint name ${quote(name)} would be taken for another checkpoint; add a letter`);
    }
    checkOptions(what, options, ["workspace", "environments", "evidence", "validForMs", "audit", "auditOptions"]);
    checkOptions("auditOptions", options.auditOptions ?? {}, ["retry", "timeoutMs"]);
    checkAttempts(`the audit of ${what}`, options.auditOptions ?? {});
    this.#environments = new Environments(options.workspace, options.environments);
    this.#evidence = encodeEvidence(options.evidence);
    this.#validFor = duration("validForMs", options.validForMs);
  }

  /** Saves or replays the checkpoint, and then audits it. */
  async pass(step: Step, state: Encoded, turn?: Turn): Promise<Mark> {
    const audited = !!this.options.audit && turn?.number !== 0n;
    const { order, progress } = step.execution;
    // The table of recorded steps does not give a checkpoint's place, and does not list those of a loop.
    if (step.ticket.entry || (turn && !progress.live)) order.move(step.ticket, looking);
    const { saved, replayed } = await step.evenIfLost(async (signal) => {
      const found = await step.whenRestored(signal, () => this.#save(step, state, turn, audited, signal));
      order.move(step.ticket, Number(found.saved.checkpoint?.sequence ?? 0) || unplaced);
      await this.#environments.restoreOrCheck(step, found.saved, signal);
      return found;
    });
    const { number = 0, sequence, damage } = saved.checkpoint ?? {};
    await step.handOver({ sequence });
    if (damage) {
      step.execution.link.warn(
        `replaying the damaged checkpoint ${number} of workflow ${quote(step.execution.id)}, whose notes may be missing: ${damage}`,
      );
    }
    // A loop continues from the recorded state, so its state needs no loading.
    if (audited) await this.#audit(step, number, replayed && !turn ? undefined : state);
    return { number, name: this.name, notes: saved.notes };
  }

  async #save(
    step: Step,
    state: Encoded,
    turn: Turn | undefined,
    audited: boolean,
    signal: AbortSignal,
  ): Promise<{ saved: Response<"saveCheckpoint">; replayed: boolean }> {
    const { execution } = step;
    const common = {
      lease: execution.lease,
      stepId: step.id,
      parentStepId: step.parentId,
      name: this.name,
      turn,
      audited,
    };
    let taken = {};
    step.checkNotStopped(signal);
    if (step.peek || !this.#environments.empty || (audited && !turn) || !execution.progress.live) {
      const found = await execution.permits.call("saveCheckpoint", { ...common, peek: true }, signal);
      if (found.checkpoint) return { saved: found, replayed: true };
      if (step.peek) throw unrecorded;
      execution.order.move(step.ticket, unplaced);
      execution.progress.goLive();
      await execution.recheck.afterWaits(signal);
      taken = {
        snapshots: await this.#environments.snapshots(step, found.bases, signal),
        sinceSequence: found.sequence,
      };
    }
    const saved = await execution.deltas.record(state, signal, (sent) => {
      const request = { ...common, ...taken, state: sent, evidence: this.#evidence, validFor: this.#validFor };
      step.checkNotStopped(signal);
      // Hold other outcomes back, because no later reply would name this checkpoint as the outcome before it.
      execution.order.move(step.ticket, looking);
      step.ticket.previousUnknown = true;
      return execution.permits.call("saveCheckpoint", request, signal);
    });
    execution.noteProgress();
    if (saved.checkpoint && !this.#environments.empty) {
      execution.recheck.check = this.#environments.checkOf(execution, saved.checkpoint);
    }
    return { saved, replayed: false };
  }

  /** Runs the audit. With no `state` it loads the recorded one, because that is the state a pass would verify. */
  async #audit(saved: Step, number: number, state: Encoded | undefined): Promise<void> {
    const { execution } = saved;
    const body: Body = async (info) => {
      const { value, error } = await ended(async () => {
        if (state !== undefined) return state;
        const loaded = await execution.link.call(
          "loadCheckpoint",
          { workflowId: execution.id, checkpoint: String(number) },
          info.signal,
        );
        return fetchValue(execution.link, execution.id, loaded.state, info.signal);
      });
      if (error) throw info.signal.aborted ? error : execution.halt(error);
      return {
        audit: {
          checkpoint: number,
          finding: encodeFinding(await this.options.audit?.(decode(value) as Recorded<S>, info)),
        },
      };
    };
    await saved.withPart("#audit", { kind: StepKind.INSPECT, ...this.options.auditOptions }, (step) =>
      step.resultFrom(() => step.resolve(body)),
    );
  }
}
