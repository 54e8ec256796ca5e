// A quick plain step takes one round trip, under a permit from the reply before it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import { checkpoint, Client, currentStep, declarePlan, loop, run, scope, spend } from "stepkeep";

import { eventually, latch, never, partly, quiet, shared, start } from "./fixture.js";
import { Relay } from "./relay.js";
import { Tap } from "./tap.js";

const f = shared();

const tapped = (t) => new Tap().start(t, f.sidecar.address);
const isAnnouncement = (call) => call.kind === "beginStep" && call.permitSequence > 0n;

/** Describes the calls that the code waited for. A stall of the machine can add an announcement to any step. */
function roundTrips(tap) {
  return tap.calls.filter((call) => !isAnnouncement(call)).map(({ kind, stepId = "" }) => `${kind} ${stepId}`.trim());
}

/** Returns the IDs of the steps that started under a permit. */
function permitted(tap) {
  return tap.calls.filter((call) => call.kind === "finishStep" && call.permitSequence > 0n).map((call) => call.stepId);
}

/** Blocks the event loop until a step shows as running, and returns whether it ever did. */
function blockUntilRunning(workflowId, stepId) {
  const env = { ...process.env, STEPKEEP_ADDR: f.sidecar.address };
  for (const deadline = Date.now() + 30_000; Date.now() < deadline;) {
    const { steps = [] } = JSON.parse(execFileSync("stepkeep", ["steps", workflowId, "--json"], { env }));
    if (steps.some((step) => step.step_id === stepId && step.state === "STEP_STATE_RUNNING")) return true;
  }
  return false;
}

test("a short workflow makes one call to open, one for each step and one to close", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("short", async () => {
    await run("a", () => 1);
    await run("a", () => 2);
    await scope("s", () => run("b", never).catch(() => 3));
  });
  assert.deepEqual(roundTrips(tap), [
    "openWorkflow",
    "finishStep a",
    "finishStep a#2",
    "finishStep s/b",
    "closeWorkflow",
  ]);
});

test("quick steps are not announced, however many there are", async (t) => {
  const tap = await tapped(t);
  const steps = 300; // more than the connection's thread has room for at once
  await tap.client.execute("quick", async () => {
    for (let i = 0; i < steps; i++) await run("a", () => i);
  });
  assert.equal(permitted(tap).length, steps);
  assert.ok(tap.calls.filter(isAnnouncement).length < steps / 2);
});

test("a step under a permit has the idempotency key that the sidecar records", async (t) => {
  const tap = await tapped(t);
  const given = [];
  const note = (step) => given.push({ ...step });
  await tap.client.execute("keys", async () => {
    await run("a", note);
    await run("a", note);
    await scope("größe/1", () => run("50% #1", note));
  });
  const { steps } = await f.sidecar.json("steps", "keys");
  assert.equal(permitted(tap).length, 3);
  assert.deepEqual(
    given.map(({ id, attempt, idempotencyKey }) => [id, attempt, idempotencyKey]).sort(),
    steps.map((step) => [step.step_id, step.attempt, step.idempotency_key]).sort(),
  );
});

test("a retry of a step that started under a permit is attempt 2, with the same key", async (t) => {
  const tap = await tapped(t);
  const keys = new Set();
  const flaky = ({ attempt, idempotencyKey }) => {
    keys.add(idempotencyKey);
    if (attempt === 1) throw new Error("not yet");
    return attempt;
  };
  assert.equal(await tap.client.execute("retried", () => run("a", flaky, { retry: { initialDelayMs: 1 } })), 2);
  assert.deepEqual([permitted(tap), keys.size], [["a"], 1]);
});

test("a step with an input uses no permit, so that no crash can give its key to another input", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("input", () => run("a", () => 1, { input: "x" }));
  assert.deepEqual(roundTrips(tap), ["openWorkflow", "beginStep a", "finishStep a", "closeWorkflow"]);
});

test("an expired permit is not used", async (t) => {
  const tap = await tapped(t);
  tap.permitMs = 0;
  await tap.client.execute("expired", () => run("a", () => 1));
  assert.deepEqual(roundTrips(tap), ["openWorkflow", "beginStep a", "finishStep a", "closeWorkflow"]);
});

test("a slow body is announced once, with the time that it has taken", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("slow", () => run("a", () => eventually(() => tap.calls.some(isAnnouncement))));
  const [, begin, finish, close] = tap.calls;
  assert.deepEqual([begin.stepId, finish.kind, close.kind], ["a", "finishStep", "closeWorkflow"]);
  assert.equal(begin.permitSequence, finish.permitSequence);
  assert.ok(begin.serial < finish.serial);
  assert.ok(begin.elapsedMicros > 0n && begin.elapsedMicros < finish.elapsedMicros);
});

test("a body that blocks the event loop shows as running, even under fake timers", async (t) => {
  t.mock.timers.enable({ apis: ["setTimeout", "setInterval", "setImmediate"] });
  const block = () => blockUntilRunning("blocking", currentStep().id);
  const seen = await f.client.execute("blocking", async () => [
    await run("at once", block),
    await run("after an await", () => Promise.resolve().then(block)),
    await run("after a call", async () => (await Promise.all([spend("usd", 1), block()]))[1]),
  ]);
  assert.deepEqual(seen, [true, true, true]);
});

test("an announcement that is lost with its connection is sent again", async (t) => {
  const relay = await new Relay().start(t, f.sidecar.address);
  const client = new Client(relay.address, quiet);
  t.after(() => client.close());
  const body = async ({ attempt }) => {
    relay.cut();
    relay.mend();
    await eventually(async () => (await f.sidecar.cli("steps", "lost", "--json")).includes("RUNNING"));
    return attempt;
  };
  const attempt = await client.execute("lost", async () => {
    await run("a", () => 1);
    return run("b", body);
  });
  assert.equal(attempt, 1);
});

