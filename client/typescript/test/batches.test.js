// Calls wait for the end of the event loop's turn, so that they can leave together.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { run } from "stepkeep";

import { shared } from "./fixture.js";

const f = shared();

/** Blocks the event loop until a step of a workflow has succeeded. Returns false if none ever does. */
function blockUntilRecorded(id) {
  const env = { ...process.env, STEPKEEP_ADDR: f.sidecar.address };
  const deadline = Date.now() + 30_000;
  while (Date.now() < deadline) {
    const steps = execFileSync("stepkeep", ["steps", id, "--json"], { env, encoding: "utf8" });
    if (steps.includes("SUCCEEDED")) return true;
  }
  return false;
}

test("a guarded step's result is recorded even if the next callback blocks the event loop", async () => {
  let recorded;
  const pay = () => {
    setImmediate(() => {
      recorded = blockUntilRecorded("hurried");
    });
    return "receipt-7";
  };
  await f.client.execute("hurried", () => run("pay", pay, { atMostOnce: true }));
  assert.equal(recorded, true);
});

test("steps in sequence run while a test has faked setImmediate", async (t) => {
  t.mock.timers.enable({ apis: ["setImmediate"] });
  const result = await f.client.execute("faked", async () => [await run("a", () => 1), await run("b", () => 2)]);
  assert.deepEqual(result, [1, 2]);
});
