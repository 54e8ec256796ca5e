// A replay sees what the first run saw: the order of outcomes, and each call's own record.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { checkpoint, Failure, loop, map, newId, now, race, receive, run, scope, sleep, startChild } from "stepkeep";

import { aborted, latch, never, partly, serve, shared } from "./fixture.js";

const f = shared();
const visit = (t, fn, options) => partly(f.client, t.name, fn, options);
const guarded = (name, body, input) => run(name, body, { atMostOnce: true, input });

describe("parallel steps", { concurrency: 4 }, () => {
  test("fail a Promise.all with the same error after a worker has unloaded it", async (t) => {
    const [unloaded, flightFailed] = [latch(), latch()];
    const paid = [];
    serve(
      t,
      f.client.worker({ idleMs: 10 }).register("trip", async () => {
        try {
          await Promise.all([
            run("hotel", () => flightFailed.then(() => Promise.reject(new Failure("voucher", "full")))),
            run("flight", () => Promise.reject(new Failure("refund", "full"))),
          ]);
        } catch ({ code }) {
          flightFailed.open();
          await guarded(code, () => paid.push(code));
        }
        await receive("go").finally(unloaded.open);
      }),
    );
    await f.client.start("trip", t.name);
    await unloaded;
    await f.client.signal(t.name, "go");
    await f.client.result(t.name);
    assert.deepEqual(paid, ["refund"]);
  });

  test("end in the same order, large results, maps and checkpoints included", async (t) => {
    const fn = async () => {
      const order = [];
      const names = Array.from({ length: 30 }, (_, i) => `s${i}`);
      await Promise.all([
        ...names.map((name, i) =>
          run(name, () => setTimeout((i * 7) % 11, "x".repeat(i % 10 ? 1 : 600_000))).then(() => order.push(name)),
        ),
        map("m", [1, 2], (n) => run("item", () => setTimeout(n))).then(() => order.push("map")),
        race("r", [() => run("branch", () => 1)]).then(() => order.push("race")),
      ]);
      await Promise.all([
        run("after", () => setTimeout(20)).then(() => order.push("after")),
        checkpoint("c", 1).then(() => order.push("c")),
      ]);
      return order;
    };
    assert.deepEqual(await visit(t, fn), await visit(t, fn));
  });

  test("keep their order although the code awaits something else between them", async (t) => {
    const fn = (pause) => async () => {
      const order = [];
      const quick = setTimeout(pause)
        .then(() => run("quick", () => 1))
        .then(() => order.push("quick"));
      await Promise.all([run("slow", () => quick).then(() => order.push("slow")), quick]);
      return order;
    };
    await visit(t, fn(0));
    assert.deepEqual(await visit(t, fn(100)), ["quick", "slow"]);
  });

  test("do not wait for ever for one that the code no longer runs", async (t) => {
    await visit(t, () => {
      const gone = setTimeout(10).then(() => run("gone", () => 1));
      return run("kept", () => gone);
    });
    assert.equal(await f.client.execute(t.name, () => run("kept", never)), 1);
  });
});

describe("calls that share a name", { concurrency: 4 }, () => {
  test("each get their own result by the order, if they have no input", async (t) => {
    const fn = () => {
      const task = async (who, first) => {
        await run(`fetch-${who}`, () => first);
        return run("balance", () => who);
      };
      const b = task("b");
      return Promise.all([task("a", b), b]);
    };
    await visit(t, fn);
    assert.deepEqual(await visit(t, fn), ["a", "b"]);
  });

  test("may overlap if they have inputs, and keep their keys in any order", async (t) => {
    const keys = new Map();
    const fetchAll = (items, body) =>
      Promise.all(items.map((item) => run("fetch", (step) => body(item, step), { input: item })));
    await visit(t, (_, stop) =>
      fetchAll([1, 2, 3, 4], (item, step) => {
        keys.set(item, step.idempotencyKey);
        if (keys.size === 4) stop();
        return item % 2 ? step.idempotencyKey : aborted(step.signal);
      }).catch(() => {}),
    );
    const results = await f.client.execute(t.name, () => fetchAll([5, 4, 3, 2, 1], (_, step) => step.idempotencyKey));
    assert.deepEqual(
      results.slice(1),
      [4, 3, 2, 1].map((item) => keys.get(item)),
    );
    assert.equal(new Set(results).size, 5);
  });

  test("keep their results when the body around them is tried again", async (t) => {
    const ran = [];
    const results = await f.client.execute(t.name, () =>
      run(
        "outer",
        async ({ attempt }) => {
          const items = attempt === 1 ? ["a", "b"] : ["b", "a"];
          const got = await Promise.all(items.map((item) => guarded("pay", () => (ran.push(item), item), item)));
          assert.equal(attempt, 2);
          return got;
        },
        { retry: { initialDelayMs: 1 } },
      ),
    );
    assert.deepEqual(
      [results, ran.sort()],
      [
        ["b", "a"],
        ["a", "b"],
      ],
    );
  });

  test("may overlap if they have no body to confuse", async (t) => {
    await visit(t, () => {});
    for (const value of [1, 2]) await f.client.signal(t.name, "n", value);
    const fn = () =>
      Promise.all([now(), now(), newId(), newId(), sleep("nap", 1), sleep("nap", 1), receive("n"), receive("n")]);
    const first = await visit(t, fn);
    assert.deepEqual(await visit(t, fn), first);
    assert.deepEqual(first.slice(-2).sort(), [1, 2]);
  });

  for (const [what, message, fn] of [
    ["overlap", /already running/, () => Promise.all([run("a", () => 1), run("a", never)])],
    ["repeat a guarded step", /used again with no input/, () => guarded("a", () => 1).then(() => guarded("a", never))],
    [
      "abandon a receive",
      /use race/,
      () =>
        Promise.race([receive("a").then((text) => run("reply", () => text)), sleep("s", 1)]).then(() => receive("a")),
    ],
  ]) {
    test(`halt the workflow if they ${what} with nothing to tell them apart`, async (t) => {
      await assert.rejects(
        f.client.execute(t.name, () => fn().catch(() => "caught")),
        { reason: "mismatch", message },
      );
      assert.equal((await f.sidecar.json("status", t.name)).workflow.park.reason, "PARK_REASON_MISMATCH");
    });
  }

  test("are a mismatch that names the field, if a recorded input is left over", async (t) => {
    const order = (cents) => ({ to: 'a,"}', lines: [{ cents: 1 }, { cents }] });
    await visit(t, () => guarded("charge", () => 1, order(100)));
    await assert.rejects(
      f.client.execute(t.name, () => guarded("charge", never, order(101))),
      { reason: "mismatch", message: /lines\[1\]\.cents/ },
    );
  });
});

