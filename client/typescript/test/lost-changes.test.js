import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { checkpoint, newId, now, race, run, sleep } from "stepkeep";

import { directory, partly, shared } from "./fixture.js";

const f = shared();

function checkout() {
  const workspace = directory();
  const write = (text) => writeFileSync(join(workspace, "code"), text);
  write("broken");
  const fix = async () => {
    await checkpoint("start", null, { workspace });
    await run("edit", () => write("fixed"));
    await checkpoint("fixed", null, { workspace });
  };
  return { workspace, write, fix };
}

test("steps that run none of the user's code explain no loss", async () => {
  const { write, fix } = checkout();
  const fn = async () => {
    await fix();
    await now();
    await newId();
    await f.client.memory("notes").get("k");
  };
  await partly(f.client, "harmless", fn);
  write("broken");
  await assert.rejects(f.client.execute("harmless", fn), /has lost the changes/);
});

test("an agent that stays running is checked when its waits end", async () => {
  const pushed = [];
  const pushAfter = (text) => {
    const { write, fix } = checkout();
    return f.client.execute(text, async () => {
      await fix();
      write(text);
      await Promise.all([sleep("nap", 10), sleep("nap", 10)]);
      await run("push", () => pushed.push(text), { atMostOnce: true });
    });
  };
  await assert.rejects(pushAfter("broken"), /has lost the changes/);
  await pushAfter("better");
  assert.deepEqual(pushed, ["better"]);
});

test("a load says which directories have changed", async () => {
  const { workspace, write, fix } = checkout();
  await f.client.execute("load", fix);
  assert.deepEqual((await f.client.loadCheckpoint("load")).changedDirectories, []);
  write("broken");
  assert.deepEqual((await f.client.loadCheckpoint("load")).changedDirectories, [workspace]);
});

test("a checkpoint in a finished race is checked", async () => {
  const { write, fix } = checkout();
  await partly(f.client, "race", () => race("best", [fix]));
  write("broken");
  await assert.rejects(
    f.client.execute("race", async () => {
      await race("best", [fix]);
      await run("push", () => 1);
    }),
    /has lost the changes/,
  );
});
