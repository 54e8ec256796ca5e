import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Client, run, sleep } from "stepkeep";

import { directory, eventually, never, quiet, shared, Sidecar, start } from "./fixture.js";

const f = shared();

function agent(behaviour, id, env = {}) {
  return start(process.execPath, [fileURLToPath(new URL("agent.js", import.meta.url)), behaviour, id], {
    STEPKEEP_ADDR: f.sidecar.address,
    ...env,
  });
}

/** Returns the idempotency keys of the effects that a killed agent had. */
async function killed(id, env) {
  const dying = agent("dies", id, env);
  const keys = Object.fromEntries([await dying.line(), await dying.line()].map((line) => line.split(" ")));
  assert.deepEqual(await dying.exited, [null, "SIGKILL"]);
  return keys;
}

test("after SIGKILL a plain step runs again with its key, and a guarded one waits to be resolved", async () => {
  const keys = await killed("killed");
  const fn = async () => [
    await run("plain", (step) => [step.attempt, step.idempotencyKey]),
    await run("guarded", never, { atMostOnce: true }),
  ];
  await assert.rejects(f.client.execute("killed", fn), {
    reason: "uncertain",
    message: /stepkeep resolve killed guarded/,
  });
  await f.sidecar.cli("resolve", "killed", "guarded", "--done", "9007199254740993");
  assert.deepEqual(await f.client.execute("killed", fn), [[2, keys.plain], 9007199254740993n]);
});

test("after SIGKILL reconcile is asked about the key of the attempt that was cut off", async () => {
  const keys = await killed("reconciled");
  const reconcile = (step) => ({ happened: true, result: step.idempotencyKey });
  assert.equal(await f.client.execute("reconciled", () => run("guarded", never, { reconcile })), keys.guarded);
});

test("a guarded result that cannot be recorded parks the workflow, and is no error to catch", async () => {
  const pay = (body) => () => run("pay", body, { atMostOnce: true }).catch(() => run("pay another way", never));
  await assert.rejects(
    f.client.execute(
      "unencodable",
      pay(() => NaN),
    ),
    { reason: "uncertain", message: /it had its effect.*NaN/ },
  );
  await f.sidecar.cli("resolve", "unencodable", "pay", "--done", "12");
  assert.equal(await f.client.execute("unencodable", pay(never)), 12);
});

test("a workflow that keeps dying parks", async () => {
  await killed("poison", { MAX_CRASHES: "1" });
  await assert.rejects(f.client.execute("poison", never, { maxCrashes: 1 }), {
    reason: "parked",
    parkReason: "crash_loop",
  });
});

test("a step that blocks the event loop keeps its lease, even through a restart of the sidecar", async () => {
  const owner = agent("blocks", "blocked", { TTL_MS: "3000" });
  assert.equal(await owner.line(), "blocking");
  await assert.rejects(f.client.execute("blocked", never, { noWait: true }), { reason: "busy" });
  const second = f.client.execute("blocked", never);
  await f.sidecar.kill();
  await f.sidecar.start();
  await setTimeout(4000); // past the lease, and past the time that a restart gives an owner to come back
  owner.child.stdin.write("x");
  assert.equal(await second, "from the blocked step");
  assert.equal(await owner.line(), "from the blocked step");
  assert.deepEqual(await owner.exited, [0, null], "an idle client lets its process end");
});

test("a frozen owner that wakes is aborted, and neither records nor begins a step", async () => {
  const owner = agent("freezes", "frozen", { TTL_MS: "300" });
  assert.equal(await owner.line(), "in a");
  owner.child.kill("SIGSTOP");
  assert.equal(await f.client.execute("frozen", () => run("a", () => "taken over")), "taken over");
  owner.child.kill("SIGCONT");
  assert.equal(await owner.line(), "lease_lost");
});

test("a sidecar that is killed while a body runs and a step waits costs no second run", async () => {
  let runs = 0;
  const restarts = [];
  const body = (result) => async () => {
    runs++;
    await Promise.all(restarts); // a sidecar serves a moment before it prints its address
    await f.sidecar.kill();
    restarts.push(f.sidecar.start());
    return result;
  };
  const results = await f.client.execute("restart", () =>
    Promise.all([
      sleep("nap", 300),
      run("plain", body("x".repeat(1 << 20)), { input: 1 }).then(async (large) => [
        large.length,
        await run("guarded", body("paid"), { atMostOnce: true }),
      ]),
    ]),
  );
  await Promise.all(restarts);
  assert.deepEqual([results, runs], [[null, [1 << 20, "paid"]], 2]);
});

test("a request or a reply that is lost is made up for by a resend", async (t) => {
  const [host, port] = f.sidecar.address.split(":");
  let lose;
  let connections = 0;
  const proxy = createServer((near) => {
    connections++;
    const far = connect(Number(port), host);
    for (const [from, to, direction] of [
      [near, far, "request"],
      [far, near, "reply"],
    ]) {
      from
        .on("error", () => {})
        .on("close", () => to.destroy())
        .on("data", (bytes) => {
          if (lose !== direction) return to.write(bytes);
          lose = undefined;
          from.destroy();
        });
    }
  });
  await once(proxy.listen(0, host), "listening");
  const client = new Client(`${host}:${proxy.address().port}`, quiet);
  t.after(() => client.close().then(() => proxy.close()));

  const effects = [];
  await client.execute("lossy", async () => {
    for (const direction of ["request", "reply"]) {
      lose = direction; // of the intent, and then of the outcome
      await run(direction, ({ attempt }) => effects.push([(lose = direction), attempt]), { atMostOnce: true });
    }
  });
  assert.deepEqual(
    [effects, connections],
    [
      [
        ["request", 1],
        ["reply", 1],
      ],
      5,
    ],
  );
});

test("a first contact that fails says how to start a sidecar, and a later call reaches it", async (t) => {
  const address = `unix://${join(directory(), "s")}`;
  const client = new Client(` ${address}\n`, { ...quiet, firstContactMs: 100 });
  t.after(() => client.close());
  await assert.rejects(client.execute("early", never), {
    reason: "no_sidecar",
    message: /start one with: stepkeep serve/,
  });
  const sidecar = await new Sidecar(address).start();
  await eventually(() =>
    client.execute("early", () => true).catch((error) => assert.equal(error.reason, "no_sidecar")),
  );
  await sidecar.kill();
  await assert.rejects(client.result("away", { signal: AbortSignal.timeout(300) }), { reason: "interrupted" });
});

test("a malformed address is refused at once", () => {
  for (const address of ["localhost", "http://localhost:7420", "localhost:99999", "unix://"])
    assert.throws(() => new Client(address), /is not an address/);
});
