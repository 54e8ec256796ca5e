// Finds what a call has cost, and has a chat stream report that.
import { parse, stringify } from "../values/json.js";
import { sha256 } from "../values/value.js";
import { outputTokens, promptTokens } from "./estimate.js";
import { messageIn, type Message } from "./stream.js";

/** The names that providers give to counts of tokens. A total is used if there is one. */
const totalNames = ["total_tokens", "totalTokens", "totalTokenCount"];
const ollamaNames = ["prompt_eval_count", "eval_count"];
const countNames = [
  ...totalNames,
  ...ollamaNames,
  "prompt_tokens",
  "completion_tokens",
  "inputTokens",
  "outputTokens",
  "input_tokens",
  "output_tokens",
  "cache_creation_input_tokens",
  "cache_read_input_tokens",
  "promptTokenCount",
  "candidatesTokenCount",
  "thoughtsTokenCount",
  "toolUsePromptTokenCount",
];

const promptNames = ["messages", "prompt", "contents", "content", "input", "inputs", "instances", "requests"];
const modelInPath = /\/(models?|deployments)\//;
/** These calls are free, or not priced by the token. */
const tokenlessPath = /(count[-_]?tokens|input_tokens|tokenize|moderations|audio\/speech|images\/\w+)$/i;

type Counts = Record<string, number>;

/** The sidecar counts each `id` once. With none, the cost is this call's alone. */
export interface Cost {
  unit: string;
  amount: number;
  id?: string;
}

function fieldsOf(value: unknown): Message {
  return Object(value) as Message;
}

function countsIn(value: unknown, names = countNames): Counts {
  return Object.fromEntries(
    Object.entries(fieldsOf(value)).filter(([name, n]) => names.includes(name) && typeof n === "number"),
  ) as Counts;
}

function sum(numbers: number[]): number {
  return numbers.reduce((a, b) => a + b, 0);
}

function total(counts: Counts): number {
  return totalNames.map((name) => counts[name]).find((n) => n !== undefined) ?? sum(Object.values(counts));
}

/**
 * How far a call came. It was refused if it never left, or if its status says that no model worked on it.
 * It is lost if it was sent, and its reply was not streamed and did not arrive.
 */
export type Ending = "refused" | "lost" | "brokeOff" | "answered";

export class Usage {
  /** An estimate of the prompt's tokens. It is 0 unless the request costs tokens. */
  readonly promptTokens: number = 0;
  readonly asksForStream: boolean;
  /** False for a request that only reads or cancels an earlier reply. */
  readonly #creates: boolean;
  readonly #costsTokens: boolean;
  readonly #inBackground: boolean;
  readonly #outputTokens: number = 0;
  /** The newest value of each count, because a stream reports running totals. */
  readonly #counts: Counts = {};
  #iterations: unknown[] = [];
  #messages = 0;
  /** A reply that is made in the background, with its newest status. */
  #job: { id: string; status: unknown } | undefined;

  constructor(request: Request, body: Buffer) {
    const path = new URL(request.url).pathname;
    const asked = messageIn(body.toString()) ?? {};
    const hasModel = asked.model != null || modelInPath.test(path);
    const hasPrompt = promptNames.some((name) => asked[name] != null) || path.endsWith("/responses");
    this.#creates = request.method === "POST" && !path.endsWith("/cancel");
    this.#costsTokens = (hasModel && hasPrompt && !tokenlessPath.test(path)) || path.endsWith("/batches");
    this.#inBackground = asked.background === true;
    this.asksForStream = asked.stream === true || /stream/i.test(request.url);
    if (this.#creates && this.#costsTokens) {
      this.promptTokens = promptTokens(body);
      this.#outputTokens = outputTokens(path, asked);
    }
  }

