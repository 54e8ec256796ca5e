// What identifies a request, and what of it must never be stored.
import { unescape } from "node:querystring";

import { credential, hideInUrls, mask, noteInPath } from "../values/credential.js";
import { canonical, parse } from "../values/json.js";
import { sha256 } from "../values/value.js";

/**
 * The shortest secret that is hidden. A local server is often given an ordinary word as its key, and that word must not
 * vanish from a model's answer.
 */
export const inError = 8;
export const inResult = 20;

export class Secrets {
  /** Each is a string of bytes, and the longest is first. */
  readonly #all: string[] = [];
  readonly #keyInPath: string | undefined;

  constructor(request: Request) {
    for (const [name, value] of request.headers) {
      if (!credential.test(name)) continue;
      this.#all.push(...value.split(/[\s;,="]+/)); // the words of "Bearer KEY" or "a=KEY; b=KEY"
      if (value.startsWith("Basic ")) {
        this.#all.push(
          Buffer.from(value.slice(6), "base64")
            .toString("latin1")
            .replace(/^[^:]*:/, ""),
        );
      }
    }
    for (const [name, value] of new URL(request.url).searchParams) {
      if (credential.test(name)) this.#all.push(Buffer.from(value).toString("latin1"), encodeURIComponent(value));
    }
    this.#all.sort((a, b) => b.length - a.length);
    this.#keyInPath = this.#findIn(new URL(request.url).pathname);
    if (this.#keyInPath) noteInPath(this.#keyInPath);
  }

  /** Returns the secret that a path has, as it is written there. */
  #findIn(path: string): string | undefined {
    for (const secret of this.#all.filter(({ length }) => length >= inError)) {
      const written = path.includes(secret) ? secret : path.split("/").find((part) => unescape(part).includes(secret));
      if (written) return written;
    }
    return undefined;
  }

  /** Puts the secret back into a replayed redirect, so that the next request has its original path. */
  restoreIn(location: string): string {
    return location.replace(/^[^?]*/, (path) => path.split(mask).join(this.#keyInPath ?? mask));
  }

  hide(bytes: Buffer, shortest: number): Buffer {
    for (const secret of this.#all) {
      if (secret.length >= shortest && bytes.includes(secret, 0, "latin1")) {
        bytes = Buffer.from(bytes.toString("latin1").replaceAll(secret, mask), "latin1");
      }
    }
    // In an answer, a signed link is what was asked for.
    return shortest === inError ? Buffer.from(hideInUrls(bytes.toString("latin1")), "latin1") : bytes;
  }

  hideIn(message: string): string {
    return this.hide(Buffer.from(message), inError).toString();
  }
}

/** Returns the input of a request's step. The host, the headers and credentials may change between executions. */
export function fingerprint(request: Request, body: Buffer): object {
  const { pathname, searchParams } = new URL(request.url);
  const names = [...searchParams.keys()].filter((name) => !credential.test(name));
  const query = Object.fromEntries(names.map((name) => [name, searchParams.getAll(name)]));
  return {
    method: request.method,
    path: pathname,
    query,
    ...describe(body, request.headers.get("content-type") ?? ""),
  };
}

function describe(body: Buffer, contentType: string): object {
  try {
    const text = canonical(parse(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(body)));
    // Only half of a surrogate pair is written as such an escape, and other languages cannot hold one.
    return { json: parse(text.replace(/\\(?:(ud[89a-f]..)|.)/g, (escape, half) => (half ? "\ufffd" : escape))) };
  } catch {
    const boundary = /boundary="?([^";]+)/.exec(contentType)?.[1];
    return boundary ? { parts: parts(body, boundary) } : { sha256: sha256(body).toString("hex") };
  }
}

/** Returns a multipart body without its field order, file names and file types, which vary between runs. */
function parts(body: Buffer, boundary: string): object {
  const fields = new Map<string, string[]>();
  for (const part of body.toString("latin1").split(`--${boundary}`)) {
    const blank = part.indexOf("\r\n\r\n");
    if (blank < 0) continue;
    const name = /; *name="([^"]*)"/i.exec(Buffer.from(part.slice(0, blank), "latin1").toString())?.[1] ?? "";
    const content = Buffer.from(part.slice(blank + 4).replace(/\r\n$/, ""), "latin1");
    fields.set(name, [...(fields.get(name) ?? []), sha256(content).toString("hex")]);
  }
  return Object.fromEntries(fields);
}
