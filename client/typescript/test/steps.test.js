import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";

import {
  Client,
  currentStep,
  Failure,
  map,
  newId,
  notDone,
  now,
  permanent,
  progress,
  retryAfter,
  run,
  scope,
  spend,
  StepError,
} from "stepkeep";

import { aborted, latch, never, partly, quiet, shared } from "./fixture.js";

const f = shared();
const quickly = { initialDelayMs: 1 };
const stepId = (step) => step.id;
const fail = (error) => () => Promise.reject(error);

describe("a workflow", () => {
  test("that has ended returns its outcome, and is bound to its name and input", async () => {
    const order = { name: "order", input: { a: 1, b: 2 } };
    assert.equal(await f.client.execute("bound", () => 7, order), 7);
    await assert.rejects(f.client.execute("bound", never, { ...order, input: "other" }), { reason: "conflict" });
    await assert.rejects(f.client.execute("bound", never, { ...order, name: "other" }), { reason: "conflict" });
    assert.equal(await f.client.execute("bound", never, { ...order, input: { b: 2, a: 1 } }), 7);
  });

  test("that failed gives the same error again, and resumeFailed reruns only the step that ended it", async () => {
    const fn = (first, second) => async () => (await run("first", first)) + (await run("second", second));
    const expected = {
      name: "WorkflowError",
      code: "down",
      message: 'step "second" failed: it is down',
      cause: new StepError("second", "down", "it is down", [1]),
    };
    await assert.rejects(
      f.client.execute(
        "failed",
        fn(() => 1, fail(new Failure("down", "it is down", [1]))),
      ),
      expected,
    );
    await assert.rejects(f.client.execute("failed", never), expected);
    assert.equal(
      await f.client.execute(
        "failed",
        fn(never, () => 2),
        { resumeFailed: true },
      ),
      3,
    );
  });

  test("of another version is refused unless the code upgrades from it", async () => {
    await partly(f.client, "versioned", () => run("a", () => 1), { version: "1" });
    await assert.rejects(f.client.execute("versioned", never, { version: "2" }), { reason: "mismatch" });
    assert.equal(
      await f.client.execute("versioned", (w) => w.startedVersion, { version: "2", upgradeFrom: ["1"] }),
      "1",
    );
  });

  test("parks before its next step once its budget is spent, and a replay spends nothing", async () => {
    const fn = async () => [await run("a", () => spend("usd", 5)), await run("b", () => 1)];
    await assert.rejects(f.client.execute("budget", fn, { budgets: { usd: 5 } }), {
      reason: "parked",
      parkReason: "budget",
    });
    await f.sidecar.cli("budget", "budget", "usd", "6");
    assert.deepEqual(await f.client.execute("budget", fn), [null, 1]);
  });

  test("records its last progress, and waits for a step that it left running", async () => {
    const begun = latch();
    await f.client.execute("progress", async () => {
      for (let i = 1; i <= 50; i++) progress(i, 60, "rows");
      void run("late", () => (begun.open(), setTimeout(30, "done")));
      await begun;
    });
    const { workflow } = await f.sidecar.json("status", "progress");
    assert.deepEqual([workflow.progress, workflow.recorded_steps], [{ done: "50", total: "60", note: "rows" }, 1]);
  });

  test("that is canceled has its running step aborted", async () => {
    const begun = latch();
    const outcome = assert.rejects(
      f.client.execute("canceled", () => run("long", ({ signal }) => (begun.open(), aborted(signal)))),
      { reason: "canceled" },
    );
    await begun;
    await f.sidecar.cli("cancel", "canceled");
    await outcome;
  });

  test("is left for another execution when its client is closed", async () => {
    const client = new Client(f.sidecar.address, quiet);
    await assert.rejects(
      client.execute("closed", () => run("a", ({ signal }) => (void client.close(), aborted(signal)))),
      { reason: "closed" },
    );
    await assert.rejects(client.execute("closed", never), { reason: "closed" });
    assert.equal(await f.client.execute("closed", () => run("a", (step) => step.attempt)), 2);
  });
});

