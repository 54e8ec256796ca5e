import type { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import type { Request } from "../transport/link.js";
import type { Outcome } from "../values/failure.js";
import type { Execution } from "./execution.js";
import type { RetryPolicy } from "./retry.js";
import type { StepInfo } from "./scope.js";
import type { Subscribers } from "./subscribers.js";

export type Begin = Exclude<Request<"beginStep">, { $typeName: string }>;
export type Terms = NonNullable<Begin["gate"]>;
export type Body = (step: StepInfo) => Promise<Outcome>;

/** What a step that calls a model adds to its settings. */
export interface ModelCall {
  /** About how many tokens its prompt has, or 0 if it has none. */
  promptTokens: number;
  /** Returns the JSON to record with a cut-off, which has what the caller was given. */
  cutOffDetails: () => string | undefined;
}

/** The specification of a step: everything about it except its ID and its body. */
export interface Settings {
  kind: StepKind;
  /** What the step acts on. It is hashed, unless it is undefined. */
  input?: unknown;
  /** Set for a map or a race. Its input is only its size, which does not identify it. */
  structural?: boolean;
  /** Set if calls with this name are interchangeable, so that they may overlap without an input. */
  interchangeable?: boolean;
  /** Set for one try of a request that a library may repeat. */
  modelCall?: ModelCall;
  /** Set if the body is this package's own. */
  builtin?: boolean;
  /** For a receive, the code that is subscribed to its promise. */
  subscribers?: Subscribers;
  /** The canonical JSON of an action to approve. */
  action?: string;
  /** Returns the wait or the gate. It is called only if the step is not replayed. */
  describe?: (execution: Execution, signal: AbortSignal) => Begin | Promise<Begin>;
  review?: Terms;
  /** Returns undefined if the attempt had no effect. */
  reconcile?: (step: StepInfo) => Promise<Outcome | undefined>;
  retry?: RetryPolicy;
  timeoutMs?: number;
  /** The user's signal, which cancels only this call. */
  signal?: AbortSignal;
  validate?: (result: unknown) => unknown;
}

/** Throws unless a value passes a user's check. */
export async function validate(check: (value: unknown) => unknown, value: unknown): Promise<void> {
  if ((await check(value)) === false) throw new Error("validate returned false");
}
