import { isUtf8 } from "node:buffer";

import type { Secrets } from "./request.js";

/** The recorded form of a response, which docs/llm.md describes: a step's result, or the details of its error. */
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
/** The longest Retry-After that every library waits for. */
const maxRetryDelayMs = 60_000;

/** Any other header might be a credential. */
const keptHeader = /^(content-(type|disposition)|location|retry-after(-ms)?|x-should-retry|(x-)?request-id|openai-(processing|poll-after)-ms|(x|anthropic)-ratelimit-.*)$/;

export function isReply(value: unknown): value is Reply {
  const { status, headers } = Object(value) as Partial<Reply>;
  return typeof status === "number" && typeof headers === "object";
}

export function headOf({ status, headers: all }: Response, secrets: Secrets): Reply {
  const headers = Object.fromEntries([...all].filter(([name]) => keptHeader.test(name)).map(([name, value]) => [name, secrets.hideIn(value)]));
  const after = headers["retry-after"] ?? "";
  const delays = [Number(headers["retry-after-ms"]), Number(after) * 1000, Date.parse(after) - Date.now()];
  // A library that gave up at a long delay would try again once a replay had removed it.
  if (status >= 400 && (delays.find((ms) => !Number.isNaN(ms)) ?? 0) > maxRetryDelayMs) headers["x-should-retry"] = "false";
  return { status, headers };
}

/** Has a library retry at once. Some take a delay of 0 for none given. */
export function withoutDelay(reply: Reply): Reply {
  if (reply.status < 400 || reply.headers["x-should-retry"] === "false") return reply;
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