describe("a step's name", () => {
  test("is numbered, escaped and scoped", async () => {
    const ids = await f.client.execute("names", async () => [
      await run("llm", stepId),
      await run("llm", stepId),
      await run("llm#2", stepId),
      await run("llm", () => run("in/ner", () => currentStep().id)),
      ...(await Promise.all(
        ["a", "100%"].map((name) => scope(name, () => setTimeout(1).then(() => run("llm", stepId)))),
      )),
    ]);
    assert.deepEqual(ids, ["llm", "llm#2", "llm%232", "llm#3/in%2Fner", "a/llm", "100%25/llm"]);
  });

  test("that is misused is refused before any body runs", async () => {
    await assert.rejects(run("a", never), /outside any workflow/);
    await f.client.execute("misuse", async () => {
      for (const name of ["", "a\nb", "\ud800", "x".repeat(2049), 7])
        await assert.rejects(run(name, never), { reason: "invalid" });
      for (const options of [
        { atmostOnce: true },
        { input: new Map() },
        { timeoutMs: NaN },
        { signal: 5 },
        { retry: 3 },
        { retry: { multiplier: 0.5 } },
        { review: { expiresInMs: Infinity } },
      ]) {
        await assert.rejects(run("a", never, options), { reason: "invalid" });
      }
      await assert.rejects(run("a", Promise.resolve()), /must be a function/);
      await assert.rejects(spend("usd", 1), /outside any step/);
    });
  });

  test("gives each of many concurrent steps its own result, whatever their order on resume", async () => {
    const names = Array.from({ length: 50 }, (_, i) => `s${i}`);
    await partly(f.client, "concurrent", () =>
      Promise.all(names.slice(0, 25).map((name, i) => run(name, () => setTimeout((i * 7) % 10, name)))),
    );
    const results = await f.client.execute("concurrent", () =>
      Promise.all(names.toReversed().map((name, i) => run(name, i < 25 ? stepId : never))),
    );
    assert.deepEqual(results, names.toReversed());
  });
});

describe("a result", () => {
  test("is the same on the first run and on a replay", async () => {
    const values = [
      undefined,
      new Date(0),
      { id: 2n ** 63n, gone: undefined, list: [] },
      Buffer.from([0, 255]),
      new Uint8Array(),
      "\0\ud83d",
      "",
    ];
    const fn = (body) => async () => [
      await now(),
      await newId(),
      await map("all", values, (value) => run("v", body ?? (() => value))),
    ];
    const first = await partly(f.client, "values", fn());
    assert.deepEqual(first[2], [
      null,
      "1970-01-01T00:00:00.000Z",
      { id: 2n ** 63n, list: [] },
      new Uint8Array([0, 255]),
      new Uint8Array(),
      "\0\ud83d",
      "",
    ]);
    assert.deepEqual(await partly(f.client, "values", fn(never)), first);
  });

  test("of several megabytes replays, and one over the limit or unencodable is a recorded error", async () => {
    const text = "é".repeat(2_500_000);
    const bytes = new Uint8Array(1 << 21).fill(7);
    for (const body of [(value) => () => value, () => never]) {
      await partly(f.client, "large", async () => {
        assert.ok((await run("text", body(text))) === text);
        assert.equal(Buffer.compare(await run("bytes", body(bytes)), bytes), 0);
        await assert.rejects(run("huge", body(new Uint8Array((256 << 20) + 1))), {
          code: "too_large",
          message: /268435457 bytes, over the limit of 268435456/,
        });
        await assert.rejects(run("nan", body({ n: NaN }), { retry: quickly }), {
          step: "nan",
          code: "unencodable",
          message: /NaN \(at \.n\)/,
        });
      });
    }
  });

  test("replays from more pages than the cache holds, in any order", async () => {
    const names = Array.from({ length: 320 }, (_, i) => String(i));
    await partly(f.client, "pages", () => Promise.all(names.map((name) => run(name, () => name.padEnd(60_000)))));
    await f.client.execute("pages", async () => {
      for (const name of [...names.slice(-2), ...names.slice(0, -2)])
        assert.equal((await run(name, never)).trim(), name);
    });
  });

  test("that does not pass validate parks the workflow", async () => {
    await partly(f.client, "misfit", () => run("a", () => "text"));
    await assert.rejects(
      f.client.execute("misfit", () => run("a", never, { validate: Number.isInteger })),
      { reason: "mismatch", message: /step "a"/ },
    );
    assert.equal((await f.sidecar.json("status", "misfit")).workflow.park.reason, "PARK_REASON_MISMATCH");
  });
});

