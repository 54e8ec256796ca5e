import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { checkpoint, checkpoints, declarePlan, loop, receive, rewind, run } from "stepkeep";

import { aborted, directory, latch, never, partly, shared } from "./fixture.js";

const f = shared();

test("a loop resumes at its newest turn, with a state that has come through the journal", async () => {
  const turns = [];
  const fn = (_, stop) =>
    loop("l", { n: 0, at: new Date(0) }, async (state, { number }) => {
      turns.push(number);
      if (number === 3) stop?.();
      assert.equal(typeof state.at, "string");
      return { state: { n: await run("add", () => state.n + 1), at: new Date(0) }, done: number === 4 };
    });
  await assert.rejects(partly(f.client, "loop", fn), { reason: "interrupted" });
  assert.equal((await f.client.execute("loop", fn)).n, 4);
  assert.deepEqual(turns, [1, 2, 3, 3, 4]);
});

test("a wait that a turn leaves behind takes no later turn's signal", async () => {
  assert.equal(
    await f.client.execute("turns", () =>
      loop("l", null, async (state, { number }) => {
        if (number === 1) return (receive("go").catch(() => {}), { state });
        await f.client.signal("turns", "go", "mine");
        return { state: await receive("go"), done: true };
      }),
    ),
    "mine",
  );
});

test("a misused checkpoint or loop is refused", async () => {
  await f.client.execute("misuse", async () => {
    await assert.rejects(
      run("a", () => checkpoint("c", 1)),
      /inside step "a"/,
    );
    await assert.rejects(checkpoint("12", 1), /add a letter/);
    await assert.rejects(checkpoint("c", new Set()), /cannot hold an instance of Set/);
    await assert.rejects(
      loop("l", 0, (n) => n + 1),
      /must return \{ state, done \}/,
    );
  });
});

test("a rewind aborts running bodies, restores files and environments, and hands its note on, even if it is caught", async () => {
  const workspace = directory();
  writeFileSync(join(workspace, "a.txt"), "before");
  let row = 1;
  const environments = { db: { snapshot: () => new Uint8Array([row]), restore: (bytes) => ([row] = bytes) } };
  const notes = await f.client.execute("rewind", async () => {
    const mark = await checkpoint("start", null, { workspace, environments });
    if (mark.notes.length > 0) return mark.notes;
    await run("edit", () => {
      for (const name of ["a.txt", "b.txt"]) writeFileSync(join(workspace, name), "after");
      row = 2;
    });
    const begun = latch();
    const slow = run("slow", ({ signal }) => (begun.open(), aborted(signal)));
    await Promise.allSettled([slow, begun.then(() => rewind(mark, "a bad edit"))]);
    return "caught";
  });
  assert.deepEqual(
    [notes, row, readdirSync(workspace), readFileSync(join(workspace, "a.txt"), "utf8")],
    [["a bad edit"], 1, ["a.txt"], "before"],
  );
});

test("a rewind is refused until it is told of each effect, and a kept one answers only the same input", async () => {
  const sent = [];
  const email = (to) => run("email", () => sent.push(to), { atMostOnce: true, input: to });
  assert.deepEqual(
    await f.client.execute("effects", async () => {
      const mark = await checkpoint("start", null);
      if (mark.notes.length > 0) {
        await assert.rejects(rewind("start", "again", { effects: "keep", maxRewinds: 1 }), { code: "rewind_limit" });
        return [await email("b"), await email("a")];
      }
      await email("a");
      await assert.rejects(rewind(mark, "n"), { code: "effects", details: ["email"] });
      await rewind(mark, "n", { keep: ["email"] });
    }),
    [2, 1],
  );
  assert.deepEqual(sent, ["a", "b"]);
});

test("an operator's rewind calls the function again", async () => {
  assert.deepEqual(
    await f.client.execute("operator", async () => {
      const { notes } = await checkpoint("start", null);
      if (notes.length > 0) return notes;
      await Promise.all([receive("never"), f.sidecar.cli("rewind", "operator", "start", "--note", "from outside")]);
    }),
    ["from outside"],
  );
});

test("a workflow parks if its directory is gone, or the binary that saves it", async (t) => {
  const workspace = directory();
  writeFileSync(join(workspace, "a.txt"), "a");
  const fn = () => checkpoint("c", null, { workspace });
  await partly(f.client, "gone", fn);
  rmSync(workspace, { recursive: true });
  await assert.rejects(f.client.execute("gone", fn), {
    parkReason: "environment",
    message: /is missing or empty; bring it back with: stepkeep rewind gone 1/,
  });

  process.env.STEPKEEP_BIN = join(workspace, "absent");
  t.after(() => delete process.env.STEPKEEP_BIN);
  await assert.rejects(f.client.execute("no-binary", fn), {
    parkReason: "environment",
    message: /put stepkeep on PATH/,
  });
});

test("a workflow parks if its checkpoint's changes are gone", async () => {
  const workspace = directory();
  const write = (text) => writeFileSync(join(workspace, "code"), text);
  write("broken");
  const fn = async () => {
    await checkpoint("start", null, { workspace });
    await run("edit", () => write("fixed"));
    await checkpoint("fixed", null, { workspace });
  };
  await partly(f.client, "lost", fn);
  write("broken");
  await assert.rejects(f.client.execute("lost", fn), {
    parkReason: "environment",
    message: /has lost the changes that checkpoint 2 has in "code"/,
  });
});

test("an audit that lacks the plan's evidence rejects its checkpoint, and one that has it lets the workflow complete", async () => {
  const listed = await f.client.execute("audit", async () => {
    await declarePlan("load the rows", [{ name: "loaded", type: "completion", evidence: ["count"] }]);
    const { notes } = await checkpoint("start", null);
    const audit = ({ rows }) => ({ passed: true, evidence: notes.length > 0 ? { count: rows } : {} });
    await checkpoint("loaded", { rows: 60 }, { audit }).catch((error) => rewind("@trusted", error.code));
    return [notes, (await checkpoints()).map((c) => [c.name, c.type, c.trust, c.evidence])];
  });
  assert.deepEqual(listed, [
    ["rejected"],
    [
      ["loaded", "completion", "verified", { count: "60" }],
      ["start", "", "captured", {}],
    ],
  ]);
});

test("an audit that is resumed looks at the state on record", async () => {
  await assert.rejects(
    partly(f.client, "claim", (_, stop) =>
      checkpoint("c", "recorded", { audit: (_, { signal }) => (stop(), aborted(signal)) }),
    ),
  );
  let seen;
  await f.client.execute("claim", () =>
    checkpoint("c", "changed", { audit: (state) => ((seen = state), { passed: true }) }),
  );
  assert.equal(seen, "recorded");
});

test("an agent that only saves and loads gets its newest checkpoint that is not rejected", async () => {
  assert.equal(await f.client.loadCheckpoint("job"), undefined);
  await f.client.saveCheckpoint("job", { row: 40 }, { lastCompletedStep: "extract", ifNewest: 0 });
  await assert.rejects(f.client.saveCheckpoint("job", {}, { ifNewest: 0 }), { reason: "conflict" });
  const { number } = await f.client.saveCheckpoint("job", { row: 60 });
  assert.equal((await f.client.auditCheckpoint("job", number, "checker", { passed: false })).trust, "rejected");
  const loaded = await f.client.loadCheckpoint("job");
  assert.deepEqual(
    [loaded.state, loaded.lastCompletedStep, loaded.skipped.map((c) => c.number)],
    [{ row: 40 }, "extract", [2]],
  );
  await f.client.saveCheckpoint("job", "done", { complete: true });
  assert.equal(await f.client.execute("job", never), "done");
});
