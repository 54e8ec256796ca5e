import { spendOnce } from "../api/run.js";
import { LinkedController, onAbort } from "../base/abort.js";
import { asError, chain, ended, type Ended } from "../base/errors.js";
import { limit } from "../base/limit.js";
import { positions, type Frame, type StepInfo } from "../execution/scope.js";
import type { Body } from "../execution/settings.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { withStep } from "../steps/step.js";
import { CutOff, Failure, isTimeout, resultOf, StepError } from "../values/failure.js";
import { attach, attached, lateAbort, recordLateAbort, type LateAbort } from "./attachment.js";
import { neverLeft } from "./estimate.js";
import { withoutTokens } from "./exchange.js";
import { Feed } from "./feed.js";
import { bodyOf, headOf, isReply, maxFailureBody, responseOf, withBody, withoutDelay, type Reply } from "./reply.js";
import { fingerprint, inError, inResult, Secrets } from "./request.js";
import { messageIn, readStream } from "./stream.js";
import { askingForUsage, refusesUsage, Usage, withoutUsage, type Ending } from "./usage.js";

/** The code of a whole reply that reports an error. */
const codeReply = "llm_reply";
/** The code of a request that its own signal cut off in time. */
const codeDeadline = "timeout";

/** How much later than on the first run a replay's signal may abort. */
const abortSlackMs = 1000;

/** The streams that their callers have left, and that are still being recorded, by their steps' names. */
const leftStreams = new WeakMap<Frame, Map<string, Promise<unknown>>>();

/** Makes the request, with another body if one is given. */
type Send = (signal: AbortSignal, body?: Buffer) => Promise<Response>;

function wasAborted(error: Error | undefined): boolean {
  return error instanceof CutOff || (error instanceof StepError && error.code === codeDeadline);
}

/** Returns what the caller was given of a call that failed or was cut off. */
function replyIn(error: Error | undefined): Reply | undefined {
  if (!(error instanceof StepError)) return undefined;
  const seen = error instanceof CutOff ? (Object(error.details) as { progress?: unknown }).progress : error.details;
  return isReply(seen) ? seen : undefined;
}

/** One request, and the step that it is. */
export class Call {
  readonly #request: Request;
  /** The caller's own signal, which that of the request only follows. */
  readonly #given: AbortSignal;
  readonly #position = positions.getStore();
  readonly #input: object;
  readonly #fetch: Send;
  readonly #secrets: Secrets;
  readonly #usage: Usage;
  /** The body that is sent in place of the request's, to get usage that the caller did not ask for. */
  #withUsage: Buffer | undefined;
  readonly #feed = new Feed();
  /** Cuts the step off. */
  readonly #interrupt = new AbortController();
  /** Ends the request with a recorded failure. */
  readonly #deadline = new AbortController();
  readonly #began = performance.now();
  #sent = false;
  /**
   * The Location header of a live reply. Unlike the recorded one, it has no hidden credentials, so it can be followed.
   */
  #location: string | null = null;
  /** The body of a live reply whose record has its tokens hidden. */
  #withTokens: Buffer | undefined;
  /** A live stream's head, the events that it has passed on, and its end, which waits for the record. */
  #head: Reply | undefined;
  readonly #passed: Buffer[] = [];
  #held: Buffer = Buffer.alloc(0);
  /** Set once nothing more is read from the model. */
  #arrived = false;
  /** What the caller was given of a call that failed or was cut off. */
  #progress: Reply | undefined;
  #stepId = "";
  /** Where the first run aborted a stream that is on record whole. */
  #lateAbort: LateAbort | undefined;
  /** The status of the live response, once there is one. */
  #status: number | undefined;
  /** A whole reply with the status of an error. */
  #refusal: { head: Reply; body: Buffer } | undefined;

  constructor(request: Request, given: AbortSignal, body: Buffer, fetch: Send) {
    this.#given = given;
    this.#request = request;
    this.#input = fingerprint(request, body);
    this.#fetch = fetch;
    this.#secrets = new Secrets(request);
    this.#usage = new Usage(request, body);
    this.#withUsage = askingForUsage(request, body);
  }

