// Says where an effect is called. The sidecar uses that to tell a loop that visits its items in another order from a
// replay that has taken another branch.
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";

import { crc32 } from "./crc32.js";

const maxFrames = 8;
/** Leaves room for the frames of the SDK and of Node, which are dropped. */
const capturedFrames = 32;

const sdk = new URL(".", import.meta.url).href;
/** The frames beyond this file's belong to whatever runs the workflow. */
const outermost = `${sdk}execution.js`;

const sourceChecksums = new Map<string, number>();

export interface CallSite {
  code: number;
  frames: { function: number; line: number }[];
}

/** Returns the site of the current call. */
export function callSite(): CallSite {
  const frames: CallSite["frames"] = [];
  let code = 0;
  for (const frame of currentStack()) {
    const file = frame.getFileName();
    if (file === outermost || frames.length === maxFrames) break;
    if (!file || file.startsWith("node:") || file.startsWith(sdk)) continue;
    if (frames.length === 0) code = sourceChecksum(file);
    // The directory is left out, since it may differ between the machines that run one deployment.
    frames.push({ function: crc32(`${basename(file)} ${frame.getFunctionName() ?? ""}`), line: frame.getLineNumber() ?? 0 });
  }
  return { code, frames };
}

/** Returns the frames as V8 has them, which saves formatting them and applying source maps. */
function currentStack(): NodeJS.CallSite[] {
  const prepare: unknown = Reflect.get(Error, "prepareStackTrace");
  const { stackTraceLimit } = Error;
  const holder: { stack?: unknown } = {};
  // Reflect.set does nothing if the program has frozen Error. The site is then unknown.
  Reflect.set(Error, "prepareStackTrace", (_: Error, frames: NodeJS.CallSite[]) => frames);
  Reflect.set(Error, "stackTraceLimit", capturedFrames);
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
