import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { ask, race, receive, requestApproval, run, sleep, startChild } from "stepkeep";

import { aborted, eventually, latch, never, partly, serve, shared } from "./fixture.js";

const f = shared();

async function decide(workflow, step, verb, ...flags) {
  const { approval_id: id } = await eventually(async () =>
    (await f.sidecar.json("approvals")).approvals.find((a) => a.workflow_id === workflow && a.step_id === step),
  );
  await f.sidecar.cli(verb, id, ...flags);
}

const until = (id, holds) => f.sidecar.until(id, holds);

describe("a wait", () => {
  test("for a time keeps the deadline of its first execution", async () => {
    const began = Date.now();
    await partly(f.client, "sleep", (_, stop) =>
      Promise.allSettled([sleep("nap", 300), run("then", () => 1).then(stop)]),
    );
    await f.client.execute("sleep", () => sleep("nap", 3_600_000));
    assert.ok(Date.now() - began >= 299);
  });

  test("for a signal replays its timeout, and then takes the signals in order, once each", async () => {
    const timesOut = () => assert.rejects(receive("go", { timeoutMs: 0 }), { code: "timeout" });
    await partly(f.client, "signals", timesOut);
    for (const [value, dedupId] of [
      [2n ** 60n, "a"],
      ["repeat", "a"],
      [new Uint8Array([1]), undefined],
    ])
      await f.client.signal("signals", "go", value, { dedupId });
    await f.client.execute("signals", async () => {
      await timesOut();
      assert.deepEqual([await receive("go"), await receive("go")], [2n ** 60n, new Uint8Array([1])]);
    });
    await assert.rejects(f.client.signal("signals", "go"), { reason: "wrong_state" });
  });

  test("that its own signal aborts is withdrawn, and takes no later signal", async () => {
    assert.equal(
      await f.client.execute("withdrawn", async () => {
        await assert.rejects(receive("go", { signal: AbortSignal.timeout(100) }), { reason: "interrupted" });
        await f.client.signal("withdrawn", "go", "for the second");
        return receive("go");
      }),
      "for the second",
    );
  });

  test("that the function leaves behind does not hold the workflow up", async () => {
    let left;
    await f.client.execute("left", () => void (left = receive("never").catch((error) => error)));
    assert.match((await left).message, /still waiting when its function returned/);
  });
});

describe("an approval", () => {
  test("of each kind gets its own answer", async () => {
    const outcome = f.client.execute("approvals", () =>
      Promise.all([
        requestApproval("request", { usd: 1 }).then(({ by, reason, time }) => [by, reason, time instanceof Date]),
        run("gate", never, { approval: { action: "pay" } }).catch((error) => [error.code, error.details.by]),
        run("review", () => "draft", { review: {} }),
        ask("ask", "how many?", { schema: { type: "integer" } }),
        requestApproval("expires", null, { expiresInMs: 1 }).catch((error) => error.code),
      ]),
    );
    await assert.rejects(decide("approvals", "ask", "approve", "--answer", '"three"'), /integer/);
    await Promise.all([
      decide("approvals", "ask", "approve", "--answer", "3"),
      decide("approvals", "review", "approve", "--answer", '"edited"'),
      decide("approvals", "gate", "deny", "--by", "bo"),
      decide("approvals", "request", "approve", "--by", "ann", "--reason", "fine"),
    ]);
    assert.deepEqual(await outcome, [["ann", "fine", true], ["denied", "bo"], "edited", 3, "expired"]);
  });

  test("of one action does not let another run", async () => {
    const pay = (usd, body) => run("pay", body, { atMostOnce: true, approval: { action: { usd } } });
    await partly(f.client, "action", (_, stop) =>
      Promise.allSettled([pay(100, never), until("action", (w) => w.waiting_steps).then(stop)]),
    );
    await decide("action", "pay", "approve");
    await assert.rejects(
      f.client.execute("action", () => pay(900, never)),
      { reason: "mismatch" },
    );
    assert.equal(await f.client.execute("action", () => pay(100, () => "paid")), "paid");
  });
});

describe("a race", () => {
  test("replays its winner, aborts a plain loser, lets a guarded one finish and withdraws a wait", async () => {
    const [plain, guarded, lost] = [latch(), latch(), latch()];
    let wasAborted;
    const won = await partly(f.client, "race", () =>
      race("r", [
        () => receive("go"),
        () => run("plain", ({ signal }) => (plain.open(), aborted(signal).finally(lost.open))),
        () =>
          run("guarded", async ({ signal }) => (guarded.open(), await lost, (wasAborted = signal.aborted)), {
            atMostOnce: true,
          }),
        () => run("winner", () => Promise.all([plain, guarded]).then(() => {})),
      ]),
    );
    assert.deepEqual([won, wasAborted], [{ winner: 3, result: null }, false]);
    await f.client.signal("race", "go", "later");
    assert.deepEqual(
      await f.client.execute("race", async () => [await race("r", [never, never, never, never]), await receive("go")]),
      [won, "later"],
    );
  });

  test("that ended while nobody ran it is won by the branch that ended first", async () => {
    const fn = () => race("r", [() => receive("second"), () => receive("first")]);
    await partly(f.client, "away", (_, stop) =>
      Promise.allSettled([fn(), until("away", (w) => w.waiting_steps === 2).then(stop)]),
    );
    for (const name of ["first", "second"]) await f.client.signal("away", name, name);
    assert.deepEqual(await f.client.execute("away", async () => [await fn(), await receive("second")]), [
      { winner: 1, result: "first" },
      "second",
    ]);
  });
});