  /**
   * Whether the caller is a library that retries every thrown error but obeys a response, and aborts slow requests
   * itself.
   */
  get #fromLibrary(): boolean {
    return this.#request.headers.has("x-stainless-retry-count");
  }

  /**
   * Whether the library's own timeout has passed. Only that distinguishes its abort from its user's. Its timer began
   * just before the call.
   */
  get #libraryTimeIsUp(): boolean {
    return (
      this.#fromLibrary &&
      performance.now() - this.#began >= 900 * Number(this.#request.headers.get("x-stainless-timeout"))
    );
  }

  async answer(name: string): Promise<Response> {
    const position = this.#position;
    const left = (position && leftStreams.get(position.frame)) ?? new Map<string, Promise<unknown>>();
    const key = `${position?.path}\n${name}`;
    if (position) leftStreams.set(position.frame, left);
    await left.get(key);

    return new Promise((resolve) => {
      const leave = async (recording: Promise<unknown> = settled): Promise<void> => {
        left.set(key, recording);
        position?.frame.execution.leftStreams.add(recording);
        await recording;
        position?.frame.execution.leftStreams.delete(recording);
        if (left.get(key) === recording) left.delete(key);
      };
      const unhook = onAbort(this.#request.signal, () => {
        const reason = asError(this.#request.signal.reason);
        if (!this.#head) {
          this.#abort(reason);
        } else if (this.#feed.closed) {
          // A library aborts a stream that it has closed, which is still read to its end.
          return;
        } else if (!this.#arrived) {
          this.#feed.cut();
          this.#abort(reason);
          void leave();
        } else if (this.#fromLibrary) {
          // Any other caller gets the rest, but a library stops at its own signal.
          void leave(this.#abortLate(reason, settled));
        }
      });
      const streaming = (head: Reply): void => {
        resolve(
          this.#response(
            head,
            this.#feed.stream(() => (this.#request.signal.aborted ? Promise.resolve() : leave())),
          ),
        );
      };
      // A recorded reply beats the caller's timeout.
      const unhold = position?.frame.execution.timers.hold(this.#given) ?? ((): void => undefined);
      const body: Body = async (step) => {
        unhold();
        return resultOf(await this.#send(step, streaming));
      };
      const settled = ended(() => this.#run(name, body)).then((outcome) => {
        setImmediate(unhold);
        if (!this.#head || !this.#fromLibrary || outcome.error) unhook();
        if (this.#head) this.#finish(this.#held, outcome.error);
        else resolve(this.#recorded(outcome));
        return outcome;
      });
    });
  }

  async #run(name: string, body: Body): Promise<Reply> {
    const cutOffDetails = (): string | undefined =>
      this.#head && this.#progress && JSON.stringify({ progress: this.#progress });
    const modelCall = { promptTokens: this.#usage.promptTokens, cutOffDetails };
    const settings = {
      kind: StepKind.PLAIN,
      modelCall,
      input: this.#input,
      signal: this.#interrupt.signal,
      validate: isReply,
    };
    return (await withStep(name, settings, (step) =>
      step.resultFrom(async () => {
        const outcome = await step.resolve(body);
        this.#stepId = step.id;
        const replaysStream = !this.#sent && !outcome.failure && this.#fromLibrary && this.#usage.asksForStream;
        if (replaysStream) this.#lateAbort = await lateAbort(step.execution, step.id);
        return outcome;
      }),
    )) as Reply;
  }

  /** Ends the request, as a timeout of its own or else as a cut-off. */
  #abort(reason: Error): void {
    const timedOut = reason.name === "TimeoutError" || (!this.#head && this.#libraryTimeIsUp);
    if (this.#sent && timedOut) this.#deadline.abort();
    else this.#interrupt.abort(this.#fromLibrary ? this.#timed(reason) : reason);
  }

  /** Ends a stream that has arrived whole where its caller is, and records that place. */
  async #abortLate(reason: Error, settled: Promise<Ended<Reply>>): Promise<void> {
    const timed = this.#timed(reason);
    this.#feed.cut();
    this.#feed.end(reason);
    const { error } = await settled;
    const position = this.#position;
    if (error || !position || position.frame.over || position.signal.aborted) return;
    // A failure halts the execution.
    await ended(() => recordLateAbort(position.frame.execution, this.#stepId, this.#feed.given, timed));
  }

  #response(reply: Reply, body: ReadableStream<Uint8Array>): Response {
    const response = responseOf(reply, this.#request.url, body);
    const recorded = response.headers.get("location");
    if (recorded !== null) response.headers.set("location", this.#location ?? this.#secrets.restoreIn(recorded));
    return response;
  }

  #finish(rest: Buffer, error: Error | undefined): void {
    const whole = !error || (error instanceof StepError && error.code === codeReply);
    if (whole || !this.#head) this.#feed.write(rest);
    if (whole) this.#feed.end();
    else if (wasAborted(error)) this.#feed.end(error, () => this.#abortAgain(error));
    else this.#feed.end(error);
  }

  /** Gives the caller an outcome in its recorded form. */
  async #recorded({ value, error }: Ended<Reply>): Promise<Response> {
    const code = error instanceof StepError ? error.code : "";
    const seen = value ?? replyIn(error);
    if (seen) {
      const execution = this.#position?.frame.execution;
      const { body_step: bodyStep } = seen;
      const body = await ended(() =>
        Promise.resolve(execution && bodyStep ? attached(execution, bodyStep) : bodyOf(seen)),
      );
      if (body.error) return this.#recorded({ error: body.error });
      this.#finish(this.#withTokens ?? body.value.subarray(0, this.#lateAbort?.bytes), error ?? this.#lateAbort?.error);
      const reply = this.#sent ? seen : withoutDelay(seen, this.#request.headers.get("user-agent") ?? "");
      return this.#response(
        reply,
        this.#feed.stream(() => Promise.resolve()),
      );
    }
    if (wasAborted(error)) await this.#abortAgain(asError(error));
    const failure = asError(error);
    if (
      !this.#fromLibrary ||
      [codeDeadline, "llm_connection", "llm_timeout"].includes(code) ||
      this.#request.signal.aborted
    ) {
      throw failure;
    }
    // A halt or a refusal must not be retried: a second try might take an ID that no replay would give it.
    return Response.json(
      { error: { type: "stepkeep", message: failure.message } },
      { status: 400, headers: { "x-should-retry": "false" } },
    );
  }

  /** Adds to the reason of a library's abort how long the request had taken, which is recorded with the cut-off. */
  #timed({ message, name }: Error): Error {
    return Object.assign(new DOMException(message, name), { afterMs: Math.round(performance.now() - this.#began) });
  }

  /**
   * On a replay, aborts the caller's signal as it was aborted on the first run.
   *
   * A library decides whether to retry by its user's signal, which the SDK cannot reach behind the library's own. So
   * unless the library itself timed out, this waits for the user's code to abort again.
   */
  async #abortAgain(error: Error): Promise<void> {
    if (!this.#position || this.#request.signal.aborted) return;
    const { timers } = this.#position.frame.execution;
    const cutOff = error instanceof CutOff;
    if (!this.#fromLibrary || (!cutOff && this.#request.headers.has("x-stainless-timeout"))) {
      const reason = cutOff ? asError(error.cause) : new DOMException(error.message, "TimeoutError");
      timers.abort(this.#given, reason.name === "TimeoutError", reason);
      return;
    }
    const either = new LinkedController().follow(this.#request.signal).follow(this.#position.signal);
    const { afterMs = 0 } = Object(error.cause) as { afterMs?: number };
    // An abort that came from outside the workflow will not come again.
    if (cutOff) either.abortIn(Math.max(afterMs, timers.unusedTimeLeft()) + abortSlackMs, () => error);
    await either.during((signal) => new Promise<void>((resolve) => onAbort(signal, resolve)));
  }

  /** The step's body. */
  async #send({ id, signal: stop }: StepInfo, streaming: (head: Reply) => void): Promise<Reply> {
    this.#sent = true;
    const either = new LinkedController().follow(stop).follow(this.#deadline.signal);
    const { value, error } = await ended(() => either.during((signal) => this.#read(signal, streaming)));
    this.#arrived = true;
    // This comes first, since no step begins once the budget is spent.
    const seen = await ended(() =>
      Promise.resolve(error && !this.#position?.signal.aborted ? this.#seen(id) : undefined),
    );
    this.#progress = seen.value;
    const cost = this.#usage.cost(this.#ending(error));
    if (cost) await spendOnce(cost.unit, cost.amount, cost.id);
    if (!error) return value;
    if (seen.error) throw seen.error;
    if (error instanceof Failure) throw this.#failure(error.code, error.message, seen.value);
    if (this.#deadline.signal.aborted) throw this.#failure(codeDeadline, "the request timed out", seen.value);
    throw this.#failure(
      isTimeout(error) ? "llm_timeout" : "llm_connection",
      chain(error)
        .map((e) => e.message)
        .join(": "),
      seen.value,
    );
  }

  #ending(error: Error | undefined): Ending {
    if (this.#status === undefined) return error && neverLeft(error) ? "refused" : "lost";
    if (this.#status >= 300) return "refused";
    if (!error) return "answered";
    return this.#head ? "brokeOff" : "lost";
  }

  async #read(signal: AbortSignal, streaming: (head: Reply) => void): Promise<Reply> {
    this.#status = undefined;
    const response = await this.#fetch(signal, this.#withUsage);
    this.#status = response.status;
    const head = headOf(response, this.#secrets);
    this.#location = response.headers.get("location");
    const mediaType = response.headers.get("content-type")?.split(";")[0]?.trim().toLowerCase();
    const ndjson = mediaType === "application/x-ndjson";
    if (head.status < 300 && (ndjson || mediaType === "text/event-stream")) {
      this.#head = head;
      streaming(head);
      return this.#relay(head, this.#chunks(response), ndjson);
    }
    const chunks: Uint8Array[] = [];
    for await (const chunk of this.#chunks(response)) chunks.push(chunk);
    const body = Buffer.concat(chunks);
    if (this.#withUsage && refusesUsage(head.status, body)) {
      this.#withUsage = undefined;
      return this.#read(signal, streaming);
    }
    if (head.status >= 400) {
      this.#refusal = { head, body: this.#secrets.hide(body, inError) };
      throw new Failure(codeReply, `the reply has status ${head.status}`);
    }
    if (head.status >= 300) return withBody(head, this.#secrets.hide(body, inError)); // it may repeat its location
    const text = body.toString();
    const message = messageIn(text);
    if (!message && this.#request.method === "POST" && mediaType === "application/json" && text.startsWith("{")) {
      throw new Error("the reply's JSON is not whole");
    }
    this.#usage.note(message);
    this.#usage.noteArray(text);
    const hidden = withoutTokens(message);
    if (hidden) this.#withTokens = body;
    return withBody(head, this.#secrets.hide(hidden ?? body, inResult));
  }

  async *#chunks(response: Response): AsyncGenerator<Uint8Array> {
    let size = 0;
    for await (const chunk of (response.body ?? []) as AsyncIterable<Uint8Array>) {
      size += chunk.length;
      if (size > limit.value) throw new Failure("too_large", `the reply is over the limit of ${limit.value >> 20} MiB`);
      yield chunk;
    }
  }

  /** Reads a stream to its end without waiting for the caller, so that it is recorded even if nobody reads it. */
  async #relay(head: Reply, body: AsyncIterable<Uint8Array>, ndjson: boolean): Promise<Reply> {
    const { last, failed, reason } = await readStream(body, ndjson, this.#usage.note.bind(this.#usage), (event) => {
      const clean = this.#secrets.hide(this.#withUsage ? withoutUsage(event) : event, inResult);
      this.#passed.push(clean);
      this.#feed.write(clean);
    });
    const held = this.#secrets.hide(last, failed ? inError : inResult);
    if (this.#interrupt.signal.aborted || this.#deadline.signal.aborted) throw new Error("the request was aborted");
    this.#arrived = true;
    this.#held = held;
    if (failed) throw new Failure(codeReply, `the stream ended with an error event${reason}`);
    return withBody(head, Buffer.concat([...this.#passed, held]));
  }

  /** Returns the reply of a call that has failed, as the details of an error can hold it. */
  async #seen(stepId: string): Promise<Reply | undefined> {
    const { head, body } = this.#refusal ?? {
      head: this.#head,
      body: this.#feed.readable(Buffer.concat([...this.#passed, this.#held])),
    };
    if (!head || !this.#position) return undefined;
    if (body.length <= maxFailureBody) return withBody(head, body);
    return { ...head, body_step: await attach(this.#position.frame.execution, stepId, body) };
  }

  #failure(code: string, message: string, seen: Reply | undefined): Failure {
    return new Failure(code, this.#secrets.hideIn(message), seen);
  }
}
