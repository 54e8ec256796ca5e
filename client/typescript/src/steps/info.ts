// Describes an attempt to its body. An idempotency key and a signal are slow to make, and many bodies use neither. So
// both are getters. They are the object's own and enumerable, so that a copy such as `{ ...step }` has them too. All
// objects share the same getters, because V8 is slow to make and to collect an object that has getters of its own.
import type { LazySignal } from "../base/abort.js";
import type { Task } from "../execution/idle.js";
import type { Frame, Position, StepInfo } from "../execution/scope.js";

export interface Claim {
  readonly attempt: number;
  readonly idempotencyKey: string;
}

const sources = Symbol("sources");

interface WithSources {
  [sources]: { claim: Claim; own: LazySignal };
}

const keyOfInfo: PropertyDescriptor = {
  enumerable: true,
  get(this: WithSources) {
    return this[sources].claim.idempotencyKey;
  },
};

const signalOfInfo: PropertyDescriptor = {
  enumerable: true,
  get(this: WithSources) {
    return this[sources].own.controller.signal;
  },
};

const signalOfBody: PropertyDescriptor = {
  enumerable: true,
  get(this: Position) {
    return this.frame.within.step?.signal;
  },
};

export function stepInfo(id: string, claim: Claim, own: LazySignal): StepInfo {
  const info = { id, attempt: claim.attempt };
  Object.defineProperty(info, sources, { value: { claim, own } });
  Object.defineProperty(info, "idempotencyKey", keyOfInfo);
  Object.defineProperty(info, "signal", signalOfInfo);
  return info as StepInfo;
}

/** Returns the position at the start of a body. Its signal is that of the frame's step. */
export function bodyPosition(frame: Frame, path: string, task: Task | undefined): Position {
  return Object.defineProperty({ frame, path, task }, "signal", signalOfBody) as Position;
}
