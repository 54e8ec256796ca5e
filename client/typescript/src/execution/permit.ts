// The reply to an open or a finish may have a permit, which stands for the reply to the next plain step's BeginStep.
// That step starts at once. If it is quick, its FinishStep is its only call. Otherwise the step is announced: its
// BeginStep is sent after all, while its body runs.
import { Condition } from "../base/abort.js";
import { clockMs, microsSince } from "../base/clock.js";
import { ended } from "../base/errors.js";
import type { Permit } from "../gen/stepkeep/v1/step_pb.js";
import type { Link, Request, Response } from "../transport/link.js";
import { sha256 } from "../values/value.js";

type Begin = Exclude<Request<"beginStep">, { $typeName: string }>;
export type Finish = Exclude<Request<"finishStep">, { $typeName: string }>;

/** The calls, other than FinishStep, whose answers depend on which steps are running. */
type StepCall =
  "beginStep" | "saveCheckpoint" | "declarePlan" | "recordSpend" | "recordRestore" | "rewind" | "closeWorkflow";

/** An attempt that has started under a permit. */
export class EarlyStart {
  readonly attempt = 1;
  /** Set once its BeginStep has been answered, or will never be sent. */
  settled = false;
  readonly #startMs = clockMs();
  #key: string | undefined;
  #takeBack: (() => boolean) | undefined;
  #changed: Condition | undefined;

  /**
   * @param request The BeginStep that the permit stands in for.
   * @param held Aborted once the lease is given up.
   */
  constructor(
    readonly link: Link,
    readonly permit: Permit,
    readonly request: Begin,
    readonly held: AbortSignal,
  ) {}

  get idempotencyKey(): string {
    this.#key ??= sha256(this.permit.keySeed, this.request.stepId ?? "").toString("hex", 0, 16);
    return this.#key;
  }

  /** Arranges for the step to be announced if it is slow. Returns false if that cannot be done. */
  announceIfSlow(): boolean {
    const request = { ...this.request, permitSequence: this.permit.sequence };
    this.#takeBack = this.link.beginLater(request, this.#startMs, (answered) => {
      if (answered) this.#settle();
      else void this.#send();
    });
    return this.#takeBack !== undefined;
  }

  announceNow(): void {
    if (!this.#takeBack?.()) return;
    void this.#send();
    this.link.flush(); // The body may go on to block the event loop.
  }

  /** Adds to a FinishStep what the sidecar would have had from the BeginStep, which need no longer be sent. */
  describeIn(finish: Finish): void {
    finish.permitSequence = this.permit.sequence;
    finish.elapsedMicros = microsSince(this.#startMs);
    if (this.#takeBack?.()) this.#settle();
  }

  untilSettled(signal: AbortSignal): Promise<void> {
    this.#changed ??= new Condition();
    return this.#changed.until(() => this.settled, signal);
  }

  async #send(): Promise<void> {
    const elapsedMicros = microsSince(this.#startMs);
    const request = { ...this.request, permitSequence: this.permit.sequence, elapsedMicros };
    // The step's FinishStep gets any refusal that this call does.
    await ended(() => this.link.call("beginStep", request, this.held));
    this.#settle();
  }

  #settle(): void {
    this.settled = true;
    this.#changed?.changed();
  }
}

/** Holds an execution's permit. Every call that voids a permit goes through here. */
export class Permits {
  #permit: Permit | undefined;
  #expiryMs = 0;
  /** The last attempt that started under a permit. */
  #early: EarlyStart | undefined;
  #callsUnderWay = 0;
  #callsMade = 0;

  /** @param held Aborted once the lease is given up. */
  constructor(
    readonly link: Link,
    readonly held: AbortSignal,
  ) {}

  /** Keeps the permit of a reply, if it has one. `sentMs` is a time by `clockMs` from before the request was sent. */
  keep(permit: Permit | undefined, sentMs: number): void {
    this.#permit = permit;
    this.#expiryMs = sentMs + (permit?.ttlMillis ?? 0);
  }

  /** Uses the permit in place of a request, if there is a permit. The caller has checked that the step may use one. */
  startEarly(request: Begin): EarlyStart | undefined {
    const permit = this.#permit;
    this.#permit = undefined;
    if (!permit || clockMs() >= this.#expiryMs) return undefined;
    const early = new EarlyStart(this.link, permit, request, this.held);
    if (!early.announceIfSlow()) return undefined;
    this.#early = early;
    return early;
  }

  /** Like `Link.call`. It voids the permit, and first has the sidecar told of a step that is running under one. */
  async call<K extends StepCall>(
    kind: K,
    request: Request<K>,
    signal: AbortSignal,
    sending?: () => void,
  ): Promise<Response<K>> {
    const announcement = this.#enter(signal);
    try {
      if (announcement) await announcement;
      return await this.link.call(kind, request, signal, sending);
    } finally {
      this.#callsUnderWay--;
    }
  }

  /** Like `call`, for FinishStep. It asks for the next permit if the execution could use one. */
  async finish(request: Finish, signal: AbortSignal): Promise<Response<"finishStep">> {
    request.wantsPermit = this.#callsUnderWay === 0 && !request.parentStepId;
    const announcement = this.#enter(signal);
    const number = this.#callsMade;
    try {
      if (announcement) await announcement;
      const sentMs = clockMs();
      const reply = await this.link.call("finishStep", request, signal);
      if (this.#callsMade === number) this.keep(reply.permit, sentMs);
      return reply;
    } finally {
      this.#callsUnderWay--;
    }
  }

  /** Counts a call. Returns a promise if the call must wait for the reply to an announcement. */
  #enter(signal: AbortSignal): Promise<void> | undefined {
    this.#permit = undefined;
    this.#callsUnderWay++;
    this.#callsMade++;
    if (!this.#early || this.#early.settled) return undefined;
    this.#early.announceNow();
    return this.#early.untilSettled(signal);
  }
}