describe("a replay that strays", { concurrency: 8 }, () => {
  test("parks before a renamed effect, until the code declares the rename", async (t) => {
    await visit(t, () => guarded("charge", () => "paid", 100));
    const renamed = () => scope("billing", () => guarded("charge-card", never, 100));
    await assert.rejects(f.client.execute(t.name, renamed), {
      reason: "mismatch",
      message: /"billing\/charge-card".*"charge"/,
    });
    assert.equal(
      await f.client.execute(t.name, renamed, { renamed: { charge: "billing/charge-card" }, resumeFailed: true }),
      "paid",
    );
  });

  test("parks before the other branch's effect, child or write", async (t) => {
    const effects = [
      () => guarded("refund", never),
      () => startChild("refund", "child"),
      () => f.client.memory("m").put("k", 1),
    ];
    await Promise.all(
      effects.map(async (effect, i) => {
        await partly(f.client, t.name + i, () => guarded("voucher", () => 1));
        await assert.rejects(f.client.execute(t.name + i, effect), { reason: "mismatch", message: /"voucher"/ });
      }),
    );
  });

  test("parks before the other branch of a condition on one line", async (t) => {
    const fn = (heads) => () => scope("s", () => (heads ? guarded("voucher", () => 1) : guarded("refund", never)));
    await visit(t, fn(true));
    await assert.rejects(f.client.execute(t.name, fn(false)), {
      reason: "mismatch",
      message: /"s\/refund".*"s\/voucher"/,
    });
  });

  test("does not complete without an effect, until the code declares its removal", async (t) => {
    await visit(t, () => guarded("notify", () => 1));
    await assert.rejects(
      f.client.execute(t.name, () => "done"),
      { reason: "mismatch", message: /"notify"/ },
    );
    assert.equal(await f.client.execute(t.name, () => "done", { removed: ["notify"], resumeFailed: true }), "done");
  });

  test("is not one whose parallel branch is slow to reach its effect", async (t) => {
    await visit(t, () => guarded("mail", () => "mailed"));
    const fn = () =>
      Promise.all([guarded("charge", () => "paid"), setTimeout(1500).then(() => guarded("mail", never))]);
    assert.deepEqual(await f.client.execute(t.name, fn), ["paid", "mailed"]);
  });

  test("is not a loop over items in another order", async (t) => {
    const paid = [];
    const payAll = async (people) => {
      for (const who of people) await guarded(who, () => paid.push(who));
    };
    const fn = (people) => async () => {
      await payAll(people);
    };
    await visit(t, fn(["ann", "bo"]));
    await f.client.execute(t.name, fn(["cy", "bo", "ann"]));
    assert.deepEqual(paid, ["ann", "bo", "cy"]);
  });

  test("is not one that resumes a loop, or that has a new plain step", async (t) => {
    const paid = [];
    const turns = () =>
      loop("turn", 0, async (n) => (await guarded("pay", () => paid.push(n)), { state: n + 1, done: n === 2 }));
    await visit(t, turns);
    await f.client.execute(t.name, async () => [
      await run("new", () => 1),
      await turns(),
      await guarded("last", () => paid.push("last")),
    ]);
    assert.deepEqual(paid, [0, 1, 2, "last"]);
  });

  test("cannot be declared in a malformed way", () => {
    for (const options of [
      { renamed: ["a"] },
      { renamed: new Map() },
      { renamed: { a: "" } },
      { renamed: { a: "b*" } },
      { removed: "a" },
      { removed: [1] },
    ]) {
      assert.throws(() => f.client.worker().register("w", never, options), { reason: "invalid" });
    }
  });
});
