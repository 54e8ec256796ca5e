import { ended, isInterruption } from "../base/errors.js";
import { checkOptions, count } from "../base/limit.js";
import { Task } from "../execution/idle.js";
import { positions } from "../execution/scope.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import { withStep, type Step } from "../steps/step.js";

/**
 * Calls `fn` for each item, by default 8 at a time, and returns the results in the order of the items. Each call has
 * the scope name/0, name/1 and so on, so the items must be the same, and in the same order, on every run.
 *
 * After an error, no further item starts, and those in progress finish. The error of the earliest failed item is
 * recorded as the error of the step `name`, so a replay runs no item.
 */
export async function map<In, Out>(
  name: string,
  items: Iterable<In>,
  fn: (item: In, index: number) => Out | PromiseLike<Out>,
  options: { concurrency?: number } = {},
): Promise<Out[]> {
  checkOptions("map", options, ["concurrency"]);
  const concurrency = count("concurrency", options.concurrency) ?? 8;
  const all = [...items];
  return withStep(name, { kind: StepKind.PLAIN, input: { map: all.length }, structural: true }, async (step) => {
    const recorded = await step.look(); // only an operator gives the step a result
    if (recorded) return (await step.resultFrom(() => Promise.resolve(recorded))) as Out[];
    const { value, error } = await ended(() => runItems(step, all, concurrency, fn));
    if (!error) return value;
    if (isInterruption(error)) throw error;
    return (await step.resultFrom(() => step.resolve(() => Promise.reject(error)))) as Out[];
  });
}

async function runItems<In, Out>(
  step: Step,
  items: In[],
  concurrency: number,
  fn: (item: In, index: number) => Out | PromiseLike<Out>,
): Promise<Out[]> {
  const tasks = items.slice(0, concurrency).map(() => new Task(step.execution, step.position.task));
  const frame = step.below(step.frame.within.branch);
  const queue = items.entries();
  const results: Out[] = [];
  const errors: (Error | undefined)[] = [];
  await step.whileInactive(async () => {
    await Promise.all(
      tasks.map(async (task) => {
        for (const [i, item] of queue) {
          if (errors.length > 0) break;
          const { value, error } = await ended(() =>
            positions.run({ frame, path: `${step.id}/${i}/`, signal: step.signal, task }, fn, item, i),
          );
          if (error) errors[i] = error;
          else results[i] = value;
        }
        task.end();
      }),
    );
    await step.rejoin(frame);
  });
  const earliest = errors.find((error) => error !== undefined);
  if (earliest) throw earliest;
  return results;
}
