import { randomUUID } from "node:crypto";

import { timestampFromDate } from "@bufbuild/protobuf/wkt";

import { LinkedController } from "../base/abort.js";
import { ended, hasReason, invalid, quote } from "../base/errors.js";
import { checkId, checkOptions, checkWorkflowId, duration, limit, printable } from "../base/limit.js";
import type { WorkflowInfo } from "../execution/execution.js";
import { currentWorkflow } from "../execution/scope.js";
import { OperatorService } from "../gen/stepkeep/v1/operator_pb.js";
import { access, accessOptions, type AccessOptions } from "../transport/access.js";
import { sendValue } from "../transport/blob.js";
import { Link, type Logger } from "../transport/link.js";
import { resultOf } from "../values/failure.js";
import { decode, encode, encodeArgument, inputHash, type Recorded } from "../values/value.js";
import { Memory } from "./memory.js";
import { awaitOutcome, open, opening, outcomeOf, runnerOptions, type Opening, type RunnerOptions } from "./open.js";
import { encodeFinding, type Finding } from "./plan.js";
import { checkpointInfo, load, save, type CheckpointInfo, type Loaded, type SaveOptions } from "./save.js";
import { Worker, type WorkerOptions } from "./worker.js";
import type { CallOptions } from "./options.js";
import { Runner } from "./runner.js";

export interface ClientOptions extends AccessOptions {
  /**
   * Receives warnings, such as that the client is waiting for the sidecar or for another owner. The default is
   * `console`.
   */
  logger?: Logger;
  /**
   * How long to wait for the first answer from a sidecar. The default is 3 s. After the first contact, calls wait until
   * they are aborted.
   */
  firstContactMs?: number;
}

export interface ExecuteOptions extends RunnerOptions, CallOptions {
  /** The kind of work that the workflow does. Using the same ID with a different name is a `conflict`. */
  name?: string;
  /** What the workflow works on. Using the same ID with a different input is a `conflict`. */
  input?: unknown;
  /** Labels to list the workflow by. Only its first execution sets them. */
  labels?: Record<string, string>;
  /** Throws `busy` if another execution owns the workflow, instead of waiting for its outcome. */
  noWait?: boolean;
  /** Reopens the workflow if it is failed or parked. Results are kept, and the step whose error ended it runs again. */
  resumeFailed?: boolean;
}

export interface StartOptions extends Pick<ExecuteOptions, "labels" | "version" | "budgets" | "signal"> {
  /** Delays the start of the workflow until this time. */
  startAt?: Date;
}

/**
 * A connection to a sidecar. One client is enough for a whole program. An idle client does not keep the process alive.
 */
export class Client {
  readonly #link: Link;

  /**
   * Creates a client, which connects on first use.
   *
   * @param address host:port, tls://host:port or unix:///path. The default is $STEPKEEP_ADDR, or else 127.0.0.1:7420.
   * To use several sidecars that share a store, pass an array or a comma-separated string. The client fails over to the
   * next when the current one disconnects, stops answering or cannot use the store.
   */
  constructor(address?: string | readonly string[], options: ClientOptions = {}) {
    checkOptions("Client", options, ["logger", "firstContactMs", ...accessOptions]);
    const { logger = console, firstContactMs = 3000 } = options;
    duration("firstContactMs", firstContactMs);
    const given =
      [typeof address === "string" ? address : address?.join(","), process.env.STEPKEEP_ADDR]
        .map((each) => each?.trim())
        .find(Boolean) ?? "127.0.0.1:7420";
    this.#link = new Link(logger, firstContactMs, access(given, options));
  }

  get address(): string {
    return this.#link.address;
  }

