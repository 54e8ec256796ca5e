// An agent for tests to kill or freeze. It prints each effect, and then its outcome.
import { once } from "node:events";
import { readSync, writeSync } from "node:fs";

import { Client, run } from "stepkeep";

const [behaviour, id] = process.argv.slice(2);

const workflows = {
  /** Dies after the effects of a plain and a guarded step. */
  dies() {
    let effects = 0;
    const body = (step) =>
      new Promise(() => {
        console.log(`${step.id} ${step.idempotencyKey}`);
        if (++effects === 2) process.kill(process.pid, "SIGKILL");
      });
    return Promise.all([run("plain", body), run("guarded", body, { atMostOnce: true })]);
  },
  /** Dies in the first instant of its second step. */
  async stumbles() {
    await run("first", () => 1);
    await run("second", (step) => {
      writeSync(1, `${step.attempt} ${step.idempotencyKey}\n`);
      process.kill(process.pid, "SIGKILL");
    });
  },
  /** Blocks its event loop until its input has a byte. */
  blocks: () =>
    run("a", () => {
      console.log("blocking");
      readSync(0, Buffer.alloc(1));
      return "from the blocked step";
    }),
  async freezes() {
    await run("a", async ({ signal }) => {
      console.log("in a");
      await once(signal, "abort");
      return "late";
    }).catch(() => {});
    await run("b", () => console.log("in b"));
  },
};

// The client is never closed: the process has to end all the same.
const options =
  behaviour === "dies" || behaviour === "stumbles"
    ? { maxCrashes: Number(process.env.MAX_CRASHES ?? 3) }
    : { leaseTtlMs: Number(process.env.TTL_MS) };
console.log(await new Client().execute(id, workflows[behaviour], options).catch((error) => error.reason));
