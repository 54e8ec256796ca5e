// A step that the workflow's own signal cuts off stays cut off.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";

import { race, receive, run, sleep, StepError, StepkeepError } from "stepkeep";

import { aborted, latch, never, partly, serve, shared } from "./fixture.js";

const f = shared();
const visit = (t, fn) => partly(f.client, t.name, fn);
const day = 86_400_000;
const hangs = ({ signal }) => aborted(signal);
const unloaded = (id) => f.sidecar.until(id, (w) => w.state === "WORKFLOW_STATE_WAITING" && w.owner === "");

function abortedAfter(ms, reason) {
  const controller = new AbortController();
  setTimeout(() => controller.abort(reason), ms).unref();
  return controller.signal;
}

describe("a cut-off", { concurrency: 4 }, () => {
  class GaveUp extends Error {}
  for (const [what, signalOf, code, cause] of [
    ["a timeout", (ms) => AbortSignal.timeout(ms), "timeout", "TimeoutError"],
    [
      "one of several signals",
      (ms) => AbortSignal.any([new AbortController().signal, AbortSignal.timeout(ms)]),
      "timeout",
      "TimeoutError",
    ],
    ["a controller", (ms) => abortedAfter(ms), "canceled", "AbortError"],
    ["a controller with a reason", (ms) => abortedAfter(ms, new GaveUp("enough")), "canceled", "Error"],
  ]) {
    test(`by ${what} replays at once, and looks the same`, async (t) => {
      const fn = (ms, body) => async () => {
        const signal = signalOf(ms);
        const e = await run("slow", body, { signal }).catch((error) => error);
        assert.ok(e instanceof StepError && e instanceof StepkeepError);
        assert.ok(e.cause instanceof (cause === "Error" ? GaveUp : DOMException));
        assert.deepEqual(
          [e.code, e.name, e.reason, e.cause.name, signal.aborted, signal.reason.name],
          [code, "AbortError", "interrupted", cause, true, cause],
        );
        return e.message;
      };
      assert.equal(await visit(t, fn(20, hangs)), await visit(t, fn(day, never)));
    });
  }

  test("loses to a recorded success", async (t) => {
    await visit(t, () => run("a", () => "x".repeat(1 << 20), { signal: AbortSignal.timeout(day) }));
    await visit(t, async () => {
      const signal = AbortSignal.timeout(0);
      await run("a", never, { signal });
      assert.equal(signal.aborted, false);
    });
    await visit(t, () => run("a", never, { signal: AbortSignal.abort() }));
  });

  test("that escapes fails the workflow, and resume runs the step", async (t) => {
    await assert.rejects(
      f.client.execute(t.name, () => run("a", never, { signal: AbortSignal.abort("why") })),
      { name: "WorkflowError", code: "canceled" },
    );
    assert.equal(await f.client.execute(t.name, () => run("a", () => 1), { resumeFailed: true }), 1);
  });

  test("is no outcome if the execution stops with it", async (t) => {
    const stop = new AbortController();
    const options = { signal: stop.signal };
    await assert.rejects(
      f.client.execute(t.name, () => run("a", (step) => (stop.abort(), hangs(step)), options), options),
      { reason: "interrupted" },
    );
    assert.equal(await f.client.execute(t.name, () => run("a", (step) => step.attempt)), 2);
  });

  test("is no outcome if its worker drains with it", async (t) => {
    const stop = new AbortController();
    const options = { signal: stop.signal };
    const worker = f.client
      .worker()
      .register("drains", () => run("a", (step) => (stop.abort(), hangs(step)), options).catch(() => "fallback"));
    await Promise.all([worker.serve(options), f.client.start("drains", t.name)]);
    assert.equal(await f.client.execute(t.name, () => run("a", (step) => step.attempt), { name: "drains" }), 2);
  });

  test("leaves a signal from outside the workflow alone on a replay", async (t) => {
    await visit(t, () => run("a", never, { signal: AbortSignal.abort() }).catch(() => {}));
    const { signal } = new AbortController();
    await visit(t, () => assert.rejects(run("a", never, { signal: AbortSignal.any([signal]) }), { code: "canceled" }));
    assert.equal(signal.aborted, false);
  });
});

