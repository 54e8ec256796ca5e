// What a catch finds in a step's error, and what becomes of a rejection that has no catch yet.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { describe, test } from "node:test";

import { Failure, map, permanent, run, StepError, StepkeepError } from "stepkeep";

import { exec, never, partly, shared } from "./fixture.js";

const f = shared();

/** Runs a module in a new process, which has a client. */
function program(code, ...flags) {
  const prelude = 'import { Client, receive, run, sleep } from "stepkeep"; const client = new Client();';
  const options = { cwd: new URL("..", import.meta.url), env: { ...process.env, STEPKEEP_ADDR: f.sidecar.address } };
  return exec(process.execPath, [...flags, "--input-type=module", "--eval", prelude + code], options);
}

/** Calls `check` with the error of a step whose body threw, on the first run and on a replay. */
async function caught(t, body, check) {
  for (const each of [body, never]) await partly(f.client, t.name, () => run("a", each).then(assert.fail, check));
}

class ApiError extends Error {
  #status;

  constructor(status, options) {
    super(`status ${status}`, options);
    this.#status = status;
  }

  get status() {
    return this.#status;
  }

  advice() {
    return "give up";
  }
}

class RateLimit extends ApiError {
  name = "RateLimit";
  retryAfter = 3;

  advice() {
    return `wait ${this.retryAfter}`;
  }
}

describe("a step's error", { concurrency: 4 }, () => {
  test("has the classes, fields, methods and causes of the body's, through a map and a step around it", (t) => {
    const inner = async () => {
      throw permanent(new RateLimit(429, { cause: await readFile("/no/such/file").catch((error) => error) }));
    };
    return caught(
      t,
      () => map("m", [1], () => run("inner", inner)),
      (e) => {
        assert.ok(
          e instanceof StepError && e instanceof ApiError && e instanceof RateLimit && !(e instanceof TypeError),
        );
        assert.deepEqual([e.step, e.name, e.status, e.advice()], ["a", "RateLimit", 429, "wait 3"]);
        assert.deepEqual([e.cause.code, e.cause.errno, e.cause.syscall], ["ENOENT", -2, "open"]);
      },
    );
  });

  test("matches in a process that has never thrown it, and only with the same bases", async () => {
    await partly(f.client, "elsewhere", () => run("a", () => Promise.reject(new RateLimit(429))).catch(() => {}));
    const { stdout } = await program(`
      class ApiError extends Error {}
      const classes = [class RateLimit extends ApiError {}, ApiError, class RateLimit extends Error {}, class Other extends ApiError {}];
      console.log(...await client.execute("elsewhere", () => run("a", () => 1).catch((e) => classes.map((type) => e instanceof type))));
      console.log(new Error() instanceof ApiError, new classes[0]() instanceof ApiError, 1 instanceof Error);`);
    assert.equal(stdout, "true true false false\nfalse true false\n");
  });

  test("keeps the members of an AggregateError, a DOMException and a numeric code", (t) => {
    const members = [
      new DOMException("full", "QuotaExceededError"),
      new TypeError("bad", { cause: new Failure("why", "because") }),
    ];
    return caught(
      t,
      () => Promise.reject(Object.assign(new AggregateError(members, "all", { cause: "text" }), { code: 14 })),
      (e) => {
        const [first, second] = e.errors;
        assert.ok(
          e instanceof AggregateError &&
            first instanceof DOMException &&
            second instanceof TypeError &&
            second.cause instanceof Failure,
        );
        assert.deepEqual(
          [e.code, e.cause, e.errors.length, first.name, second.cause.code],
          [14, "text", 2, "QuotaExceededError", "why"],
        );
      },
    );
  });

  test("keeps neither objects nor credentials", (t) => {
    const fields = {
      request: { headers: {} },
      apiKey: "k",
      refreshToken: "t",
      url: "https://u:pw@host/?token=t",
      header: "Bearer 0123456789abcdef",
      authorized: false,
    };
    return caught(
      t,
      () => Promise.reject(Object.assign(new Error("no"), fields)),
      ({ request, apiKey, refreshToken, url, header, authorized }) => {
        assert.deepEqual(
          [request, apiKey, refreshToken, url, header, authorized],
          [undefined, "[hidden]", "[hidden]", "https://u:hidden@host/?token=[hidden]", "Bearer [hidden]", false],
        );
      },
    );
  });

  test("is recorded however large, deep or circular it is", (t) => {
    const fields = Object.fromEntries(Array.from({ length: 100 }, (_, i) => [`f${i}`, "\0é".repeat(2000)]));
    const errors = Array.from({ length: 40 }, () => Object.assign(new RangeError("é".repeat(2000)), fields));
    for (const [i, error] of errors.entries()) error.cause = errors[(i + 1) % errors.length];
    Object.defineProperty(errors[0], "broken", { get: assert.fail });
    return caught(
      t,
      () => Promise.reject(errors[0]),
      (e) => assert.ok(e instanceof RangeError && e.cause instanceof RangeError),
    );
  });

  test("never passes for a halt or an abort", async (t) => {
    const result = await f.client.execute(t.name, async () => {
      const halt = await run("a", () => Promise.reject(new StepkeepError("suspended", "no"))).catch((error) => error);
      assert.ok(halt instanceof StepError && !(halt instanceof StepkeepError));
      const inner = () => run("inner", () => AbortSignal.abort().throwIfAborted());
      return run("guarded", inner, { atMostOnce: true }).catch((error) => error.name);
    });
    assert.equal(result, "AbortError");
  });
});

