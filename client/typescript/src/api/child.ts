import { quote } from "../base/errors.js";
import { checkOptions } from "../base/limit.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { runStep } from "../steps/step.js";
import { encode, encodeArgument, type Recorded } from "../values/value.js";
import type { ResultOptions } from "./options.js";

export interface ChildOptions {
  /** Labels to list the child by. */
  labels?: Record<string, string>;
  /** The version of the code that should run the child. */
  version?: string;
  /** Limits on what the child may `spend`, by unit. */
  budgets?: Record<string, number>;
  /**
   * The child's ID. By default it is derived from the parent's. If another workflow has this ID, the step fails with
   * the code `conflict`.
   */
  id?: string;
  /** Keeps the child running when its parent is canceled. */
  detached?: boolean;
}

/** A workflow that this one has started. */
export interface Child<T> {
  readonly id: string;
  /**
   * Waits for the child to end, and returns its result. This is a step, named after the step that started the child,
   * plus ".result".
   *
   * @throws A `StepError` with the child's code if it failed, or with the code `canceled`.
   */
  result(options?: ResultOptions): Promise<Recorded<T>>;
}

/**
 * Starts a child workflow for a worker to run. It starts exactly once, however often the parent is replayed.
 *
 * Canceling the parent cancels the child. The child keeps running if the parent completes or fails.
 *
 * @param step The name of this step.
 * @param name The name under which a worker has registered the child's function.
 */
export async function startChild<T = unknown>(
  step: string,
  name: string,
  input?: unknown,
  options: ChildOptions = {},
): Promise<Child<T>> {
  checkOptions("startChild", options, ["id", "detached", "labels", "version", "budgets"]);
  const { id: workflowId = "", ...rest } = options;
  const encoded = input === undefined ? undefined : encodeArgument(`the input of child ${quote(step)}`, input, encode);
  const id = await runStep<string>(step, {
    kind: StepKind.START_CHILD,
    input: [name, workflowId, input],
    describe: async (execution, signal) => ({
      wait: {
        case: "startChild",
        value: {
          ...rest,
          name,
          workflowId,
          input: encoded === undefined ? undefined : await execution.send(encoded, signal),
        },
      },
    }),
  });
  return {
    id,
    result: ({ signal, validate } = {}) =>
      runStep(`${step}.result`, {
        kind: StepKind.AWAIT_CHILD,
        input: id,
        signal,
        validate,
        describe: () => ({ wait: { case: "awaitChild", value: { workflowId: id } } }),
      }),
  };
}
