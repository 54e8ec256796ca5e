import { checkCount, clip, limit } from "../base/limit.js";
import { currentPosition } from "../execution/scope.js";

/**
 * Reports that `done` of `total` units of work are done, for `stepkeep status` and `stepkeep watch` to show.
 *
 * This does not wait. If reports come in quick succession or during a replay, only the last is recorded.
 */
export function progress(done: number, total = 0, note = ""): void {
  checkCount("the progress", done, 0);
  checkCount("the total of the progress", total, 0);
  currentPosition("progress").frame.execution.progress.report({
    done: BigInt(done),
    total: BigInt(total),
    note: clip(note, limit.name),
  });
}
