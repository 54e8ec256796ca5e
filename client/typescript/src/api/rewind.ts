import { randomUUID } from "node:crypto";

import { delay } from "../base/abort.js";
import { invalid, quote, StepkeepError } from "../base/errors.js";
import { checkId, checkOptions, clip, count, limit } from "../base/limit.js";
import type { Execution } from "../execution/execution.js";
import { currentPosition, type StepInfo } from "../execution/scope.js";
import { OperatorService } from "../gen/stepkeep/v1/operator_pb.js";
import { EffectChoice, Obstacle, type Cut } from "../gen/stepkeep/v1/rewind_pb.js";
import { StepKind, StepState } from "../gen/stepkeep/v1/step_pb.js";
import { resendMs, type Request } from "../transport/link.js";
import { Failure } from "../values/failure.js";
import type { Mark } from "./checkpoint.js";
import { runQuery } from "./run.js";
import { fromRecord, toRecord, type CheckpointInfo, type CheckpointRecord } from "./save.js";

/** How long a rewind waits for effects that are under way. */
const effectTimeoutMs = 60_000;

const obstacleCodes: Partial<Record<Obstacle, string>> = {
  [Obstacle.EFFECTS]: "effects",
  [Obstacle.UNSETTLED]: "unsettled",
  [Obstacle.LIMIT]: "rewind_limit",
};

const choices = new Map([
  [undefined, EffectChoice.UNSPECIFIED],
  ["keep", EffectChoice.KEEP],
  ["redo", EffectChoice.REDO],
]);

export interface RewindOptions {
  /** The IDs of steps whose effects are kept. The next step with the same name and input reuses the kept result. */
  keep?: string[];
  /** The IDs of steps whose effects are forgotten, so that they happen again under new idempotency keys. */
  redo?: string[];
  /** What to do with every effect that `keep` and `redo` do not list. */
  effects?: "keep" | "redo";
  /** How often the workflow may go back to the checkpoint. The default is 3. */
  maxRewinds?: number;
}

/**
 * Takes the workflow back to a checkpoint. This function always throws.
 *
 * It throws the halt `rewound`. Running bodies are then aborted and awaited, the steps that ended after the checkpoint
 * are set aside, and the workflow function is called again. This time the checkpoint returns the note.
 *
 * If the rewind is refused, it throws the `StepError` of a step named "rewind", and the workflow may continue. The code
 * says why:
 *
 * - `effects`: the options do not cover every guarded step, child and write to memory. The details list their IDs.
 * - `unsettled`: one of those may or may not have happened.
 * - `rewind_limit`: the workflow has already gone back `maxRewinds` times.
 *
 * @param to A mark, "@trusted", or a name, which means the newest checkpoint with that name.
 */
export async function rewind(
  to: string | Pick<Mark, "number">,
  note: string,
  options: RewindOptions = {},
): Promise<never> {
  checkOptions("rewind", options, ["keep", "redo", "effects", "maxRewinds"]);
  const { frame } = currentPosition("rewind");
  const { execution } = frame;
  const { keep = [], redo = [] } = options;
  const checkpoint = typeof to === "string" ? to : String(to.number);
  for (const id of [checkpoint, ...keep, ...redo]) checkId("a checkpoint or step of a rewind", id, limit.stepId);
  const others = choices.get(options.effects);
  if (others === undefined) {
    throw invalid(`the option effects is ${quote(String(options.effects))}, and must be "keep" or "redo"`);
  }
  const effects = { keep, redo, others };
  const common = { lease: execution.lease, maxRewinds: count("maxRewinds", options.maxRewinds) };
  const clipped = clip(note, limit.errorMessage);

  const number = await runQuery("rewind", { kind: StepKind.INSPECT }, async (_, step) => {
    const cut = await dryRunUntilClear(execution, { ...common, terms: { checkpoint, effects, dryRun: true } }, step);
    if (cut?.obstacle) throw new Failure(obstacleCodes[cut.obstacle] ?? "", cut.message, undecided(cut));
    if (cut?.environmentsLeft.length) {
      execution.link.warn(
        `the rewind of workflow ${quote(execution.id)} leaves these as they are: ${cut.environmentsLeft.join(", ")}`,
      );
    }
    return cut?.checkpoint?.number ?? 0;
  });
  if (!execution.halted) {
    execution.rewinding = {
      ...common,
      terms: { checkpoint: String(number), effects, note: clipped, requestId: randomUUID() },
    };
  }
  frame.halted = true;
  throw execution.halt(new StepkeepError("rewound", `the workflow is being rewound to checkpoint ${number}`));
}

/** Repeats a dry run while effects in progress block the rewind. Aborting them would leave them uncertain. */
async function dryRunUntilClear(
  execution: Execution,
  dryRun: Request<"rewind">,
  { id, signal }: StepInfo,
): Promise<Cut | undefined> {
  const deadline = performance.now() + effectTimeoutMs;
  for (;;) {
    const { cut } = await execution.permits.call("rewind", dryRun, signal);
    const hopeless = cut?.effects.some(
      ({ step, unsettled }) =>
        unsettled &&
        step &&
        (![StepState.RUNNING, StepState.WAITING].includes(step.state) || id.startsWith(`${step.stepId}/`)),
    );
    if (cut?.obstacle !== Obstacle.UNSETTLED || hopeless || performance.now() > deadline) return cut;
    await delay(resendMs, signal);
    if (execution.halted) throw execution.halted;
  }
}

/** Returns as many IDs as the details of an error have room for. */
function undecided(cut: Cut): string[] {
  const ids: string[] = [];
  let size = 0;
  for (const effect of cut.effects) {
    if (!effect.unsettled && effect.choice !== EffectChoice.UNSPECIFIED) continue;
    const id = effect.step?.stepId ?? "";
    size += Buffer.byteLength(id);
    if (size >= limit.errorDetails / 4) break;
    ids.push(id);
  }
  return ids;
}

/**
 * Returns up to 100 checkpoints that the workflow could be rewound to, newest first. This is a step named
 * "checkpoints".
 */
export async function checkpoints(): Promise<CheckpointInfo[]> {
  const most = 100;
  const records = await runQuery<CheckpointRecord[] | null>(
    "checkpoints",
    { kind: StepKind.INSPECT },
    async (execution, { signal }) => {
      const found: CheckpointRecord[] = [];
      let pageToken = "";
      do {
        const page = await execution.link.unary(
          OperatorService.method.listCheckpoints,
          { workflowId: execution.id, pageSize: most - found.length, pageToken },
          signal,
        );
        found.push(...page.checkpoints.map(toRecord));
        pageToken = page.nextPageToken;
      } while (pageToken && found.length < most);
      return found;
    },
  );
  return (records ?? []).map(fromRecord);
}
