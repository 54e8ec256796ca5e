/**
 * Makes every HTTP call to a model a step, so that a workflow that resumes gets the replies it has paid for:
 *
 *     const model = new OpenAI({ fetch: durableFetch() });
 * @module
 */
import { checkOptions } from "./base/limit.js";
import { Call } from "./llm/call.js";
import { isExchange } from "./llm/exchange.js";

export interface DurableFetchOptions {
  /** Sends the requests. The default is the global `fetch`. */
  fetch?: typeof fetch;
  /** The name of the steps. The default, "llm", gives llm, llm#2 and so on. */
  step?: string;
}

/**
 * Returns a `fetch` that runs each request as a step of the current workflow. It refuses a request outside a workflow.
 *
 * A streamed reply arrives as it is sent, except for its last event, which waits until the whole reply is recorded. If
 * you leave the stream early, the rest is still read and recorded. Requests may overlap.
 *
 * A status of 400 or more, a broken connection and a timeout are recorded as failures, and a replay sees them again. So
 * is an abort, along with the events that came before it.
 *
 * The tokens that a reply reports are added to the workflow's spending as "tokens". A request for a credential, such as
 * an OAuth exchange, is sent as it is and never recorded.
 */
export function durableFetch(options: DurableFetchOptions = {}): typeof fetch {
  checkOptions("durableFetch", options, ["fetch", "step"]);
  return async (input, init) => {
    const { fetch: base = fetch, step = "llm" } = options;
    // A library fetches this once in a process to find the Response class. As a step, it would shift the others.
    if (input === "data:,") return base(input, init);
    const request = new Request(input, init);
    const body = Buffer.from(await request.arrayBuffer());
    const { method, headers, redirect, url } = request;
    const send = (signal: AbortSignal, sent: Buffer = body): Promise<Response> => {
      if (sent !== body) headers.delete("content-length");
      return base(url, { ...init, method, headers, redirect, signal, body: request.body && sent });
    };
    const given = init?.signal ?? (input instanceof Request ? input.signal : request.signal);
    if (isExchange(request, body)) return send(given);
    return new Call(request, given, body, send).answer(step);
  };
}