describe("a worker", () => {
  test("runs a parent and its children in one place, by unloading whichever waits", async (t) => {
    const inputs = [];
    serve(
      t,
      f.client
        .worker({ concurrency: 1, idleMs: 10 })
        .register("double", (n) =>
          run("d", () => (inputs.push(n), n > 0 ? n * 2 : Promise.reject({ code: "zero", message: "no" }))),
        )
        .register("parent", async (n) => {
          const [good, bad] = [await startChild("good", "double", n), await startChild("bad", "double", 0)];
          return [await good.result(), await bad.result().catch((error) => error.code)];
        }),
    );
    await f.client.start("parent", "family", 21);
    assert.deepEqual(await f.client.result("family"), [42, "zero"]);
    assert.deepEqual(inputs.sort(), [0, 21]);
  });

  test("holds no lease for a suspended workflow, whatever that returns, and replays it when it wakes", async (t) => {
    const unloaded = latch();
    serve(
      t,
      f.client
        .worker({ idleMs: 10 })
        .register("waiter", () => receive("go").catch((error) => unloaded.open(error.reason))),
    );
    await f.client.start("waiter", "waiter");
    assert.equal(await unloaded, "suspended");
    assert.equal((await until("waiter", (w) => w.owner === "")).state, "WORKFLOW_STATE_WAITING");
    await f.client.signal("waiter", "go", "woken");
    assert.equal(await f.client.result("waiter"), "woken");
  });

  test("that drains lets a body and its nested steps finish, begins no other, and counts no crash", async (t) => {
    const [begun, draining] = [latch(), latch()];
    const worker = (first, second) =>
      f.client
        .worker()
        .register("drained", async () => [await run("first", first), await run("second", second).catch(() => "lost")]);
    const drain = serve(
      t,
      worker(async () => (begun.open(), await draining, run("nested", () => 1)), never),
    );
    await f.client.start("drained", "drained");
    await begun;
    await Promise.all([drain(), draining.open()]);
    serve(
      t,
      worker(never, () => 2),
    );
    assert.deepEqual(await f.client.result("drained"), [1, 2]);
    assert.equal((await f.sidecar.json("status", "drained")).workflow.crashes, 0);
  });

  test("aborts a body that outlasts the drain", async (t) => {
    const begun = latch();
    const drain = serve(
      t,
      f.client
        .worker({ drainMs: 10 })
        .register("slow", () => run("a", ({ signal }) => (begun.open(), aborted(signal)))),
    );
    await f.client.start("slow", "slow");
    await begun;
    await drain();
    assert.equal(await f.client.execute("slow", () => run("a", (step) => step.attempt), { name: "slow" }), 2);
  });

  test("parks a workflow whose input does not fit, and refuses a bad registration", async (t) => {
    const worker = f.client.worker().register("typed", never, { validate: Number.isInteger });
    assert.throws(() => worker.register("typed", never), /registered twice/);
    assert.throws(() => worker.register("brief", never, { leaseTtlMs: 30 }), /from 100 ms/);
    serve(t, worker);
    await f.client.start("typed", "typed", "text");
    await assert.rejects(f.client.result("typed"), { parkReason: "mismatch" });
  });
});

describe("memory", () => {
  test("in a workflow is written once, and replays what it first read", async () => {
    const memory = f.client.memory("prefs");
    const fn = async () => [
      await memory.get("k"),
      await memory.put("k", { id: 2n ** 60n }),
      await memory.get("k"),
      await memory.list(),
      await memory.history("k"),
    ];
    const first = await partly(f.client, "memory", fn);
    assert.deepEqual(first.slice(0, 3), [undefined, 1, { version: 1, value: { id: 2n ** 60n } }]);
    assert.deepEqual(
      first[3].map((v) => [v.key, v.workflow, v.time instanceof Date]),
      [["k", "memory", true]],
    );
    assert.equal(await memory.delete("k"), 2);
    assert.deepEqual(await partly(f.client, "memory", fn), first);
    await assert.rejects(
      f.client.execute("stale", () => memory.put("k", 1, { ifVersion: 1 })),
      { code: "conflict" },
    );
  });

  test("outside a workflow acts at once, and a watch misses no change", async () => {
    const memory = f.client.memory("notes");
    await memory.put("k", "a", { ifVersion: 0 });
    await assert.rejects(memory.put("k", "b", { ifVersion: 0 }), { reason: "conflict" });
    const seen = [];
    for await (const { version, value } of memory.watch()) {
      if (seen.push(value) === 3) break;
      await (version === 1 ? memory.delete("k") : memory.revert("k", 1));
    }
    assert.deepEqual(seen, ["a", undefined, "a"]);
  });

  test("that is governed takes a write only once it is approved", async () => {
    await f.sidecar.cli("memory", "govern", "policy", "on");
    const memory = f.client.memory("policy");
    const written = memory.put("k", 1);
    const approval = await eventually(async () =>
      (await f.sidecar.json("approvals")).approvals.find((a) => a.kind === "APPROVAL_KIND_MEMORY"),
    );
    assert.equal(await memory.get("k"), undefined);
    await f.sidecar.cli("approve", approval.approval_id);
    assert.equal(await written, 1);
  });
});
