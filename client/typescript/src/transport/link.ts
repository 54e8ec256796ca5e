// Fake timers replace the global `setImmediate`, and calls must leave in spite of them.
import { setImmediate } from "node:timers";
import { Worker } from "node:worker_threads";

import {
  fromBinary,
  type DescMessage,
  type DescMethod,
  type MessageInitShape,
  type MessageShape,
} from "@bufbuild/protobuf";

import { abortable, after, Condition, delay, LinkedController, Semaphore } from "../base/abort.js";
import { hasReason, StepkeepError } from "../base/errors.js";
import {
  AttachRequestSchema,
  AttachResponseSchema,
  type AgentService,
  type Call,
  type Reply,
} from "../gen/stepkeep/v1/agent_pb.js";
import { Reason } from "../gen/stepkeep/v1/reason_pb.js";
import { BeginStepRequestSchema } from "../gen/stepkeep/v1/step_pb.js";
import { advice, type Access } from "./access.js";
import { Poster } from "./board.js";
import { encodeRequest } from "./encode.js";
import { fromRefusal, fromStatus } from "./refusal.js";
import { joined, type Notice, type Order, type RpcEnd, type Setup } from "./messages.js";

/** Receives the client's warnings, such as that it is waiting or has skipped something. `console` is a Logger. */
export interface Logger {
  warn(message: string): void;
}

type Methods = typeof AgentService.method;
type Carried = Exclude<Call["request"]["case"], "abandon" | "ping" | undefined>;
export type Request<K extends Carried> = MessageInitShape<Methods[K]["input"]>;
export type Response<K extends Carried> = MessageShape<Methods[K]["output"]>;
type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };

/** The delay before resending a call that the sidecar could not take. */
export const resendMs = 50;
/** How long the client waits for the sidecar before it says so. */
const quietMs = 500;
/** A batch leaves at once when it has this many bytes. */
const batchBytes = 1 << 20;

function encodeCall(id: bigint, kind: Carried | "abandon", value: unknown): Uint8Array {
  return encodeRequest(AttachRequestSchema, { calls: [{ id, request: { case: kind, value } as Call["request"] }] });
}

interface Lease {
  renew(): void;
  /** Gets each answer to a renewal. */
  heard(answer: Response<"renewLease"> | Error): void;
}

