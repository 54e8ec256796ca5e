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

/** What a step is. */
export interface ModelCall {
  /** About how many tokens its prompt has, or 0 if it has none. */
  promptTokens: number;
  /** Returns the JSON to record with a cut-off, which has what the caller was given. */
  cutOffDetails: () => string | undefined;
}

export interface Settings {
  kind: StepKind;
  /** Hashed unless it is undefined. */
  input?: unknown;
  /** Set for a map or a race, whose input is only its size, and does not tell it from another. */
  structural?: boolean;
  /** Set if calls of its name may overlap with no input, since there is no body that could be taken for another. */
  interchangeable?: boolean;
  /** Set for one try of a request that a library may repeat. */
  modelCall?: ModelCall;
  /** Set if the body is this package's own. */
  builtin?: boolean;
  /** Those of a receive. */
  subscribers?: Subscribers;
  /** The canonical JSON of an action to approve. */
  action?: string;
  /** Returns the wait or the gate. It is called only if the step is not replayed. */
  describe?: (x: Execution, signal: AbortSignal) => Begin | Promise<Begin>;
  review?: Terms;
  /** Returns undefined if the attempt had no effect. */
  reconcile?: (step: StepInfo) => Promise<Outcome | undefined>;
  retry?: RetryPolicy;
  timeoutMs?: number;
  /** The user's, for this call alone. */
  signal?: AbortSignal;
  validate?: (result: unknown) => unknown;
}

/** Throws unless a value passes a user's check. */
export async function validate(check: (value: unknown) => unknown, value: unknown): Promise<void> {
  if ((await check(value)) === false) throw new Error("validate returned false");
}
