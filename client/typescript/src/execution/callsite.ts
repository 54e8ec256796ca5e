// Identifies the place in the user's code where an effect is called. The sidecar uses it to distinguish a loop that
// visits its items in a different order from a replay that took a different branch.
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";

import { crc32 } from "../values/crc32.js";

const maxFrames = 8;
/** Leaves room for the frames of the SDK and of Node, which are dropped. */
const capturedFrames = 32;
const maxSetterLength = 100;

const sdk = new URL("..", import.meta.url).href;
/**
 * These files call a workflow function, a body, an item or a branch. The frames beyond may differ between executions.
 */
const outermost = new Set(
  ["api/client", "api/worker", "steps/attempt", "api/map", "api/race", "api/loop"].map((name) => `${sdk}${name}.js`),
);

const sourceChecksums = new Map<string, number>();

export interface CallSite {
  code: number;
  frames: { function: number; line: number }[];
}

/** Returns the site of the current call. */
export function callSite(): CallSite {
  const stack = usersFrames();
  const [inner, caller] = stack;
  if (!inner) return { code: 0, frames: [] };
  const frames = stack.map((frame) => ({ function: crc32(nameOf(frame)), line: frame.getLineNumber() ?? 0 }));
  // Many functions have no name, and one line may hold both branches of a condition. So the two innermost calls are
  // added again with their exact columns. The outer one is left out if it has awaited or is recursive, because it may
  // then differ from one iteration to the next.
  const isSteady = caller && !caller.isAsync() && (!inner.getFunctionName() || nameOf(caller) !== nameOf(inner));
  const exact = (isSteady ? [inner, caller] : [inner]).map((frame, depth) => ({
    function: depth,
    line: crc32(`${nameOf(frame)} ${frame.getLineNumber() ?? 0}:${frame.getColumnNumber() ?? 0}`),
  }));
  return {
    code: sourceChecksum(inner.getFileName() ?? ""),
    frames: [...frames.slice(0, maxFrames - exact.length), ...exact],
  };
}

function usersFrames(): NodeJS.CallSite[] {
  const frames: NodeJS.CallSite[] = [];
  for (const frame of currentStack(capturedFrames)) {
    const file = frame.getFileName() ?? "";
    if (outermost.has(file) || frames.length === maxFrames) break;
    if (file && !file.startsWith("node:") && !file.startsWith(sdk)) frames.push(frame);
  }
  return frames;
}

/** Names a frame's file and function. The directory is left out, because it may differ between machines. */
function nameOf(frame: NodeJS.CallSite): string {
  return `${basename(frame.getFileName() ?? "")} ${frame.getFunctionName() ?? ""}`;
}

/**
 * Names the user's function that is calling `setTimeout`. Returns undefined if the caller is Node or the SDK. Call it
 * from the async hook.
 */
export function timerSetter(): string | undefined {
  const stack = currentStack(capturedFrames / 2);
  const isInTimers = (frame: NodeJS.CallSite): boolean =>
    /^node:(?:internal\/)?(?:timers|async_hooks)/.test(frame.getFileName() ?? "");
  const setter = stack.slice(stack.findIndex(isInTimers)).find((frame) => frame.getFileName() && !isInTimers(frame));
  const file = setter?.getFileName() ?? "";
  if (!setter || file.startsWith("node:") || file.startsWith(sdk)) return undefined;
  return nameOf(setter)
    .trim()
    .replace(/[^\w$.-]/g, ":")
    .slice(0, maxSetterLength);
}

/** Returns the name of the built-in function that called the caller, if one did. */
export function builtInCaller(): string | undefined {
  const frame = currentStack(4)[3];
  return frame && !frame.getFileName() && !frame.isAsync() ? (frame.getFunctionName() ?? undefined) : undefined;
}

/** Returns the frames as V8 has them, which saves formatting them and applying source maps. */
function currentStack(most: number): NodeJS.CallSite[] {
  const prepare: unknown = Reflect.get(Error, "prepareStackTrace");
  const { stackTraceLimit } = Error;
  const holder: { stack?: unknown } = {};
  // Reflect.set does nothing if the program has frozen Error. The site is then unknown.
  Reflect.set(Error, "prepareStackTrace", (_: Error, frames: NodeJS.CallSite[]) => frames);
  Reflect.set(Error, "stackTraceLimit", most);
  Error.captureStackTrace(holder);
  const { stack } = holder;
  Reflect.set(Error, "prepareStackTrace", prepare);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  return Array.isArray(stack) ? (stack as NodeJS.CallSite[]) : [];
}

function sourceChecksum(file: string): number {
  let checksum = sourceChecksums.get(file);
  if (checksum !== undefined) return checksum;
  try {
    checksum = crc32(readFileSync(file.startsWith("file:") ? fileURLToPath(file) : file));
  } catch {
    checksum = 0; // the code has no file, as with --eval
  }
  sourceChecksums.set(file, checksum);
  return checksum;
}