/** A client's connection. It resends each call until the sidecar answers. Every call is safe to repeat. */
export class Link {
  /** Bounds the large values that move at once. */
  readonly transfers = new Semaphore(4);
  readonly #changed = new Condition();
  /** The calls that await a reply. Each callback gets undefined if the stream breaks first. */
  readonly #replies = new Map<bigint, (reply: Reply | undefined) => void>();
  readonly #rpcs = new Map<bigint, (end: RpcEnd | undefined) => void>();
  readonly #leases = new Map<string, Lease>();
  readonly #renewals = new Map<bigint, Lease>();
  readonly #poster = new Poster(() => {
    this.#order({ kind: "watch" });
  });
  #thread: Worker | undefined;
  #started = false;
  /** The number of the open stream, or 0. */
  #stream = 0;
  #contacted = false;
  #trouble = "";
  /** The sidecar's last refusal of the token. The thread then waits to be told to try again. */
  #forbidden: StepkeepError | undefined;
  #stopped = false;
  #toldAt = -Infinity;
  #closed: Error | undefined;
  #ids = 0n;
  #holds = 0;
  #batch: Uint8Array[] = [];
  #batchSize = 0;

  constructor(
    readonly logger: Logger,
    readonly firstContactMs: number,
    readonly access: Access,
  ) {}

  get address(): string {
    return this.access.endpoints.map(({ address }) => address).join(",");
  }

  warn(message: string): void {
    this.logger.warn(`stepkeep: ${message}`);
  }

  /** Keeps the process alive until the returned function is called. An idle client lets it exit. */
  #hold(): () => void {
    this.#holds++;
    if (this.#holds === 1) this.#thread?.ref();
    return () => {
      this.#holds--;
      if (this.#holds === 0 && !this.#closed) this.#thread?.unref();
    };
  }

  #start(): void {
    const workerData: Setup = { access: this.access, board: this.#poster.board };
    // The flags of the main thread, such as --input-type, may not suit this one.
    this.#thread = new Worker(new URL("./wire.js", import.meta.url), { workerData, execArgv: [] });
    this.#thread.on("message", (notice: Notice) => {
      this.#hear(notice);
    });
    this.#thread.on("error", (cause) => {
      void this.close(
        new StepkeepError(
          "closed",
          `the thread of the Stepkeep client failed: ${cause.message}; if the program is bundled, leave stepkeep out of the bundle`,
          { cause },
        ),
      );
    });
  }

  #order(order: Order): void {
    this.#thread?.postMessage(order);
  }

  #hear(notice: Notice): void {
    if (this.#closed) return;
    switch (notice.kind) {
      case "batch":
        this.#receive(notice.bytes);
        return;
      case "rpc":
        this.#rpcs.get(notice.id)?.(notice);
        this.#rpcs.delete(notice.id);
        return;
      case "started":
        this.#started = true;
        break;
      case "up":
        this.#stream = notice.stream;
        this.access.variables.STEPKEEP_STORE_ID = notice.store;
        this.#contacted = true;
        break;
      case "down":
        this.#trouble = notice.message;
        this.#break();
        break;
      case "news":
        this.#contacted = true;
        this.warn(notice.message);
        break;
      case "refused":
        this.#refused(fromStatus(notice.error));
    }
    this.#changed.changed();
  }

  #refused(refusal: StepkeepError): void {
    this.#contacted = true;
    if (refusal.reason !== "forbidden") {
      this.#sayWaiting(`: ${refusal.message}`);
      return;
    }
    this.#forbidden = refusal;
    this.#stopped = true;
    for (const lease of this.#leases.values()) lease.heard(refusal);
  }

  #break(): void {
    this.#stream = 0;
    this.flush();
    for (const resolve of this.#replies.values()) resolve(undefined);
    this.#replies.clear();
  }

  #receive(bytes: Uint8Array): void {
    const { replies, changedLeases } = fromBinary(AttachResponseSchema, bytes);
    for (const reply of replies) {
      const { id, response } = reply;
      this.#replies.get(id)?.(reply);
      this.#replies.delete(id);
      if (response.case === "refusal") this.#renewals.get(id)?.heard(fromRefusal(response.value));
      if (response.case === "renewLease") this.#renewals.get(id)?.heard(response.value);
    }
    for (const lease of changedLeases) this.#leases.get(lease)?.renew();
  }

  /**
   * Queues a call. Concatenated AttachRequests decode as one request that has all their calls.
   *
   * The batch leaves at the end of this turn of the event loop. So the code that several replies wake sends its next
   * calls together, and they share the cost of crossing to the thread and to the sidecar.
   */
  #send(call: Uint8Array): void {
    if (this.#batch.length === 0) {
      setImmediate(() => {
        this.flush();
      });
    }
    this.#batch.push(call);
    this.#batchSize += call.length;
    if (this.#batchSize >= batchBytes) this.flush();
  }

  /** Sends the queued calls as soon as the running code yields, before any other reply or timer can block the loop. */
  hurry(): void {
    process.nextTick(() => {
      this.flush();
    });
  }

  /** Sends the queued calls now. */
  flush(): void {
    if (this.#batch.length > 0) this.#order({ kind: "batch", stream: this.#stream, bytes: joined(this.#batch) });
    this.#batch = [];
    this.#batchSize = 0;
  }

  #sayWaiting(reason = ""): void {
    if (performance.now() - this.#toldAt < 10_000) return;
    this.#toldAt = performance.now();
    this.warn(`waiting for the sidecar at ${this.address}${reason}`);
  }

  #noSidecar(): StepkeepError {
    const [first, ...others] = this.access.endpoints;
    const where =
      others.length > 0
        ? "any address"
        : `${first.address}; ${advice(first, this.#trouble) ?? "start one with: stepkeep serve"}`;
    return new StepkeepError("no_sidecar", `no Stepkeep sidecar answers at ${where} (${this.#trouble || "no reply"})`);
  }

  /** Resolves once the stream is open. It throws `no_sidecar` only if no sidecar has ever answered. */
  async connect(signal?: AbortSignal): Promise<void> {
    if (this.#stream) return;
    if (!this.#thread && !this.#closed) this.#start();
    if (this.#stopped) this.#order({ kind: "attach" });
    this.#stopped = false;
    const forbidden = this.#forbidden;
    const release = this.#hold();
    const timeout = new LinkedController().follow(signal);
    let cancelNotice: (() => void) | undefined;
    try {
      await this.#changed.until(() => this.#started || !!this.#closed, signal);
      const began = performance.now();
      cancelNotice = after(quietMs, () => {
        this.#sayWaiting();
      });
      // With several addresses, every one is tried before giving up, however long that takes.
      if (this.access.endpoints.length > 1) {
        await this.#changed.until(() => this.#contacted || !!this.#closed || !!this.#trouble, signal);
      }
      if (!this.#contacted) {
        timeout.abortIn(Math.max(0, this.firstContactMs - (performance.now() - began)), () => this.#noSidecar());
      }
      await this.#changed.until(() => this.#contacted || !!this.#closed, timeout.signal);
      await this.#changed.until(() => this.#stream > 0 || !!this.#closed || this.#forbidden !== forbidden, signal);
      if (this.#closed) throw this.#closed;
      if (this.#forbidden && this.#forbidden !== forbidden) throw this.#forbidden;
    } finally {
      cancelNotice?.();
      timeout.release();
      release();
    }
  }

  /** Makes a call on the shared stream. `sending` is called each time that it goes out. */
  async call<K extends Carried>(
    kind: K,
    request: Request<K>,
    signal?: AbortSignal,
    sending?: () => void,
  ): Promise<Response<K>> {
    const id = ++this.#ids;
    const bytes = encodeCall(id, kind, request);
    const release = this.#hold();
    try {
      for (;;) {
        while (!this.#stream) await this.connect(signal);
        sending?.();
        const reply = await abortable<Reply | undefined>(signal, (resolve) => {
          this.#replies.set(id, resolve);
          this.#send(bytes);
          return () => {
            if (this.#replies.delete(id)) this.#send(encodeCall(id, "abandon", true));
          };
        });
        if (!reply) continue;
        if (reply.response.case !== "refusal") return reply.response.value as Response<K>;
        const refusal = fromRefusal(reply.response.value);
        if (refusal.reason !== "unavailable") throw refusal;
        this.#sayWaiting(`: ${refusal.message}`);
        await delay(resendMs, signal);
      }
    } finally {
      release();
    }
  }

  /**
   * Has the connection's thread send a BeginStep a few milliseconds after `startMs`, with its `elapsedMicros`. Returns a
   * function that takes the call back and says whether that was in time, or undefined if the thread cannot take the call.
   *
   * Unless the call is taken back in time, `heard` is called once. If it gets false, the call must be sent again.
   */
  beginLater(
    request: Request<"beginStep">,
    startMs: number,
    heard: (answered: boolean) => void,
  ): (() => boolean) | undefined {
    if (!this.#stream) return undefined;
    const id = ++this.#ids;
    const takeBack = this.#poster.post(id, encodeRequest(BeginStepRequestSchema, request), startMs);
    if (!takeBack) return undefined;
    this.#replies.set(id, (reply) => {
      takeBack();
      const unavailable = reply?.response.case === "refusal" && reply.response.value.reason === Reason.UNAVAILABLE;
      heard(reply !== undefined && !unavailable);
    });
    return () => takeBack() && this.#replies.delete(id);
  }

  /**
   * Makes a call that the shared stream does not carry, and returns all its responses. It also retries while the disk
   * is full, because a large value may be the only record of an effect.
   */
  async rpc<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    messages: MessageInitShape<I>[],
    signal?: AbortSignal,
    firstOnly = false,
  ): Promise<MessageShape<O>[]> {
    const path = `/${method.parent.typeName}/${method.name}`;
    const requests = messages.map((message) => encodeRequest<I>(method.input, message));
    const release = this.#hold();
    try {
      for (;;) {
        while (!this.#stream) await this.connect(signal);
        const id = ++this.#ids;
        const end = await abortable<RpcEnd | undefined>(signal, (resolve) => {
          this.#rpcs.set(id, resolve);
          this.#order({ kind: "rpc", id, path, requests, firstOnly });
          return () => {
            this.#rpcs.delete(id);
            this.#order({ kind: "cancel", id });
          };
        });
        if (!end) continue;
        if (!end.error) return end.responses.map((bytes) => fromBinary<O>(method.output, bytes));
        const refusal = fromStatus(end.error);
        if (!hasReason(refusal, "unavailable", "no_space")) throw refusal;
        this.#sayWaiting(`: ${refusal.message}`);
        await delay(4 * resendMs, signal);
      }
    } finally {
      release();
    }
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
    signal?: AbortSignal,
  ): Promise<MessageShape<O>> {
    const [response] = await this.rpc(method, [request], signal, method.methodKind === "server_streaming");
    if (!response) throw new StepkeepError("internal", `the sidecar gave no response to ${method.name}`);
    return response;
  }

  /** Keeps renewing a lease until the returned function is called. */
  keep(lease: string, everyMs: number, heard: Lease["heard"]): () => void {
    const id = ++this.#ids;
    const bytes = encodeCall(id, "renewLease", { lease });
    const kept = {
      heard,
      renew: () => {
        this.#send(bytes);
      },
    };
    const release = this.#hold();
    this.#leases.set(lease, kept);
    this.#renewals.set(id, kept);
    this.#order({ kind: "repeat", id, bytes, everyMs });
    return () => {
      this.#leases.delete(lease);
      this.#renewals.delete(id);
      this.#order({ kind: "cancel", id });
      release();
    };
  }

  async close(reason = new StepkeepError("closed", "the Stepkeep client is closed")): Promise<void> {
    this.#closed ??= reason;
    for (const lease of this.#leases.values()) lease.heard(this.#closed);
    for (const resolve of this.#rpcs.values()) resolve(undefined);
    this.#rpcs.clear();
    this.#break();
    this.#changed.changed();
    await this.#thread?.terminate();
  }
}