describe("an error", () => {
  test("is the same on the first run and on a replay, whatever was thrown", async () => {
    const thrown = [
      new TypeError("outer", { cause: new Failure("declined", "inner", { id: 2n ** 60n }) }),
      Object.assign(new Error("\0\ud83d"), { code: "ENOENT" }),
      "text",
      undefined,
      { code: "plain", message: "an object" },
      new Failure("big", "m", new Set()),
    ];
    const fn = (body) => () => map("all", thrown, (error) => run("e", body ?? fail(error)).catch((e) => e));
    const first = await partly(f.client, "errors", fn());
    assert.deepEqual(
      first.map((e) => [e.name, e.code, e.message, e.details]),
      [
        ["TypeError", "declined", "outer", { id: 2n ** 60n }],
        ["StepError", "ENOENT", "\0\ufffd", undefined],
        ["StepError", "", "text", undefined],
        ["StepError", "", "undefined", undefined],
        ["StepError", "plain", "an object", undefined],
        ["StepError", "big", "m (its details were left out: JSON cannot hold an instance of Set)", undefined],
      ],
    );
    assert.deepEqual(await partly(f.client, "errors", fn(never)), first);
  });

  test("is retried under one key until the attempts are used up, unless it is permanent", async () => {
    const keys = [];
    await f.client.execute("retries", async () => {
      await assert.rejects(
        run("a", (step) => fail(`try ${keys.push(step.idempotencyKey)}`)(), { retry: quickly }),
        { message: "try 3" },
      );
      await assert.rejects(
        run("b", (step) => fail(permanent(`try ${step.attempt}`))(), { retry: quickly }),
        { message: "try 1" },
      );
    });
    assert.equal(new Set(keys).size, 1);
  });

  test("that asks for a delay gets it across executions", async () => {
    const times = [];
    const fn = (_, stop) =>
      run(
        "a",
        () => {
          if (times.push(Date.now()) > 1) return;
          stop?.();
          throw retryAfter("later", 300);
        },
        { retry: quickly },
      );
    // An error under an aborted signal would be an interruption, so the abort follows it.
    await assert.rejects(
      partly(f.client, "delay", (w, stop) => fn(w, () => setTimeout(20).then(stop))),
      { reason: "interrupted" },
    );
    await f.client.execute("delay", fn);
    assert.ok(times[1] - times[0] >= 299, `${times}`);
  });

  test("in a nested step has that run again with its parent, and not its sibling", async () => {
    const ran = [];
    await f.client.execute("nested", () =>
      run(
        "parent",
        async ({ attempt }) => {
          await run("good", () => ran.push("good"));
          await run("bad", () => assert.equal((ran.push("bad"), attempt), 2));
        },
        { retry: quickly },
      ),
    );
    assert.deepEqual(ran, ["good", "bad", "bad"]);
  });

  test("after a timeout has that code in a plain step, and leaves a guarded one uncertain", async () => {
    const slow = ({ signal }) => setTimeout(60_000, null, { signal });
    await assert.rejects(
      f.client.execute("timeout", async () => {
        await assert.rejects(run("plain", slow, { timeoutMs: 10 }), { code: "timeout" });
        await run("guarded", slow, { timeoutMs: 10, atMostOnce: true });
      }),
      { reason: "uncertain", parkReason: "uncertain" },
    );
  });

  test("of a map's item stops further items, and is replayed without running any", async () => {
    const begun = [];
    const fn = (each) => () =>
      assert.rejects(map("m", [0, 1, 2], each, { concurrency: 1 }), { step: "m", message: "item 1" });
    await partly(
      f.client,
      "map",
      fn((i) => (begun.push(i) > 1 ? fail(`item ${i}`)() : i)),
    );
    await f.client.execute("map", fn(never));
    assert.deepEqual(begun, [0, 1]);
  });
});

