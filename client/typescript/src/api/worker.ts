import { delay, LinkedController, onAbort, Semaphore } from "../base/abort.js";
import { Abort, command, ended, invalid, quote, StepkeepError } from "../base/errors.js";
import { checkId, checkOptions, count, duration, limit } from "../base/limit.js";
import type { Execution, WorkflowInfo } from "../execution/execution.js";
import { IdleTracker } from "../execution/idle.js";
import { validate } from "../execution/settings.js";
import type { Value } from "../gen/stepkeep/v1/value_pb.js";
import type { Offer } from "../gen/stepkeep/v1/worker_pb.js";
import { fetchValue } from "../transport/blob.js";
import type { Link } from "../transport/link.js";
import { resultOf, WorkflowError, type Outcome } from "../values/failure.js";
import { decode } from "../values/value.js";
import { open, opening, runnerOptions, type Opening, type RunnerOptions } from "./open.js";
import { isTrouble, Runner, troubleDelayMs } from "./runner.js";

/**
 * A workflow that one more crash would park holds this semaphore until it has made progress. A poison workflow kills
 * the whole process, so there is one semaphore for the process. The workflows that died with it then get their last
 * chance while it is not running.
 */
const probation = new Semaphore(1);

export interface WorkerOptions {
  /** How many workflows the worker has loaded at once. The default is 64. */
  concurrency?: number;
  /**
   * How long a workflow may wait, with no body running, before it is unloaded. Its waits then throw the halt
   * `suspended`, and its `finally` blocks run. It is replayed when a wait ends. The default is 5 s.
   */
  idleMs?: number;
  /** How long running bodies get to finish after `serve` is aborted. Then they are aborted too. The default is 20 s. */
  drainMs?: number;
}

export interface RegisterOptions extends RunnerOptions {
  /** Checks a workflow's input. If it throws or returns false, the workflow parks with a mismatch. */
  validate?: (input: unknown) => unknown;
}

interface Registered {
  terms: Opening;
  fn: (input: never, workflow: WorkflowInfo) => unknown;
  check: RegisterOptions["validate"];
}

/**
 * Runs the workflows that the sidecar offers: new ones, those whose owner died, and those whose wait has ended. It
 * opens no port.
 */
export class Worker {
  readonly #link: Link;
  readonly #settings: Required<WorkerOptions>;
  readonly #functions: Registered[] = [];
  #serving = false;

  /** @internal */
  constructor(link: Link, options: WorkerOptions) {
    checkOptions("worker", options, ["concurrency", "idleMs", "drainMs"]);
    const { idleMs = 5000, drainMs = 20_000 } = options;
    duration("idleMs", idleMs);
    duration("drainMs", drainMs);
    this.#link = link;
    this.#settings = { concurrency: count("concurrency", options.concurrency) ?? 64, idleMs, drainMs };
  }