describe("a timer that a step is raced against", { concurrency: 4 }, () => {
  const timers = {
    setTimeout: (ms) => new Promise((resolve) => setTimeout(resolve, ms, "late").unref()),
    "node:timers/promises": (ms) => pause(ms, "late", { ref: false }),
  };
  /** The step ends only once the race is decided. */
  const raceSlowStep = async (timer) => {
    const decided = latch();
    const quote = run("quote", () => decided.then(() => "in time"));
    const first = await Promise.race([quote, timer]).finally(decided.open);
    await quote;
    return first;
  };

  for (const [what, timer] of Object.entries(timers)) {
    test(`wins again on a replay, with ${what}`, async (t) => {
      const fn = (ms) => () => raceSlowStep(timer(ms));
      assert.deepEqual([await visit(t, fn(20)), await visit(t, fn(day))], ["late", "late"]);
    });

    test(`loses again on a replay, with ${what}`, async (t) => {
      const fn = (ms) => () => Promise.race([timer(ms), run("quote", () => "in time")]);
      assert.deepEqual([await visit(t, fn(day)), await visit(t, fn(0))], ["in time", "in time"]);
    });
  }

  test("fires at the same turn of a loop", async (t) => {
    const fn = (ms) => async () => {
      let late = false;
      let turns = 0;
      setTimeout(() => (late = true), ms).unref();
      for (; !late; turns++) await run("poll", () => turns).then(() => pause(5));
      return turns;
    };
    assert.equal(await visit(t, fn(100)), await visit(t, fn(day)));
  });

  test("that fails the workflow is set again on resume", async (t) => {
    const fn = (ms) => async () => {
      if ((await raceSlowStep(timers.setTimeout(ms))) === "late") throw new Error("too late");
    };
    await assert.rejects(f.client.execute(t.name, fn(20)), { message: /too late/ });
    await f.client.execute(t.name, fn(day), { resumeFailed: true });
  });

  test("is no step if it is cleared, or fires between steps", async (t) => {
    await visit(t, async () => {
      const timer = setTimeout(never, day);
      await run("a", () => pause(1));
      clearTimeout(timer);
      await pause(1);
    });
    assert.doesNotMatch(await f.sidecar.cli("history", t.name), /#timeout/);
  });
});

describe("a worker", { concurrency: 4 }, () => {
  const work = async (t, fn) => {
    serve(t, f.client.worker({ idleMs: 10 }).register(t.name, fn));
    await f.client.start(t.name, t.name);
  };

  test("unloads a wait with a long timeout, or with a controller, and a signal wakes it", async (t) => {
    await work(t, () =>
      Promise.all([
        receive("a", { signal: AbortSignal.timeout(day) }),
        receive("b", { signal: new AbortController().signal }),
      ]),
    );
    await unloaded(t.name);
    for (const name of ["a", "b"]) await f.client.signal(t.name, name, name);
    assert.deepEqual(await f.client.result(t.name), ["a", "b"]);
  });

  test("wakes a workflow whose timeout ran out while it was unloaded", async (t) => {
    let runs = 0;
    await work(t, () =>
      receive("a", { signal: AbortSignal.timeout(++runs === 1 ? 1000 : day) }).catch((error) => error.code),
    );
    assert.equal(await f.client.result(t.name), "timeout");
  });

  test("counts one timeout across the waits of a loop, although each replay starts it again", async (t) => {
    await work(t, async () => {
      const signal = AbortSignal.timeout(1500);
      for (let polls = 0; polls < 20; polls++) await sleep("poll", 200, { signal });
    });
    await assert.rejects(f.client.result(t.name), { code: "timeout" });
  });

  test("does not unload a workflow past a timer that only the process knows of", async (t) => {
    await work(t, async () => [
      await receive("a", { signal: abortedAfter(300) }).catch((error) => error.code),
      await Promise.race([receive("b"), pause(300, "timer")]),
      await Promise.race([receive("c"), aborted(AbortSignal.timeout(300)).catch(() => "timeout")]),
    ]);
    assert.deepEqual(await f.client.result(t.name), ["canceled", "timer", "timeout"]);
  });
});

describe("a signal that no code saw", { concurrency: 4 }, () => {
  const both = (options) => Promise.all([receive("a", options), receive("b", options)]);
  const untilNap = async (wait) => {
    const controller = new AbortController();
    await Promise.race([wait({ signal: controller.signal }), sleep("nap", 100)]);
    controller.abort();
  };

  for (const [what, giveUp] of Object.entries({
    "a lost branch": () => race("r", [() => both(), () => sleep("nap", 100)]),
    "a Promise.all that is aborted": () => untilNap(both),
    "a Promise.all that loses a Promise.race": () => Promise.race([both(), sleep("nap", 100)]),
    "a Promise.all that fails": () => Promise.all([receive("a"), receive("b", { timeoutMs: 100 })]).catch(() => {}),
    "a Promise.race that was decided before it came": () =>
      Promise.race(["decided", receive("a")]).then(() => sleep("nap", 100)),
    "a mapping that loses a Promise.race": () =>
      Promise.race(["decided", receive("a").then((v) => ({ v }))]).then(() => sleep("nap", 100)),
    "a chain of mappings that loses": () =>
      Promise.any([
        "decided",
        receive("a")
          .then(String)
          .catch(() => null)
          .then((v) => v.trim()),
      ]).then(() => sleep("nap", 100)),
    "a Promise.all of mappings that loses": () =>
      Promise.race([Promise.all([receive("a").then((v) => [v]), receive("b").then(String)]), sleep("nap", 100)]),
    "a Promise.all that times out": () => both({ signal: AbortSignal.timeout(100) }).catch(() => {}),
  })) {
    test(`stays queued after ${what}`, async (t) => {
      await visit(t, () => {});
      await f.client.signal(t.name, "a", "kept");
      const fn = () => giveUp().then(() => receive("a", { timeoutMs: 10_000 }));
      assert.deepEqual([await visit(t, fn), await visit(t, fn)], ["kept", "kept"]);
    });
  }

  test("stays queued if it came after the sleep that beat it, while nobody ran the workflow", async (t) => {
    const waiting = f.sidecar.until(t.name, (w) => w.waiting_steps === 2);
    const fn = async () => {
      const controller = new AbortController();
      await Promise.race([receive("a", { signal: controller.signal }), receive("first")]);
      controller.abort();
      return receive("a", { timeoutMs: 10_000 });
    };
    await visit(t, (_, stop) => Promise.allSettled([fn(), waiting.then(stop)]));
    for (const name of ["first", "a"]) await f.client.signal(t.name, name, name);
    assert.equal(await f.client.execute(t.name, fn), "a");
  });

  test("reaches a loop that polls with Promise.race, once and across unloads", async (t) => {
    const polled = latch();
    serve(
      t,
      f.client.worker({ idleMs: 0 }).register("polls", async () => {
        const got = [];
        for (let round = 0; got.length < 3; round++) {
          got.push(...[(await Promise.race([receive("a"), sleep("patience", 20)])) ?? []].flat());
          await sleep("work", 20);
          if (round === 1) polled.open();
        }
        return got;
      }),
    );
    await f.client.start("polls", t.name);
    await polled;
    for (const value of [1, 2, 3]) await f.client.signal(t.name, "a", value);
    assert.deepEqual(await f.client.result(t.name), [1, 2, 3]);
  });

  test("reaches a loop that maps it before a Promise.race, and the same round on a replay", async (t) => {
    const fn = (send) => async () => {
      for (let round = 0; ; round++) {
        const first = await Promise.race([
          receive("a").then((text) => ({ text })),
          sleep("patience", 20).then(() => null),
        ]);
        if (first) return { round, ...first };
        await run("work", () => round === 1 && send());
      }
    };
    const got = await visit(
      t,
      fn(() => f.client.signal(t.name, "a", "kept")),
    );
    assert.equal(got.text, "kept");
    assert.deepEqual(await visit(t, fn(never)), got);
  });

  test("is not held back from a callback that acts on it", async (t) => {
    await visit(t, () => {});
    await f.client.signal(t.name, "a", "seen");
    const seen = latch();
    assert.equal(
      await f.client.execute(t.name, () =>
        Promise.race(["decided", receive("a").then((v) => seen.open(v))]).then(() => seen),
      ),
      "seen",
    );
  });

  test("is not one that the code awaited before its signal aborted", async (t) => {
    await visit(t, () => {});
    await f.client.signal(t.name, "a", "seen");
    const fn = async () => {
      const controller = new AbortController();
      const seen = await Promise.race([receive("a", { signal: controller.signal }), receive("never")]);
      controller.abort();
      return [seen, await receive("a", { timeoutMs: 1 }).catch((error) => error.code)];
    };
    for (let i = 0; i < 2; i++) assert.deepEqual(await visit(t, fn), ["seen", "timeout"]);
  });

  test("is not held back from code that awaits it as well", async (t) => {
    await visit(t, () => {});
    await f.client.signal(t.name, "a", "a");
    const gotFirst = latch();
    const outcome = f.client.execute(t.name, async () => {
      const options = { signal: AbortSignal.timeout(day) };
      const a = receive("a", options);
      const all = Promise.all([a, receive("b", options)]);
      await sleep("nap", 50);
      gotFirst.open(await a);
      return all;
    });
    assert.equal(await gotFirst, "a");
    await f.client.signal(t.name, "b", "b");
    assert.deepEqual(await outcome, ["a", "b"]);
  });
});
