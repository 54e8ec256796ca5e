import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { directory, exec, shared } from "./fixture.js";
import { book } from "./payment-agent.js";

const f = shared();

test("a payment workflow survives SIGKILL at any point, and keeps every choice that it had made", async () => {
  const script = fileURLToPath(new URL("payment-agent.js", import.meta.url));
  const env = { ...process.env, STEPKEEP_ADDR: f.sidecar.address };

  /** Returns false once the point is past the workflow's end. */
  async function survives(point) {
    const ledger = join(directory(), "ledger");
    const id = `payment-${point}`;
    const { signal } = await exec(process.execPath, [script, id, ledger, point], { env }).catch((error) =>
      error.signal === "SIGKILL" ? error : Promise.reject(error),
    );
    const result = await f.client.execute(id, () => book(ledger));
    const lines = readFileSync(ledger, "utf8")
      .trim()
      .split("\n")
      .map((line) => line.split(" "));
    const noted = (verb) => lines.filter(([first]) => first === verb).map(([, what]) => what);
    assert.deepEqual([noted("paid"), [...new Set(noted("saw"))]], [result, result], `killed at point ${point}`);
    return signal !== undefined;
  }

  let next = 1;
  await Promise.all(
    [1, 2].map(async () => {
      while (await survives(next++));
    }),
  );
  assert.ok(next > 18);
});
