// Estimates the cost of a call whose reply does not report it.
import { chain } from "../base/errors.js";
import type { Message } from "./stream.js";

/** This is about right for English and for code. */
const bytesPerToken = 4;
/** The most that an inline file counts as. An image costs far less than its base64 would as text. */
const fileBytes = 8000;
/** The tokens of a reply whose request sets no limit. */
const usualOutput = 4096;
/** More than any model writes. Some requests give a huge limit to mean none. */
const mostOutput = 1_000_000;

const inlineFile = /^[\w:;,+/=.-]+$/;
const limitNames = [
  "max_tokens",
  "max_completion_tokens",
  "max_output_tokens",
  "maxOutputTokens",
  "maxTokens",
  "num_predict",
];
/** The codes of a connection that could not be made, or not be secured. */
const connectCode =
  /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ERR_SSL_WRONG_VERSION_NUMBER)$|CERT|^UNABLE_TO_/;

export function promptTokens(body: Buffer): number {
  let size = body.length;
  for (const text of body.toString("latin1").split('"')) {
    if (text.length > fileBytes && inlineFile.test(text.slice(0, fileBytes))) size -= text.length - fileBytes;
  }
  return Math.max(1, Math.floor(size / bytesPerToken));
}

/** Returns the most that the model may write. */
export function outputTokens(path: string, asked: Message): number {
  if (/embed/i.test(path)) return 0;
  const holders = [asked, asked.generationConfig, asked.inferenceConfig, asked.options].map(
    (holder) => Object(holder) as Message,
  );
  const limits = holders.flatMap((holder) => limitNames.map((name) => holder[name]));
  return limits.find((n): n is number => typeof n === "number" && n > 0 && n <= mostOutput) ?? usualOutput;
}

/** Returns whether an error of `fetch` shows that the request was not sent, and so cost nothing. */
export function neverLeft(error: Error): boolean {
  return chain(error).some((link) => {
    const { code = "", syscall } = link as NodeJS.ErrnoException;
    // One for each address of the host.
    if (link instanceof AggregateError) return (link.errors as Error[]).every(neverLeft);
    return syscall === "connect" || syscall === "getaddrinfo" || connectCode.test(code);
  });
}
