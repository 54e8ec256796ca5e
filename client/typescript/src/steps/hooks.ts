// Intercepts the timers and abort signals that workflow code creates.
//
// An AbortSignal does not reveal when it will time out, and cannot be aborted without its controller. So the SDK wraps
// the three ways to create one. Outside a workflow, each wrapper only passes the call on.
import { createHook } from "node:async_hooks";

import { positions } from "../execution/scope.js";
import { Timeout } from "../execution/timeout.js";
import type { Timers } from "../execution/timers.js";
import { orderTimer } from "./firing.js";

/** Counts the executions that need to hear of calls to `setTimeout`. */
let watchers = 0;

const hook = createHook({
  init(_id, type, _trigger, resource) {
    if (type !== "Timeout") return;
    const position = positions.getStore();
    if (!position || position.frame.inBody) return;
    position.frame.execution.timers.noteTimer(resource as NodeJS.Timeout);
    orderTimer(position, resource as NodeJS.Timeout);
  },
});

/** Starts to report an execution's calls of `setTimeout`. Returns a function that stops it. */
export function watchTimers(timers: Timers): () => void {
  timers.watch();
  watchers++;
  if (watchers === 1) hook.enable();
  return () => {
    watchers--;
    if (watchers === 0) hook.disable();
    timers.stop();
  };
}

let wrapped = false;

/** Wraps `AbortSignal.timeout`, `AbortSignal.any` and `AbortController`, once for the process. */
export function wrapAbortSignals(): void {
  if (wrapped) return;
  wrapped = true;
  const NativeController = AbortController;
  const nativeTimeout = AbortSignal.timeout.bind(AbortSignal);
  const nativeAny = AbortSignal.any.bind(AbortSignal);

  Reflect.set(AbortSignal, "timeout", function timeout(ms: number): AbortSignal {
    const frame = positions.getStore()?.frame;
    if (!frame) return nativeTimeout(ms);
    const controller = new Timeout(ms, (left) => positions.run(undefined, nativeTimeout, left));
    frame.execution.timers.noteSignal(controller.signal, { controller }, frame.inBody);
    return controller.signal;
  });

  Reflect.set(AbortSignal, "any", function any(sources: AbortSignal[]): AbortSignal {
    const frame = positions.getStore()?.frame;
    if (!frame || !Array.isArray(sources)) return nativeAny(sources);
    const controller = new NativeController();
    const signal = nativeAny([...sources, controller.signal]);
    frame.execution.timers.noteSignal(signal, { controller, sources: [...sources] }, frame.inBody);
    return signal;
  });

  const Controller = new Proxy(NativeController, {
    construct(target, args, newTarget): AbortController {
      const controller = Reflect.construct(target, args, newTarget) as AbortController;
      const frame = positions.getStore()?.frame;
      frame?.execution.timers.noteSignal(controller.signal, { controller }, frame.inBody);
      return controller;
    },
  });
  Reflect.set(globalThis, "AbortController", Controller);
  Reflect.set(NativeController.prototype, "constructor", Controller);
}