  /**
   * Runs `fn` as the workflow with this ID, and returns its recorded result.
   *
   * Steps that earlier executions recorded are replayed. If the workflow has already ended, `fn` is not called. If
   * another execution owns the workflow, this waits for its outcome, and takes over if it dies. After a rewind, `fn` is
   * called again. If a step is still running when `fn` returns, this waits for it.
   *
   * @throws A `WorkflowError` if `fn` threw, which fails the workflow.
   * @throws A `StepkeepError` after an abort or a halt, which leave the workflow unfinished for a later `execute`.
   */
  async execute<T>(
    id: string,
    fn: (workflow: WorkflowInfo) => T | PromiseLike<T>,
    options: ExecuteOptions = {},
  ): Promise<Recorded<T>> {
    checkWorkflowId(id);
    if (typeof fn !== "function") throw invalid(`workflow ${quote(id)} needs a function to run`);
    checkOptions("execute", options, [...runnerOptions, "name", "input", "labels", "noWait", "resumeFailed", "signal"]);
    const link = this.#link;
    const { name, labels, noWait = false } = options;
    const result = await abortedBy(options, async (signal) => {
      const terms = { ...opening(options), name, labels, ...(await this.#sendInput(id, options.input, signal)) };
      for (let { resumeFailed } = options; ; resumeFailed = false) {
        const opened = await open(link, id, { ...terms, resumeFailed }, noWait, signal);
        if (!opened.lease) return outcomeOf(link, id, opened, signal);
        const execution = new Runner(link, id, opened, signal);
        const { value, error } = await ended(() => execution.run(async () => resultOf(await fn(execution.info))));
        if (!error) return value;
        if (!hasReason(error, "rewound")) throw error;
      }
    });
    return decode(result) as Recorded<T>;
  }

  async #sendInput(id: string, input: unknown, signal: AbortSignal): Promise<Pick<Opening, "input" | "inputHash">> {
    if (input === undefined) return {};
    const what = `the input of workflow ${quote(id)}`;
    return {
      inputHash: inputHash(what, input),
      input: await sendValue(this.#link, id, encodeArgument(what, input, encode), signal),
    };
  }

  /**
   * Creates a workflow for a worker to run. If it already exists with the same name and input, this does nothing. With
   * a different name or input, it throws `conflict`.
   */
  async start(name: string, id: string, input?: unknown, options: StartOptions = {}): Promise<void> {
    checkWorkflowId(id);
    checkOptions("start", options, ["labels", "version", "budgets", "startAt", "signal"]);
    const { labels, version, budgets, startAt } = options;
    if (startAt !== undefined && !(startAt instanceof Date && Number.isFinite(startAt.getTime()))) {
      throw invalid("startAt must be a valid Date");
    }
    await abortedBy(options, async (signal) =>
      this.#link.call(
        "startWorkflow",
        {
          workflowId: id,
          requestId: randomUUID(),
          name,
          labels,
          version,
          budgets,
          startTime: startAt && timestampFromDate(startAt),
          ...(await this.#sendInput(id, input, signal)),
        },
        signal,
      ),
    );
  }

  /**
   * Waits for a workflow to end and returns its outcome, as `execute` would, but never runs it. It throws if the
   * workflow parks.
   */
  async result<T = unknown>(id: string, options: CallOptions = {}): Promise<Recorded<T>> {
    checkWorkflowId(id);
    return decode(await abortedBy(options, (signal) => awaitOutcome(this.#link, id, signal))) as Recorded<T>;
  }

  /**
   * Sends a signal to a workflow that exists and has not ended. Signals queue in order until `receive` takes them.
   *
   * A second signal with the same name and `dedupId` is dropped. Inside a step, pass the idempotency key as `dedupId`.
   */
  async signal(
    workflowId: string,
    name: string,
    value?: unknown,
    options: CallOptions & { dedupId?: string } = {},
  ): Promise<void> {
    checkWorkflowId(workflowId);
    checkId("the name of a signal", name, limit.name);
    checkOptions("signal", options, ["dedupId", "signal"]);
    // Without an ID, a resent request would be a second signal.
    const { dedupId = randomUUID() } = options;
    checkId("dedupId", dedupId, limit.name);
    const encoded = encodeArgument(`signal ${quote(name)}`, value, encode);
    await abortedBy(options, async (signal) =>
      this.#link.call(
        "signalWorkflow",
        { workflowId, signal: name, dedupId, value: await sendValue(this.#link, workflowId, encoded, signal) },
        signal,
      ),
    );
  }

  /** Saves a state to resume from, for an agent that does not use replay. Inside a workflow, use `checkpoint`. */
  saveCheckpoint(workflowId: string, state: unknown, options: SaveOptions = {}): Promise<CheckpointInfo> {
    return abortedBy(options, (signal) => save(this.#link, workflowId, state, options, signal));
  }

  /**
   * Returns the newest checkpoint that is not damaged, rejected or stale.
   *
   * Returns undefined only if there is no checkpoint at all. Start over in that case, and never after an error.
   */
  loadCheckpoint<T = unknown>(workflowId: string, options: CallOptions = {}): Promise<Loaded<T> | undefined> {
    return abortedBy(options, (signal) => load<T>(this.#link, workflowId, signal));
  }

  /** Verifies or rejects a checkpoint from outside its workflow. `by` says who checked. */
  async auditCheckpoint(
    workflowId: string,
    checkpoint: string | number,
    by: string,
    finding: Finding,
    options: CallOptions = {},
  ): Promise<CheckpointInfo> {
    checkWorkflowId(workflowId);
    if (currentWorkflow()?.id === workflowId) {
      throw invalid(
        `workflow ${quote(workflowId)} cannot audit its own checkpoint from outside; give the checkpoint an audit`,
      );
    }
    const request = {
      workflowId,
      checkpoint: String(checkpoint),
      finding: encodeFinding(finding),
      auditedBy: printable(by),
      requestId: randomUUID(),
    };
    const reply = await abortedBy(options, (signal) =>
      this.#link.unary(OperatorService.method.auditCheckpoint, request, signal),
    );
    return checkpointInfo(reply.checkpoint);
  }

  /** Returns a namespace of memory. The namespace does not have to exist yet. */
  memory(namespace: string): Memory {
    return new Memory(this.#link, namespace);
  }

  /** Creates a worker. Register functions with it, then call `serve`. */
  worker(options: WorkerOptions = {}): Worker {
    return new Worker(this.#link, options);
  }

  /**
   * Closes the connection. The sidecar treats workflows that are still executing as crashed, so abort and await them
   * first.
   */
  close(): Promise<void> {
    return this.#link.close();
  }
}

function abortedBy<T>({ signal }: CallOptions, code: (signal: AbortSignal) => Promise<T>): Promise<T> {
  return new LinkedController().followUser(signal).during(code);
}
