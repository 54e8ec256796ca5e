import { inspect, types } from "node:util";

/**
 * Why Stepkeep refused or stopped something. Later versions may add reasons.
 *
 * These reasons are halts: `parked`, `uncertain`, `mismatch`, `lease_lost`, `canceled`, `suspended`, `rewound`,
 * `no_space`, `damaged`, `forbidden` and `closed`. After a halt, every later step throws it again, and `execute` acts
 * on it even if the workflow function caught it.
 */
export type Reason =
  | "parked"
  | "uncertain"
  | "mismatch"
  | "lease_lost"
  | "canceled"
  | "suspended"
  | "rewound"
  | "no_space"
  | "damaged"
  | "forbidden"
  | "closed"
  | "interrupted"
  | "invalid"
  | "busy"
  | "conflict"
  | "not_found"
  | "no_sidecar"
  | "wrong_state"
  | "restoring"
  | "unavailable"
  | "internal";

/** Why a workflow needs a person. */
export type ParkReason =
  "uncertain" | "mismatch" | "crash_loop" | "paused" | "budget" | "unverified" | "environment" | "rewind";

/** The built-in `instanceof`, ignoring any `Symbol.hasInstance` that the class defines. */
export function hasPrototypeOf(type: object, value: unknown): boolean {
  return Function.prototype[Symbol.hasInstance].call(type, value);
}

/** The errors of steps that were cut off by their own signals. */
export const cutOffs = new WeakSet<object>();

/**
 * A refusal, a halt or an interruption. `reason` says which.
 *
 * These errors are not recorded, with one exception: a step that its own signal cut off throws an error that is both a
 * `StepkeepError` and a `StepError`.
 */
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

/** The reason that the SDK gives to an abort. It is named "AbortError", so that libraries recognize it. */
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

/** Thrown for a step that begins after its enclosing function has returned. */
export class BeganLate extends StepkeepError {
  constructor(step: string) {
    super(
      "invalid",
      `step ${quote(step)} began after the function that it belongs to had returned; await everything that runs steps`,
    );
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

/** Returns whether an error means that the execution may do no more. */
export function isFenced(error: unknown): boolean {
  return hasReason(error, "lease_lost", "canceled", "closed", "rewound");
}

/** Converts a thrown value to an Error. Anything can be thrown, even undefined. */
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

/** What some code returned or threw. */
export type Ended<T> = { value: T; error?: undefined } | { value?: undefined; error: Error };

/** Runs code, and returns its value or its error instead of throwing. */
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
