// A real sidecar, and the processes that tests kill.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import { Client } from "stepkeep";

export const exec = promisify(execFile);
export const quiet = { logger: { warn() {} } };

const scratch = mkdtempSync(join(tmpdir(), "stepkeep-ts-"));
const children = new Set();
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
});

export function directory() {
  return mkdtempSync(join(scratch, "d"));
}

/** Starts a process. `line()` gives the next line of its output, and `exited` its status and signal. */
export function start(command, args, env = {}) {
  const child = spawn(command, args, {
    env: { ...process.env, ...env },
    stdio: ["pipe", "pipe", command === "stepkeep" ? "ignore" : "inherit"],
  });
  children.add(child);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const exited = once(child, "exit");
  return {
    child,
    exited,
    line: async () => (await lines.next()).value,
    async kill() {
      child.kill("SIGKILL");
      await exited;
    },
  };
}

export class Sidecar {
  data = directory();

  constructor(address = "127.0.0.1:0", flags = []) {
    this.address = address;
    this.flags = flags;
  }

  /** A restart has the same data and address. */
  async start() {
    this.process = start("stepkeep", ["serve", "--data", this.data, "--listen", this.address, ...this.flags]);
    await once(this.process.child, "spawn").catch(() =>
      assert.fail("stepkeep is not on PATH; run make test at the root, or put its bin there"),
    );
    this.address = (await this.process.line()).replace("stepkeep listening on ", "");
    return this;
  }

  kill() {
    return this.process.kill();
  }

  async cli(...args) {
    return (await exec("stepkeep", args, { env: { ...process.env, STEPKEEP_ADDR: this.address } })).stdout;
  }

  async json(...args) {
    return JSON.parse(await this.cli(...args, "--json"));
  }

  /** Waits until something holds of a workflow's status, and returns that. */
  until(id, holds) {
    return eventually(() =>
      this.json("status", id).then(
        ({ workflow }) => holds(workflow) && workflow,
        () => false,
      ),
    );
  }
}

/** Gives a test file one sidecar and one client, which are there once its tests run. */
export function shared() {
  const fixture = { sidecar: new Sidecar() };
  before(async () => {
    await fixture.sidecar.start();
    fixture.client = new Client(fixture.sidecar.address, quiet);
  });
  after(async () => {
    await fixture.client?.close();
    for (const child of children) child.kill("SIGKILL");
  });
  return fixture;
}

/** Serves until the test ends, or until what it returns is called. */
export function serve(t, worker) {
  const stop = new AbortController();
  const served = worker.serve({ signal: stop.signal });
  const drain = () => (stop.abort(), served);
  t.after(drain);
  return drain;
}

/** Polls until `look` returns something, and returns that. */
export async function eventually(look) {
  for (const deadline = Date.now() + 30_000; Date.now() < deadline; await setTimeout(20)) {
    const found = await look();
    if (found) return found;
  }
  assert.fail(`it never came true: ${look}`);
}

/** Returns a promise with `open`, which resolves it. */
export function latch() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

/** Rejects with the signal's reason once it is aborted, as `fetch` does. */
export async function aborted(signal) {
  if (!signal.aborted) await once(signal, "abort");
  throw signal.reason;
}

export function never() {
  assert.fail("this should not have run");
}

/** Runs `fn` as an execution that is then interrupted, so that the next one replays it. It returns what `fn` did. */
export async function partly(client, id, fn, options = {}) {
  const stop = new AbortController();
  let done;
  await assert.rejects(
    client.execute(
      id,
      async (workflow) => {
        done = Promise.resolve().then(() => fn(workflow, () => stop.abort()));
        await done.finally(() => stop.abort());
      },
      { ...options, signal: stop.signal },
    ),
    { reason: "interrupted" },
  );
  return done;
}

/** Returns a function that gives whole numbers below its argument, the same ones for each seed. */
export function seeded(seed) {
  let state = seed;
  return (below) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}