describe("a rejection with no handler", { concurrency: 2 }, () => {
  const served = (id, fn, rest = "") => `
    const stop = new AbortController();
    let onUnload;
    const unloaded = new Promise((resolve) => (onUnload = resolve));
    const serving = client.worker({ idleMs: 10 }).register("${id}", ${fn}).serve({ signal: stop.signal });
    await client.start("${id}", "${id}");
    ${rest}
    console.log(await client.result("${id}"));
    stop.abort();
    await serving;`;

  for (const mode of ["throw", "strict"]) {
    test(`does not end a worker that unloads a workflow, in the mode ${mode}`, async () => {
      const { stdout, stderr } = await program(
        served(
          mode,
          `async () => {
        const wrapped = async () => receive("b").catch((error) => { throw new Error("no reply: " + error.message); });
        const started = [receive("a"), wrapped(), Promise.all([receive("c")]), Promise.any([receive("d")])];
        try {
          await receive("e");
        } finally {
          await new Promise(setImmediate);
          onUnload();
        }
        return String(await Promise.all(started));
      }`,
          `
        process.on("unhandledRejection", () => process.exit(3));
        await unloaded;
        for (const name of "abcde") await client.signal("${mode}", name, name);`,
        ),
        `--unhandled-rejections=${mode}`,
      );
      assert.deepEqual([stdout, stderr], ["a,b,c,d\n", ""]);
    });
  }

  test("does not end the process for a wait that is left behind, or a failure that is awaited later", async () => {
    const { stdout, stderr } = await program(`console.log(await client.execute("later", async () => {
      void receive("never");
      void run("forgotten", () => Promise.reject(new Error("no")));
      const late = receive("late", { timeoutMs: 1 });
      await sleep("wait", 200);
      return late.catch((error) => error.code);
    }));`);
    assert.deepEqual(
      [stdout, stderr],
      ["timeout\n", 'stepkeep: workflow "later" completed without awaiting step "forgotten", which failed\n'],
    );
  });

  test("does not end the process if a workflow fails before it awaits a task", async () => {
    const { stderr } = await program(`
      let go;
      await client.execute("early", () => {
        const task = new Promise((resolve) => (go = resolve)).then(() => run("next", () => 1));
        return run("fails", () => Promise.reject(new Error("no"))).then(() => task);
      }).catch(() => go());`);
    assert.match(stderr, /^stepkeep: in workflow "early", step "next" began after/);
  });

  test("still ends the process if it is the program's own, or that of execute", async () => {
    const own = served("own", '() => receive("a").finally(() => void Promise.reject(new Error("mine")))');
    await assert.rejects(program(own), { code: 1, stderr: /Error: mine/ });
    await assert.rejects(
      program('void client.execute("floating", () => Promise.all([run("a", () => 1), run("a", () => 2)]));'),
      { code: 1, stderr: /already running/ },
    );
    await assert.rejects(
      program('void client.execute("failing", () => run("a", () => Promise.reject(new Error("no"))));'),
      { code: 1, stderr: /WorkflowError/ },
    );
  });
});