  /**
   * Registers `fn` to run the workflows with this name. A name can be registered once for each version.
   *
   * `fn` receives the workflow's input in its recorded form, or undefined if there is none.
   */
  register(name: string, fn: (input: never, workflow: WorkflowInfo) => unknown, options: RegisterOptions = {}): this {
    checkId("the name of a registered workflow", name, limit.name);
    checkOptions("register", options, [...runnerOptions, "validate"]);
    const what = `workflow ${quote(name)}`;
    const { version = "", leaseTtlMs = 30_000, budgets = {} } = options;
    if (this.#serving) throw invalid(`${what} is registered after serve`);
    if (typeof fn !== "function") throw invalid(`${what} needs a function to run`);
    if (this.#functions.some(({ terms }) => terms.name === name && terms.version === version)) {
      throw invalid(`${what} is registered twice for version ${quote(version)}`);
    }
    // The sidecar would refuse these only when a workflow is opened, and no caller would see that error.
    if (!(leaseTtlMs >= 100 && leaseTtlMs <= 86_400_000)) {
      throw invalid(`${what} has a leaseTtlMs of ${leaseTtlMs}, which must be from 100 ms to 24 hours`);
    }
    if (!Object.values(budgets).every((n) => n >= 0 && n <= 1e15)) {
      throw invalid(`${what} has a budget that is not from 0 to 1e15`);
    }
    this.#functions.push({ fn, check: options.validate, terms: { ...opening(options), name, version, offered: true } });
    return this;
  }

  /**
   * Runs workflows until the signal is aborted, then drains and resolves.
   *
   * During the drain, running bodies finish and no new step begins. Each workflow is released for another worker, and
   * that does not count as a crash.
   */
  async serve(options: { signal?: AbortSignal } = {}): Promise<void> {
    checkOptions("serve", options, ["signal"]);
    if (this.#functions.length === 0) throw invalid("a worker needs a registered workflow");
    this.#serving = true;
    await new ServeLoop(this.#link, this.#settings, this.#functions, options.signal).work();
  }
}

/** One call of `serve`. */
class ServeLoop {
  readonly #slots: Semaphore;
  readonly #running = new Set<Promise<void>>();
  /** Aborted once the drain begins. */
  readonly #open: LinkedController;
  /** Aborted once the drain is out of time. */
  readonly #work = new LinkedController();

  constructor(
    readonly link: Link,
    readonly settings: Required<WorkerOptions>,
    readonly functions: Registered[],
    readonly caller: AbortSignal | undefined,
  ) {
    this.#slots = new Semaphore(settings.concurrency);
    this.#open = new LinkedController().followUser(caller);
  }

  async work(): Promise<void> {
    // A request for zero workflows never returns. It lets operators see the worker even while it is full.
    const intake = [() => this.#awaitWork(0), () => this.#takeWork(), () => this.#takeLastChances()];
    await Promise.all(
      intake.map(async (loop) => {
        const { error } = await ended<unknown>(loop);
        this.#open.abort(error);
      }),
    );
    this.#open.release();
    await this.#work
      .abortIn(this.settings.drainMs, () => new Abort("the worker's time to drain is up"))
      .during(() => Promise.all(this.#running));
    if (!this.caller?.aborted) this.#open.signal.throwIfAborted();
  }

  async #awaitWork(most: number, lastChance = false): Promise<Offer[]> {
    const registrations = this.functions.map(({ terms: { name, version, upgradeFrom } }) => ({
      name,
      version,
      upgradeFrom,
    }));
    return (await this.link.call("awaitWork", { registrations, limit: most, lastChance }, this.#open.signal)).offers;
  }

  async #takeWork(): Promise<never> {
    const { signal } = this.#open;
    for (;;) {
      await this.#slots.awaitRoom(signal);
      const offers = await this.#awaitWork(Math.max(1, this.#slots.free));
      for (const offer of offers) {
        const releaseSlot = await this.#slots.take(signal);
        this.#start(offer, releaseSlot, () => undefined);
      }
    }
  }

  async #takeLastChances(): Promise<never> {
    const { signal } = this.#open;
    for (;;) {
      // A full worker must not hold the probation semaphore, which other workers share.
      await this.#slots.awaitRoom(signal);
      await probation.awaitRoom(signal);
      const offers = await this.#awaitWork(1, true);
      for (const offer of offers) {
        const releaseSlot = await this.#slots.take(signal);
        const releaseProbation = await probation.take(signal);
        this.#start(offer, releaseSlot, releaseProbation);
      }
    }
  }

  /** Runs an offered workflow in the background. `cleared` is called once the workflow has made progress. */
  #start(offer: Offer, releaseSlot: () => void, cleared: () => void): void {
    const running = ended(() => this.#run(offer, cleared)).then(({ error }) => {
      this.#running.delete(running);
      cleared();
      releaseSlot();
      if (error) this.#report(offer.workflowId, error);
    });
    this.#running.add(running);
  }

  async #run({ workflowId, registration }: Offer, cleared: () => void): Promise<void> {
    const { signal } = this.#open;
    const registered = this.functions[registration];
    if (!registered) throw new StepkeepError("internal", "the sidecar offered work that the worker did not ask for");
    const { value: opened, error } = await ended(() => open(this.link, workflowId, registered.terms, true, signal));
    if (error) {
      if (isTrouble(error)) await ended(() => delay(troubleDelayMs, signal));
      throw error;
    }
    const execution = new Runner(
      this.link,
      workflowId,
      opened,
      this.#work.signal,
      new IdleTracker(this.settings.idleMs, signal, cleared),
    );
    const release = onAbort(signal, () => {
      execution.endAwaits();
    });
    await execution.run(() => call(execution, registered, opened.input)).finally(release);
  }

  /**
   * Logs why a workflow did not complete. It omits the text of the workflow's own error, which may contain its data.
   */
  #report(id: string, error: Error): void {
    const parked = error instanceof StepkeepError && error.parkReason !== undefined;
    if (error instanceof WorkflowError) {
      this.link.warn(`workflow ${quote(id)} failed; see why with: ${command("status", id)}`);
    } else if (parked || (isTrouble(error) && !this.#open.signal.aborted)) {
      this.link.warn(`workflow ${quote(id)} did not complete: ${error.message}`);
    }
  }
}

async function call(execution: Execution, { fn, check }: Registered, recorded: Value | undefined): Promise<Outcome> {
  const { value: input, error } = await ended(
    async () => recorded && decode(await fetchValue(execution.link, execution.id, recorded, execution.signal)),
  );
  if (error) throw execution.halt(error);
  const { error: misfit } = await ended(() => check && validate(check, input));
  if (misfit) throw execution.halt(execution.mismatch("", misfit));
  return resultOf(await fn(input as never, execution.info));
}
