import { isUtf8 } from "node:buffer";

import type { Secrets } from "./request.js";

/**
 * The recorded form of a response, which docs/integrations/model-calls.md describes: a step's result, or the details of
 * its error.
 */
export interface Reply {
  status: number;
  headers: Record<string, string>;
  body?: string;
  body_base64?: string;
  /** The step whose result is the body, in a failure that has no room for it. */
  body_step?: string;
}

/** Leaves room, in the details of an error, for JSON's escapes. */
export const maxFailureBody = 16 << 10;
/** These libraries wait for any Retry-After. Another may give up at one of over a minute. */
const patientLibrary = /OpenAI|Anthropic/;
const longestDelayOfOthersMs = 60_000;

/** Any other header might be a credential. */
const keptHeader =
  /^(content-(type|disposition)|location|retry-after(-ms)?|x-should-retry|(x-)?request-id|openai-(processing|poll-after)-ms|(x|anthropic)-ratelimit-.*)$/;

export function isReply(value: unknown): value is Reply {
  const { status, headers } = Object(value) as Partial<Reply>;
  return typeof status === "number" && typeof headers === "object";
}

export function headOf({ status, headers: all }: Response, secrets: Secrets): Reply {
  const headers = Object.fromEntries(
    [...all].filter(([name]) => keptHeader.test(name)).map(([name, value]) => [name, secrets.hideIn(value)]),
  );
  // A date will have passed on a replay, where a library that gave up at it would then try again.
  const after = headers["retry-after"] ?? "";
  const untilDate = Date.parse(after) - Date.now();
  if (Number.isNaN(Number(after)) && untilDate > 0) headers["retry-after-ms"] ??= String(untilDate);
  return { status, headers };
}

/**
 * Returns the reply with its retry delay shortened, so that a library retries at once during a replay.
 *
 * A delay so long that the library may have given up is kept, so that it gives up again. The delay is never 0, which
 * some libraries treat as absent.
 */
export function withoutDelay(reply: Reply, userAgent: string): Reply {
  const { status, headers } = reply;
  const delayMs = Number(headers["retry-after-ms"] ?? Number(headers["retry-after"]) * 1000);
  const mayHaveGivenUp = delayMs > longestDelayOfOthersMs && !patientLibrary.test(userAgent);
  if (status < 400 || headers["x-should-retry"] === "false" || mayHaveGivenUp) return reply;
  return { ...reply, headers: { ...reply.headers, "retry-after-ms": "1", "retry-after": "0" } };
}

export function withBody(head: Reply, body: Buffer): Reply {
  if (body.length === 0) return head;
  const isText = isUtf8(body) && !body.some((c) => c < 32 && c !== 9 && c !== 10 && c !== 13);
  return isText ? { ...head, body: body.toString() } : { ...head, body_base64: body.toString("base64") };
}

export function bodyOf({ body = "", body_base64 }: Reply): Buffer {
  return body_base64 === undefined ? Buffer.from(body) : Buffer.from(body_base64, "base64");
}

export function responseOf({ status, headers }: Reply, url: string, body: ReadableStream<Uint8Array>): Response {
  // A header's value is a string of bytes.
  const raw = Object.entries(headers).map(([name, value]) => [name, Buffer.from(value).toString("latin1")]);
  const response = new Response([204, 205, 304].includes(status) ? null : body, { status, headers: raw });
  return Object.defineProperty(response, "url", { value: url });
}
