// Keeps a step that is started now and awaited later from ending the process with an unhandled rejection.
//
// When a workflow is unloaded, its waits throw. The promise left without a handler may be any that the code derived
// from a wait, such as that of its own async function. So the SDK cannot attach a handler to it.
//
// A listener for unhandledRejection would change what Node does with every other rejection, and would not hide this one
// from the program's own listeners. So the SDK filters the event inside `process.emit`.
import { BeganLate, chain, quote, StepkeepError } from "../base/errors.js";
import { failedSteps } from "../values/failure.js";
import type { Execution } from "./execution.js";
import { positions } from "./scope.js";

/**
 * The rejected promises that were kept from the process, each with the failures that its execution has yet to report.
 */
const filtered = new WeakMap<object, Execution["unhandled"]>();
let filtering = false;

export function filterRejections(): void {
  if (filtering) return;
  filtering = true;
  const emit = Reflect.get(process, "emit") as (...args: unknown[]) => boolean;
  Reflect.set(process, "emit", function (this: unknown, ...args: unknown[]): boolean {
    return absorbs(args[0], args[1], args[2]) || emit.apply(this, args);
  });
}

/**
 * Node emits these events in the async context of the promise, so the rejection of `execute` itself is never absorbed.
 */
function absorbs(event: unknown, first: unknown, second: unknown): boolean {
  if (event === "rejectionHandled") {
    const unhandled = filtered.get(first as object);
    unhandled?.delete(first as object);
    return unhandled !== undefined;
  }
  // With --unhandled-rejections=strict, a rejection is first raised as an exception.
  const raised =
    (event === "uncaughtException" || event === "uncaughtExceptionMonitor") && second === "unhandledRejection";
  if (event !== "unhandledRejection" && !raised) return false;
  const execution = positions.getStore()?.frame.execution;
  if (!execution) return false;
  const [failure] = failedSteps(first);
  if (!failure && !isStop(execution, first)) return false;
  if (raised) return true;
  if (first instanceof BeganLate && !execution.halted && !execution.idleTracker?.drained && !execution.caller.aborted) {
    execution.link.warn(`in workflow ${quote(execution.id)}, ${first.message}`);
  }
  filtered.set(second as object, execution.unhandled);
  if (failure) execution.unhandled.set(second as object, failure.step);
  return true;
}

/** Returns whether an error says that a step was stopped. Code that wraps one may have kept only its message. */
function isStop(execution: Execution, error: unknown): boolean {
  const halt = execution.halted ?? execution.idleTracker?.drained;
  return chain(error).some((e) => {
    if (e instanceof StepkeepError) return execution.stops.has(e) || e instanceof BeganLate || halt !== undefined;
    if (e instanceof AggregateError && e.errors.some((member) => member !== e && isStop(execution, member))) {
      return true;
    }
    return halt !== undefined && typeof e.message === "string" && e.message.includes(halt.message);
  });
}
