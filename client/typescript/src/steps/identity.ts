// Decides which record belongs to which call, among calls that share a name.
import { quote } from "../base/errors.js";
import { callSite } from "../execution/callsite.js";
import type { Name } from "../execution/name.js";
import { StepKind } from "../gen/stepkeep/v1/step_pb.js";
import type { StepContext } from "./context.js";

/**
 * Returns the digest that distinguishes a call from others with the same name. It is empty if only their order does.
 */
function digestOf(step: StepContext): string {
  return step.settings.structural ? "" : step.digest;
}

/** Returns the group of calls with which a call may overlap. */
function groupOf(step: StepContext): string | undefined {
  if (digestOf(step)) return "input";
  if (step.settings.interchangeable) return "interchangeable";
  // A receive from before the last outcome has probably been abandoned, and would swallow the signal.
  return step.settings.kind === StepKind.RECEIVE ? `receive ${step.execution.order.handed}` : undefined;
}

function overlapMessage({ settings }: StepContext, key: string): string {
  if (settings.kind === StepKind.RECEIVE) {
    return (
      `an earlier receive of ${quote(key)} is still waiting, and would take the signal; ` +
      "use race in place of Promise.race, or abort the earlier one with its signal"
    );
  }
  const remedy = settings.structural ? "its own name or scope" : "an input, or its own name or scope";
  return `step ${quote(key)} is already running, so a replay could not tell the two apart; give each ${remedy}`;
}

/**
 * Cuts off the receives that the code has left in a decided `Promise.race`, or in a `Promise.all` that never resolved.
 */
function supersede(name: Name, group: string | undefined): void {
  for (const other of name.open) {
    if (other.group !== group && other.subscribers?.mayBeAbandoned) other.cancellation?.supersede();
  }
}

/**
 * Registers a call under its name, and returns a function that unregisters it.
 *
 * If a replay could mistake the call for another, this halts the execution. An ordinary error could be caught, for
 * example by a framework that shows it to a model, and the step would be lost.
 */
export function admit(step: StepContext, name: Name): () => void {
  const { execution, frame } = step;
  const use = { group: groupOf(step), cancellation: step.cancellation, subscribers: step.settings.subscribers };
  if (use.subscribers) supersede(name, use.group);
  let trouble: string | undefined;
  if (!name.admits(use)) {
    trouble = overlapMessage(step, name.key);
  } else if (step.guarded && name.uses > 0 && !step.digest) {
    trouble =
      `guarded step ${quote(name.key)} is used again with no input, so a replay could take one effect for another; ` +
      "give it an input or a scope";
  }
  // Code that has caught a halt or an interruption may do what it otherwise would not. Its step is refused anyway.
  const stopping = !!execution.halted || !!execution.draining(frame) || execution.signal.aborted;
  if (trouble && !stopping) throw step.unresolved(execution.ambiguous(name.key, trouble));
  step.sameName = name;
  step.overlaps = name.open.size > 0;
  return frame.open(name, use);
}

/** Gives a step its ID and its record. It returns a promise only if that takes time. */
export function identify(step: StepContext, name: Name): Promise<void> | undefined {
  const { replay } = step.execution;
  const { within } = step.frame;
  if (!step.settings.modelCall || !within.step) return findRecord(step, name);
  const findLastTry = (): Promise<void> | undefined => {
    const passed = name.passOverRepeatedTries(replay, step.digest);
    within.made?.push(...passed);
    return findRecord(step, name);
  };
  return replay.complete ? findLastTry() : replay.readToEnd().then(findLastTry);
}

function findRecord(step: StepContext, name: Name): Promise<void> | undefined {
  const { execution } = step;
  const { replay } = execution;
  const digest = digestOf(step);
  const id = digest ? name.takeIfNext(replay, digest) : name.takeNext(replay);
  const known = id !== undefined && replay.knows(id, step.isEffect);
  if (known) step.take(id);
  if (step.isEffect && !step.replays) step.callSite = callSite();
  if (known) return undefined;
  if (id !== undefined) {
    return replay.lookFor(id, step.isEffect).then(() => {
      step.take(id);
    });
  }
  const catchUp = (done: () => boolean): Promise<void> =>
    execution.catchUp(step.ticket, () => done() || !!execution.draining(step.frame));
  return name.takeMatching(replay, digest, catchUp, (found) => {
    step.take(found);
  });
}
