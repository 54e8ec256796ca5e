// The agent of the TypeScript SDK. README.md, in the directory above, describes its orders and reports.
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import process from "node:process";
import { createInterface } from "node:readline";

import * as stepkeep from "../../typescript/dist/index.js";

const client = new stepkeep.Client();
const frames = new Map();

// JSON in Node 20 can neither read nor write a bigint, so one passes through it as a marked string.
const mark = randomUUID();
const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][-+.\deE]*/g;

function parse(line) {
  const marked = line.replace(tokens, (token) => (/^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${mark}${token}"` : token));
  return JSON.parse(marked, (_, value) => (typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value));
}

function report(message) {
  const marked = JSON.stringify(message, (_, value) => (typeof value === "bigint" ? mark + value : value));
  process.stdout.write(marked.replace(new RegExp(`"${mark}(-?\\d+)"`, "g"), "$1") + "\n");
}

function valueOf(value) {
  if (value?.$unencodable) return NaN;
  return value?.$bytes === undefined ? value : Buffer.from(value.$bytes, "base64");
}

function ms(seconds) {
  return seconds === undefined ? undefined : seconds * 1000;
}

function failure({ code, message, details, permanent, retry_after, not_done, aborted }) {
  let error = code === undefined ? new Error(message) : new stepkeep.Failure(code, message, details ?? undefined);
  if (aborted) error = globalThis.AbortSignal.abort().reason;
  if (permanent) error = stepkeep.permanent(error);
  if (retry_after) error = stepkeep.retryAfter(error, retry_after * 1000);
  return not_done ? stepkeep.notDone(error) : error;
}

class OwnTimeout extends Error {}

/** Makes a call, under a timeout of the workflow's own if the order has one. */
async function call(order) {
  const signal = order.within === undefined ? undefined : globalThis.AbortSignal.timeout(ms(order.within));
  try {
    return await calls[order.call](order.name, order, signal);
  } catch (error) {
    throw signal?.aborted && error.code === "timeout" ? new OwnTimeout(error.message) : error;
  }
}

function together(steps, o) {
  return steps.map(({ name, input }, i) => stepkeep.run(name, () => enter(o.branches[i]), { input }));
}

function describe(error) {
  const { step, code, message, details } = error;
  if (error instanceof OwnTimeout) return { kind: "timeout", message };
  if (error instanceof stepkeep.StepError) return { kind: "step", step, code, message, details };
  if (error instanceof stepkeep.WorkflowError) return { kind: "workflow", code, message, details };
  return error instanceof stepkeep.StepkeepError ? { kind: error.reason, message } : { kind: "other", message: error.stack };
}

/** Is the whole of every function that the SDK is given. */
async function enter(number, argument, notes = []) {
  const frame = randomUUID();
  const step = stepkeep.currentStep();
  const next = () => new Promise((resolve) => frames.set(frame, resolve));
  report({ frame, enter: number, seen: { argument, notes, step: step?.id, attempt: step?.attempt, key: step?.idempotencyKey } });
  for (let last; ; ) {
    const order = await next();
    if (order.call === "return") return valueOf(order.name);
    if (order.call === "fail") throw failure(order.name);
    if (order.call === "raise") throw last;
    last = await obey(order);
  }
}

/** Returns the call's error, if it has one. */
async function obey(order) {
  try {
    const value = await call(order);
    report({ frame: order.frame, value: value instanceof Uint8Array ? { $bytes: Buffer.from(value).toString("base64") } : value });
  } catch (error) {
    report({ frame: order.frame, error: describe(error) });
    return error;
  }
}

function checkpointOptions(o) {
  return { workspace: o.workspace, audit: o.audit && ((state) => enter(o.audit, state)) };
}

const calls = {
  execute: (id, o) => client.execute(id, () => enter(o.body), {
    name: o.workflow_name, input: o.input, leaseTtlMs: ms(o.lease_ttl), noWait: o.no_wait, resumeFailed: o.resume_failed,
    version: o.version, upgradeFrom: o.upgrade_from, budgets: o.budgets, renamed: o.renamed, removed: o.removed,
  }),
  all: (steps, o) => Promise.all(together(steps, o)),
  async ends(steps, o) {
    const ended = [];
    await Promise.allSettled(together(steps, o).map((step, i) => step.finally(() => ended.push(steps[i].name))));
    return ended;
  },
  run: (name, o, signal) => stepkeep.run(name, () => enter(o.body), {
    signal, input: valueOf(o.input), atMostOnce: o.at_most_once, timeoutMs: ms(o.timeout), approval: o.approval, review: o.review && {},
    retry: o.retry && { maxAttempts: o.retry.max_attempts, initialDelayMs: ms(o.retry.initial_delay) },
    reconcile: o.reconcile && (() => enter(o.reconcile)),
  }),
  scope: (name, o) => stepkeep.scope(name, () => enter(o.body)),
  map: (name, o) => stepkeep.map(name, o.items, (item) => enter(o.body, item), { concurrency: o.limit }),
  race: (name, o) => stepkeep.race(name, o.branches.map((branch) => () => enter(branch))),
  now: async () => (await stepkeep.now()).getTime(),
  new_id: () => stepkeep.newId(),
  block: (seconds) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms(seconds)),
  spend: (unit, o) => stepkeep.spend(unit, o.amount),
  sleep: (name, o) => stepkeep.sleep(name, o.seconds * 1000),
  receive: (name, o, signal) => stepkeep.receive(name, { signal, timeoutMs: ms(o.timeout) }),
  signal: (name, o) => client.signal(o.workflow_id, name, o.value, { dedupId: o.dedup_id }),
  async request_approval(name, o) {
    const { by, reason } = await stepkeep.requestApproval(name, o.action, { expiresInMs: ms(o.expires_in) });
    return { by, reason };
  },
  ask: (name, o) => stepkeep.ask(name, o.question),
  child: async (step, o) => (await stepkeep.startChild(step, o.workflow_name, o.input, { id: o.id })).result(),
  start: (id, o) => client.start(o.workflow_name, id, o.input),
  await: (id) => client.result(id),
  async serve(name, o) {
    const stop = new globalThis.AbortController();
    const served = client.worker({ idleMs: ms(o.idle_time) }).register(name, (input) => enter(o.workflow, input)).serve({ signal: stop.signal });
    await Promise.all([served, enter(o.body).finally(() => stop.abort())]);
  },
  plan: (objective, o) => stepkeep.declarePlan(objective, [{ name: o.checkpoint, evidence: o.evidence }]),
  async checkpoint(name, o) {
    const { number, notes } = await stepkeep.checkpoint(name, o.state, checkpointOptions(o));
    return { number, notes };
  },
  loop: (name, o) => stepkeep.loop(name, o.state, (state, turn) => enter(o.body, state, turn.notes), checkpointOptions(o)),
  checkpoints: async () => (await stepkeep.checkpoints()).map(({ number, name, trust }) => ({ number, name, trust })),
  rewind: (to, o) => stepkeep.rewind(to, o.note, { keep: o.keep, redo: o.redo, maxRewinds: o.max_rewinds }),
  async memory(verb, o) {
    const memory = client.memory(o.namespace);
    const options = { ifVersion: o.if_version };
    if (verb === "put") return memory.put(o.key, o.value, options);
    if (verb === "delete") return memory.delete(o.key, options);
    if (verb === "revert") return memory.revert(o.key, o.to, options);
    if (verb === "get") return memory.get(o.key);
    const versions = await (verb === "list" ? memory.list(o.key) : memory.history(o.key));
    return versions.map(({ key, version, deleted }) => ({ key, version, deleted }));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const order = parse(line);
  if (order.outside) void obey(order);
  else frames.get(order.frame)(order);
}
process.exit();