describe("a guarded step", () => {
  test("that throws is run again by neither retry nor resume, unless it says notDone", async () => {
    let charges = 0;
    const fn = () => run("charge", () => fail(`reset ${++charges}`)(), { atMostOnce: true, retry: quickly });
    await assert.rejects(f.client.execute("guarded", fn), /reset 1/);
    await assert.rejects(f.client.execute("guarded", fn, { resumeFailed: true }));
    assert.equal(charges, 1);
    const declined = ({ attempt }) => (attempt < 2 ? fail(notDone("declined"))() : attempt);
    assert.equal(
      await f.client.execute("not-done", () => run("charge", declined, { atMostOnce: true, retry: quickly })),
      2,
    );
  });

  test("that throws is reconciled first, and only a plain no lets it run again", async () => {
    const attempt = (id, reconcile) =>
      f.client.execute(id, () =>
        run("charge", (step) => (step.attempt < 2 ? fail("reset")() : "again"), { reconcile, retry: quickly }),
      );
    assert.equal(await attempt("happened", () => ({ happened: true, result: "found" })), "found");
    assert.equal(await attempt("not-happened", () => ({ happened: false })), "again");
    await assert.rejects(attempt("cannot-tell", fail("away")), { reason: "uncertain" });
    await assert.rejects(
      attempt("no-answer", () => undefined),
      { reason: "uncertain" },
    );
  });

  test("that gives up a call by itself is uncertain, and not a failure", async () => {
    const errors = [
      AbortSignal.abort().reason,
      { code: "ECONNABORTED" },
      { code: "ERR_CANCELED" },
      new TypeError("fetch failed", { cause: Object.assign(new Error(), { code: "UND_ERR_HEADERS_TIMEOUT" }) }),
    ];
    for (const [i, error] of errors.entries()) {
      await assert.rejects(
        f.client.execute(`gave-up-${i}`, () => run("charge", fail(error), { atMostOnce: true }).catch(() => "unpaid")),
        { reason: "uncertain" },
      );
    }
  });

  test("that its own signal cuts off halts the workflow, even if that is caught", async () => {
    const stop = new AbortController();
    const charge = () =>
      run("charge", ({ signal }) => (stop.abort(), aborted(signal)), { atMostOnce: true, signal: stop.signal });
    await assert.rejects(
      f.client.execute("cut-off", () => charge().catch(() => "fine")),
      { reason: "uncertain" },
    );
  });
});

describe("a halt", () => {
  test("sticks however it is caught, and the body that caught it has no outcome", async () => {
    const fn = (input, ending) =>
      run("outer", () =>
        run("inner", () => "real", { input })
          .catch(() => "fallback")
          .then(ending),
      );
    await assert.rejects(
      partly(f.client, "halt", (_, stop) => fn(1, () => (stop(), fail("stop")()))),
      { reason: "interrupted" },
    );
    let later;
    await assert.rejects(
      f.client.execute("halt", async () => {
        await fn(2).catch(() => {});
        later = await run("later", never).catch((e) => e.reason);
        return "fine";
      }),
      { reason: "mismatch", parkReason: "mismatch" },
    );
    assert.equal(later, "mismatch");
    assert.equal(await f.client.execute("halt", () => fn(1)), "real");
  });
});

describe("an abort", () => {
  test("is no outcome and spends no retry, but a step that finishes all the same is recorded", async () => {
    const cutOff = latch();
    await partly(f.client, "abort", (_, stop) =>
      Promise.allSettled([
        run("cut", ({ signal }) => (cutOff.open(), aborted(signal)), { retry: { maxAttempts: 1 } }),
        run("finished", () => cutOff.then(stop).then(() => "kept"), { atMostOnce: true }),
      ]),
    );
    const fn = async () => [
      await run("cut", (step) => step.attempt),
      await run("finished", never, { atMostOnce: true }),
    ];
    assert.deepEqual(await f.client.execute("abort", fn), [2, "kept"]);
  });
});

test("a body's signal is the same whenever the code first looks at it", async () => {
  const stop = new AbortController();
  const kept = {};
  const fn = async () => {
    await run("ended", (step) => void (kept.ended = step));
    await run("stopped", (step) => {
      kept.stopped = step;
      stop.abort();
    });
  };
  await assert.rejects(f.client.execute("late-look", fn, { signal: stop.signal }), { reason: "interrupted" });
  assert.deepEqual([kept.ended.signal.aborted, kept.stopped.signal.aborted], [false, true]);
  assert.deepEqual(Object.keys(kept.ended), ["id", "attempt", "idempotencyKey", "signal"]);
  assert.equal({ ...kept.ended }.signal, kept.ended.signal);
});
