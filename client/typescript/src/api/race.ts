import { LinkedController } from "../base/abort.js";
import { ended, invalid, isInterruption, quote, type Ended } from "../base/errors.js";
import { Task } from "../execution/idle.js";
import { Branch, positions } from "../execution/scope.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { raceLost, raceOff } from "../steps/context.js";
import { withStep, type Step } from "../steps/step.js";
import { isAbort, resultOf } from "../values/failure.js";
import type { Recorded } from "../values/value.js";

type Runner = (signal: AbortSignal) => unknown;

/** The index of the branch that won, with its result. */
export type Won<B extends readonly Runner[]> = {
  [I in keyof B]: Recorded<{
    winner: I extends `${infer N extends number}` ? N : number;
    result: Awaited<ReturnType<B[I]>>;
  }>;
}[number];

/**
 * Runs the branches concurrently, and returns the result of the first to finish, or throws its error.
 *
 * Unlike `Promise.race`, this is a step: a replay gets the same winner and runs no branch. The branches have the scopes
 * name/0, name/1 and so on.
 *
 * The race aborts the losers' signals and waits for the losers. Their waits are withdrawn, and a workflow signal that
 * one had only just received returns to its queue. A guarded body is allowed to finish, so that it does not become
 * uncertain.
 */
export async function race<const B extends readonly Runner[]>(name: string, branches: B): Promise<Won<B>> {
  if (branches.length === 0) throw invalid(`race ${quote(name)} has no branch`);
  return withStep(name, { kind: StepKind.PLAIN, input: { race: branches.length }, structural: true }, async (step) => {
    const recorded = await step.look();
    if (recorded) return step.resultFrom(() => Promise.resolve(recorded));
    const { execution, frame } = step;
    const {
      winner,
      end: { value: result, error },
      wonAt,
    } = await runBranches(step, branches);
    if (error && isInterruption(error) && !execution.halted && !execution.draining(frame)) {
      if (frame.within.branch) frame.within.branch.cut = true;
      throw error;
    }
    // The winner may have consumed a signal, so it is recorded even if the caller aborts.
    const signal = wonAt ? execution.signal : step.signal;
    step.raceWinner = String(winner);
    step.wonAt = wonAt;
    return step.resultFrom(
      () =>
        step.resolve(
          () => (error ? Promise.reject(error) : Promise.resolve(resultOf({ winner, result: result ?? null }))),
          signal,
        ),
      signal,
    );
  }) as Promise<Won<B>>;
}

interface Finisher {
  winner: number;
  end: Ended<unknown>;
  /** The sequence number of its last outcome, unless it had none or was interrupted. */
  wonAt: bigint | undefined;
}

async function runBranches(step: Step, runners: readonly Runner[]): Promise<Finisher> {
  const { execution } = step;
  const lose = new LinkedController().follow(step.signal);
  const tasks = runners.map(() => new Task(execution, step.position.task));
  const finishers: (Omit<Finisher, "wonAt"> & { branch: Branch })[] = [];
  await step.whileInactive(() =>
    lose.during((signal) =>
      Promise.all(
        runners.map(async (runner, i) => {
          const branch = new Branch();
          const frame = step.below(branch);
          const end = await ended(() =>
            positions.run({ frame, path: `${step.id}/${i}/`, signal, task: tasks[i] }, runner, signal),
          );
          finishers.push({ winner: i, end, branch });
          // A drain lets the bodies in other branches finish.
          if (!(branch.cut && execution.draining(frame))) lose.abort(isInterruption(end.error) ? raceOff : raceLost);
          await step.rejoin(frame);
        }),
      ),
    ),
  );
  // Until now, the winner's task has kept the workflow loaded while the losers stopped.
  for (const task of tasks) task.end();

  // Several branches may have finished while the workflow was unloaded. The history says which was first.
  return finishers
    .map((f) => {
      const whole = f.branch.last > 0n && !f.branch.cut && !isAbort(f.end.error);
      return { ...f, wonAt: whole ? f.branch.last : undefined };
    })
    .reduce((best, f) =>
      f.wonAt !== undefined && (f.wonAt < best.branch.last || isInterruption(best.end.error)) ? f : best,
    );
}