test("a death in the first instant of a body counts as an attempt, and the third parks the workflow", async () => {
  const agent = fileURLToPath(new URL("agent.js", import.meta.url));
  const lines = [];
  for (let i = 0; i < 4; i++) {
    const owner = start(process.execPath, [agent, "stumbles", "stumbling"], { STEPKEEP_ADDR: f.sidecar.address });
    lines.push(await owner.line());
    await owner.exited;
  }
  const [, key] = lines[0].split(" ");
  assert.deepEqual(lines, [`1 ${key}`, `2 ${key}`, `3 ${key}`, "parked"]);
});

for (const [command, reason] of [
  ["pause", "parked"],
  ["cancel", "canceled"],
]) {
  test(`no step starts after a ${command} between two steps`, async () => {
    const ran = [];
    const env = { ...process.env, STEPKEEP_ADDR: f.sidecar.address };
    const fn = async () => {
      await run("a", () => ran.push("a"));
      execFileSync("stepkeep", [command, command], { env }); // blocks, so that the SDK hears nothing of it
      await run("b", () => ran.push("b"));
    };
    await assert.rejects(f.client.execute(command, fn), { reason });
    assert.deepEqual(ran, ["a"]);
  });
}

test("no step starts once a plan has made the checkpoint stale", async () => {
  const ran = [];
  const fn = async () => {
    await declarePlan("ship", [{ name: "saved", fingerprint: "v1" }]);
    await checkpoint("saved", 1);
    await run("a", () => 1);
    await declarePlan("ship", [{ name: "saved", fingerprint: "v2" }]);
    await run("b", () => ran.push("b"));
  };
  await assert.rejects(f.client.execute("stale", fn), { reason: "parked" });
  assert.deepEqual(ran, []);
});

test("a step under a permit is announced before the step inside it begins", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("nested", async () => {
    await run("outer", async () => [await run("inner", () => 1), await run("inner", () => 2)]);
    await run("next", () => 3);
  });
  const begun = tap.calls.filter((call) => call.kind === "beginStep").map((call) => call.stepId);
  assert.deepEqual(begun.slice(0, 3), ["outer", "outer/inner", "outer/inner#2"]);
  assert.deepEqual(permitted(tap), ["outer", "next"]);
});

test("steps that are called together use no permit", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("together", () => Promise.all(["a", "b"].map((name) => run(name, () => 1))));
  assert.deepEqual(roundTrips(tap).slice(0, 3), ["openWorkflow", "beginStep a", "beginStep b"]);
  assert.deepEqual(permitted(tap), []);
});

test("a step under a permit is announced before a step beside it begins", async (t) => {
  const tap = await tapped(t);
  const [started, joined] = [latch(), latch()];
  const body = () => {
    started.open();
    return joined;
  };
  await tap.client.execute("beside", () =>
    Promise.all([run("a", body), started.then(() => run("b", () => joined.open()))]),
  );
  const begun = tap.calls.filter((call) => call.kind === "beginStep").map((call) => call.stepId);
  assert.deepEqual([begun, permitted(tap)], [["a", "b"], ["a"]]);
});

test("a guarded step uses no permit", async (t) => {
  const tap = await tapped(t);
  await tap.client.execute("guarded", async () => {
    await run("pay", () => 1, { atMostOnce: true });
    await run("note", () => 2);
  });
  assert.deepEqual(roundTrips(tap).slice(1, -1), ["beginStep pay", "finishStep pay", "finishStep note"]);
});

test("a resumed workflow uses permits only once it has passed every recorded step", async (t) => {
  const tap = await tapped(t);
  const large = "x".repeat(1 << 20); // The table of recorded steps does not carry this result.
  await partly(f.client, "resumed", async () => [await run("small", () => 1), await run("large", () => large)]);
  await tap.client.execute("resumed", async () => {
    await run("small", never);
    await run("inserted", () => 2);
    await run("inserted", () => 3);
    assert.equal(await run("large", never), large);
    await run("new", () => 4);
    await run("new", () => 5);
    await scope("s", () => run("new", () => 6));
  });
  assert.deepEqual(permitted(tap), ["new#2"]);
});

test("a step in a scope that has a step's name does not run again what is recorded inside that step", async (t) => {
  const tap = await tapped(t);
  const fn = async () => {
    await run("a", () => run("b", () => "inside"));
    return scope("a", () => run("b", never));
  };
  await assert.rejects(tap.client.execute("namesake", fn), { reason: "mismatch" });
  assert.deepEqual(permitted(tap), ["a"]);
});

test("a turn does not run again a step that a scope with the loop's name has recorded", async (t) => {
  const tap = await tapped(t);
  const turn = async () => {
    await run("first", () => 0);
    return { state: await run("b", never), done: true };
  };
  const state = await tap.client.execute("namesake-loop", async () => {
    await scope("l", () => scope("1", () => run("b", () => "recorded")));
    return loop("l", "", turn);
  });
  assert.equal(state, "recorded");
});

test("the steps of a turn use permits after its first", async (t) => {
  const tap = await tapped(t);
  const turn = async (state) => {
    await run("a", () => 1);
    await run("b", () => 2);
    return { state: state + 1, done: state === 1 };
  };
  await tap.client.execute("turns", () => loop("l", 0, turn));
  assert.deepEqual(permitted(tap), ["l/1/b", "l/2/b"]);
});
