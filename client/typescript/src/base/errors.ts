import { inspect, types } from "node:util";

/**
 * Why Stepkeep refused or stopped something. These are halts: `parked`, `uncertain`, `mismatch`, `lease_lost`,
 * `canceled`, `suspended`, `rewound`, `no_space`, `damaged`, `forbidden` and `closed`. After one, every later step throws it,
 * and `execute` acts on it even if the workflow function caught it. Later versions may add reasons.
 */
export type Reason =
  | "parked" | "uncertain" | "mismatch" | "lease_lost" | "canceled" | "suspended" | "rewound" | "no_space" | "damaged" | "forbidden" | "closed"
  | "interrupted" | "invalid" | "busy" | "conflict" | "not_found" | "no_sidecar" | "wrong_state" | "restoring" | "unavailable" | "internal";

/** Why a workflow needs a person. */
export type ParkReason = "uncertain" | "mismatch" | "crash_loop" | "paused" | "budget" | "unverified" | "environment" | "rewind";

/** Is `instanceof` as the language has it, whatever `Symbol.hasInstance` a class has been given. */
export function hasPrototypeOf(type: object, value: unknown): boolean {
  return Function.prototype[Symbol.hasInstance].call(type, value);
}

/** The errors of steps that their own signals cut off. */
export const cutOffs = new WeakSet<object>();

/** A refusal, a halt or an interruption. Only the interruption of a step by its own signal is an outcome, and a `StepError` too. */
export class StepkeepError extends Error {
  /**
   * An error that is rebuilt from its record never matches, so it cannot pass for a halt.
   * @internal
   */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return hasPrototypeOf(this, value) || (this === StepkeepError && cutOffs.has(value as object));
  }

  override name = "StepkeepError";
  readonly reason: Reason;
  /** Set if the workflow is parked. */
  readonly parkReason: ParkReason | undefined;

  constructor(reason: Reason, message: string, options: ErrorOptions & { parkReason?: ParkReason } = {}) {
    super(message, options);
    this.reason = reason;
    this.parkReason = options.parkReason;
  }
}

/** The reason of an abort. It has the name by which libraries know one. */
export class Abort extends StepkeepError {
  override name = "AbortError";

  constructor(message: string, cause?: unknown) {
    super("interrupted", message, { cause });
  }
}

/** Says that an abort left a step without an outcome. A workflow function that throws one has not failed. */
export class Interruption extends Abort {
  constructor(step: string, cause: Error) {
    super(`step ${quote(step)} was interrupted: ${cause.message}`, cause);
  }
}

/** Refuses a step of code that its function has left running. */
export class BeganLate extends StepkeepError {
  constructor(step: string) {
    super("invalid", `step ${quote(step)} began after the function that it belongs to had returned; await everything that runs steps`);
  }
}

export function quote(text: string): string {
  return JSON.stringify(text);
}

export function invalid(message: string): StepkeepError {
  return new StepkeepError("invalid", message);
}

export function uncertain(message: string): StepkeepError {
  return new StepkeepError("uncertain", message, { parkReason: "uncertain" });
}

/** Builds a refusal from the names that the sidecar gives its reasons. */
export function refused(reason: string | undefined, message: string, park?: string): StepkeepError {
  const parkReason = park && park !== "UNSPECIFIED" ? (park.toLowerCase() as ParkReason) : undefined;
  let word = (reason ?? "internal").toLowerCase();
  if (word === "limit") word = "invalid";
  if (word === "unauthenticated" || word === "denied" || word === "wrong_store") word = "forbidden";
  if (word === "parked" && (parkReason === "uncertain" || parkReason === "mismatch")) word = parkReason;
  return new StepkeepError(word as Reason, message, { parkReason });
}

export function hasReason(error: unknown, ...reasons: Reason[]): error is StepkeepError & { reason: Reason } {
  return error instanceof StepkeepError && reasons.includes(error.reason);
}

/** Reports whether an error means that the execution may do no more. */
export function isFenced(error: unknown): boolean {
  return hasReason(error, "lease_lost", "canceled", "closed", "rewound");
}

/** Anything can be thrown, even undefined. */
export function asError(thrown: unknown): Error {
  if (thrown instanceof Error || types.isNativeError(thrown)) return thrown;
  const { message, code, details } = Object(thrown) as Record<string, unknown>;
  const text = typeof thrown === "string" ? thrown : typeof message === "string" ? message : inspect(thrown);
  return Object.assign(new Error(text), { code, details });
}

/** Returns an error and its causes, outermost first. */
export function chain(error: unknown): Error[] {
  const found: Error[] = [];
  for (let e = error; (e instanceof Error || types.isNativeError(e)) && !found.includes(e); e = e.cause) found.push(e);
  return found;
}

export function isInterruption(error: unknown): boolean {
  return chain(error).some((e) => e instanceof Interruption);
}

/** How some code ended. */
export type Ended<T> = { value: T; error?: undefined } | { value?: undefined; error: Error };

export async function ended<T>(code: () => T | PromiseLike<T>): Promise<Ended<T>> {
  try {
    return { value: await code() };
  } catch (thrown) {
    return { error: asError(thrown) };
  }
}

/** Writes a command that can be pasted into a shell whatever the workflow's ID contains. */
export function command(name: string, workflow: string, ...rest: string[]): string {
  const word = /^[\w@%+=:,./-]+$/.test(workflow) ? workflow : `'${workflow.replaceAll("'", `'\\''`)}'`;
  return ["stepkeep", name, ...(workflow.startsWith("-") ? ["--"] : []), word, ...rest].join(" ");
}