  note(message?: Message): void {
    if (!message) return;
    this.#messages++;
    Object.assign(this.#counts, countsIn(message, ollamaNames));
    for (const holder of [
      message,
      message.message,
      message.response,
      message.interaction,
      message.x_groq,
      message.delta,
    ].map(fieldsOf)) {
      const usage = fieldsOf(holder.usage);
      for (const counts of [usage, usage.billed_units, fieldsOf(holder.meta).billed_units, holder.usageMetadata]) {
        Object.assign(this.#counts, countsIn(counts));
      }
      if (Array.isArray(usage.iterations)) this.#iterations = usage.iterations;
    }
    const isResponse = message.object === "response" || message.object === "interaction";
    const { id, status, background } = isResponse ? message : fieldsOf(message.response);
    const isJob = typeof background === "boolean" ? background : this.#inBackground || !this.#creates;
    if (typeof id === "string" && isJob) this.#job = { id, status };
  }

  /** Gemini streams an array, unless it is asked for events. */
  noteArray(text: string): void {
    const chunks = /^\s*\[/.test(text) ? messageIn(`{"chunks":${text}}`)?.chunks : undefined;
    for (const chunk of (chunks ?? []) as unknown[]) this.note(fieldsOf(chunk));
  }

  /** Adds Anthropic's iterations. Its own counts leave out compactions, advisors, and a model that declined. */
  get #tokens(): number {
    const tokensOf = (iterations: unknown[]): number => sum(iterations.map((each) => total(countsIn(each))));
    const extras = this.#iterations.filter((each) =>
      ["compaction", "advisor_message"].includes(fieldsOf(each).type as string),
    );
    return Math.max(total(this.#counts) + tokensOf(extras), tokensOf(this.#iterations));
  }

  get #reported(): boolean {
    return Object.keys(this.#counts).length > 0;
  }

  cost(ending: Ending): Cost | undefined {
    if (this.#job) return this.#costOfJob(this.#job.id, this.#job.status);
    if (!this.#creates) return undefined;
    const tokens = (amount: number): Cost | undefined => (amount > 0 ? { unit: "tokens", amount } : undefined);
    if (this.#costsTokens && ending === "brokeOff") {
      // The output is reported last.
      return tokens((this.#reported ? this.#tokens : this.promptTokens) + this.#messages);
    }
    if (this.#reported) return tokens(this.#tokens);
    if (this.#costsTokens && ending === "answered") return { unit: "unmetered_calls", amount: 1 };
    return ending === "lost" ? tokens(this.promptTokens + this.#outputTokens) : undefined;
  }

  /** Returns a job's cost under an ID that is the same for every call, because each later poll reports it again. */
  #costOfJob(job: string, status: unknown): Cost | undefined {
    const id = sha256(job).toString("hex");
    if (status === "queued" || status === "in_progress") {
      return this.promptTokens > 0
        ? { unit: "reserved_tokens", amount: this.promptTokens + this.#outputTokens, id }
        : undefined;
    }
    if (this.#reported) return { unit: "tokens", amount: this.#tokens, id };
    return status === "completed" ? { unit: "unmetered_calls", amount: 1, id } : undefined;
  }
}

/**
 * Returns the body of a chat stream's request with include_usage, which such a stream needs to report any. It returns
 * undefined for another request, or one whose body is signed.
 */
export function askingForUsage({ headers, url }: Request, body: Buffer): Buffer | undefined {
  if (headers.has("x-amz-date") || headers.has("content-digest") || !new URL(url).pathname.endsWith("/completions")) {
    return undefined;
  }
  const text = body.toString();
  const asked = messageIn(text);
  const options = fieldsOf(asked?.stream_options);
  if (asked?.stream !== true || options.include_usage === true) return undefined;
  // Unlike JSON.parse, this keeps a large integer.
  return Buffer.from(stringify({ ...fieldsOf(parse(text)), stream_options: { ...options, include_usage: true } }));
}

/** Returns whether a server has refused a request for having that option. */
export function refusesUsage(status: number, body: Buffer): boolean {
  return [400, 422].includes(status) && (body.includes("stream_options") || body.includes("include_usage"));
}

/** Returns an event as it would be without that option. The caller may count on every chunk having a choice. */
export function withoutUsage(event: Buffer): Buffer {
  const text = event.toString("latin1");
  if (/"choices":\s*\[\s*\]/.test(text) && /"usage":\s*\{/.test(text)) return Buffer.alloc(0);
  return Buffer.from(text.replace(/,\s*"usage":\s*null/g, ""), "latin1");
}
