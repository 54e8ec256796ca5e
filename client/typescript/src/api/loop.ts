import { ended, invalid, quote } from "../base/errors.js";
import { looking } from "../execution/order.js";
import { Frame, positions } from "../execution/scope.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { withStep, type Step } from "../steps/step.js";
import { decode, encode, encodeArgument, type Encoded, type Recorded } from "../values/value.js";
import { Saver, type CheckpointOptions, type Turn } from "./checkpoint.js";
import { checkSkipped } from "./environment.js";
import { reportSkipped } from "./save.js";

export interface TurnInfo {
  /** The number of the turn, starting at 1. */
  readonly number: number;
  /** The note of each rewind to the checkpoint that the turn began from, oldest first. */
  readonly notes: string[];
}

/** How a turn ends. */
export interface TurnResult<S> {
  state: S | Recorded<S>;
  done?: boolean;
}

/**
 * Calls `turn` repeatedly until it returns `done: true`, and returns the last state.
 *
 * The loop saves a checkpoint with this name before the first turn and after each turn. It resumes at the newest
 * checkpoint without replaying earlier turns. So everything that one turn passes to the next must be in the state.
 *
 * Turn n has the scope name/n. An error from a turn ends the loop, and is rethrown unchanged. The options apply to
 * every checkpoint, except that the one before the first turn is not audited.
 */
export async function loop<S>(
  name: string,
  initial: S,
  turn: (state: Recorded<S>, turn: TurnInfo) => NoInfer<TurnResult<S> | PromiseLike<TurnResult<S>>>,
  options: CheckpointOptions<NoInfer<S>> = {},
): Promise<Recorded<S>> {
  const saver = new Saver(name, options);
  const first = encodeArgument(`the initial state of loop ${quote(name)}`, initial, encode);
  return withStep(name, { kind: StepKind.PLAIN }, async (step) => {
    const { order } = step.execution;
    order.move(step.ticket, looking);
    const newest = await step.evenIfLost((signal) => newestTurn(step, signal));
    order.leave(step.ticket);
    let at = newest?.at ?? { loopId: step.id, number: 0n, last: false };
    let encoded = newest?.state ?? first;
    for (;;) {
      const { notes } = await step.withPart(String(at.number), { kind: StepKind.PLAIN }, (part) =>
        saver.pass(part, encoded, at),
      );
      const state = decode(encoded) as Recorded<S>;
      if (at.last) return state;
      const number = Number(at.number) + 1;
      const result: unknown = await runTurn(step, number, () => turn(state, { number, notes }));
      const what = `turn ${number} of loop ${quote(step.id)}`;
      if (typeof result !== "object" || result === null || !("state" in result)) {
        throw invalid(`${what} must return { state, done }`);
      }
      encoded = encodeArgument(`the state after ${what}`, result.state, encode);
      at = { loopId: step.id, number: BigInt(number), last: "done" in result && !!result.done };
    }
  });
}

/** Returns the turn that a loop resumes after, if there is one. */
async function newestTurn(step: Step, signal: AbortSignal): Promise<{ at: Turn; state: Encoded } | undefined> {
  const { link, id, resumed } = step.execution;
  step.checkNotStopped(signal);
  if (!resumed) return undefined;
  const loaded = await link.call("loadCheckpoint", { workflowId: id, loopId: step.id }, signal);
  reportSkipped(link, id, loaded.skipped);
  if (loaded.resumedFrom) await checkSkipped(step.execution, loaded.resumedFrom, signal);
  const at = loaded.checkpoint?.turn;
  return at && { at, state: await step.execution.fetch(loaded.state, signal) };
}

/** Runs one turn in its own frame, so that a long loop does not accumulate memory. */
function runTurn<T>(step: Step, number: number, turn: () => T | PromiseLike<T>): Promise<T> {
  return step.whileInactive(async () => {
    const frame = new Frame(step.execution, { ...step.frame.within, outer: step.frame });
    const { value, error } = await ended(() =>
      positions.run({ ...step.position, frame, path: `${step.id}/${number}/` }, turn),
    );
    frame.returned = true;
    step.execution.endAwaits();
    await step.rejoin(frame);
    if (error) throw error;
    return value;
  });
}
