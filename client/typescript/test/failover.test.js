import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import { checkpoint, Client, run, sleep } from "stepkeep";

import { AttachRequestSchema, AttachResponseSchema } from "../dist/gen/stepkeep/v1/agent_pb.js";
import { Reason } from "../dist/gen/stepkeep/v1/reason_pb.js";
import { directory, eventually, latch, never, quiet, shared } from "./fixture.js";
import { Relay } from "./relay.js";

const f = shared();
const dead = `unix:${directory()}/none`;

function connect(t, addresses, options) {
  const log = [];
  const client = new Client(addresses, {
    logger: { warn: (line) => log.push(line) },
    firstContactMs: 30_000,
    ...options,
  });
  t.after(() => client.close());
  return {
    client,
    log,
    movesTo: (address) => log.filter((line) => line.includes(`moved to the sidecar at ${address} `)).length,
  };
}

/** The second is cut at first, so that however slow the machine is, a client begins with the first. */
async function relays(t) {
  const [first, second] = [
    await new Relay().start(t, f.sidecar.address),
    await new Relay().start(t, f.sidecar.address),
  ];
  second.cut();
  return [first, second];
}

/** Stands in for a sidecar whose store goes away at the first call of a workflow. */
async function storeless(t) {
  const seen = { away: false };
  const server = new Server();
  const refusal = { case: "refusal", value: { reason: Reason.UNAVAILABLE, message: "the store is away" } };
  server.register(
    "/stepkeep.v1.AgentService/Attach",
    (stream) => {
      seen.metadata = stream.metadata.getMap();
      stream.on("data", ({ calls }) => {
        seen.away ||= calls.some(({ request }) => request.case === "openWorkflow");
        stream.write({
          replies: calls.map(({ id }) => ({ id, response: seen.away ? refusal : { case: "ping", value: true } })),
        });
      });
    },
    (batch) => Buffer.from(toBinary(AttachResponseSchema, create(AttachResponseSchema, batch))),
    (bytes) => fromBinary(AttachRequestSchema, bytes),
    "bidi",
  );
  t.after(() => server.forceShutdown());
  seen.address = `127.0.0.1:${await promisify(server.bindAsync.bind(server))("127.0.0.1:0", ServerCredentials.createInsecure())}`;
  return seen;
}

describe("a client with several addresses", { concurrency: true }, () => {
  for (const [name, lose, size] of [
    ["cut during the body", (relay) => relay.cut(), 10],
    ["stalled during the finish", (relay) => relay.stall(), 10],
    ["stalled during the upload", (relay) => relay.stall(100_000), 2 << 20],
  ]) {
    test(`runs a guarded body once when its sidecar is ${name}`, async (t) => {
      const [first, second] = await relays(t);
      const { client, movesTo } = connect(t, [first.address, second.address]);
      let count = 0;
      const pay = () => {
        count++;
        lose(first);
        second.mend();
        return "r".repeat(size);
      };
      assert.equal(await client.execute(name, async () => (await run("pay", pay, { atMostOnce: true })).length), size);
      assert.deepEqual(
        [count, movesTo(second.address), (await f.sidecar.json("status", name)).workflow.executions],
        [1, 1, 1],
      );
    });
  }

  test("has a worker wait while all are away, and go on with the first that is back", async (t) => {
    const [first, second] = await relays(t);
    const { client, log, movesTo } = connect(t, `${first.address} , ${second.address},`);
    let count = 0;
    const stop = new AbortController();
    const served = client
      .worker()
      .register("job", () => run("pay", () => ++count === 1 && first.cut(), { atMostOnce: true }))
      .serve({ signal: stop.signal });
    await f.client.start("job", "job-1");
    await eventually(() => count > 0 && log.some((line) => line.includes("waiting for")));
    second.mend();
    await f.client.result("job-1");
    await f.client.start("job", "job-2");
    await f.client.result("job-2");
    stop.abort();
    await served;
    assert.deepEqual([count, movesTo(second.address)], [2, 1]);
  });

  test("has a worker unload a workflow however long all are away", async (t) => {
    const [first, second] = await relays(t);
    const [stop, cut] = [new AbortController(), latch()];
    const served = connect(t, [first.address, second.address])
      .client.worker({ idleMs: 1 })
      .register("napper", () => sleep("nap", 3_600_000).finally(() => cut.open(first.cut())), { leaseTtlMs: 3_600_000 })
      .serve({ signal: stop.signal });
    await f.client.start("napper", "napper");
    await cut;
    await setTimeout(5500); // longer than a worker that is stopping would wait
    second.mend();
    await eventually(async () => (await f.sidecar.json("status", "napper")).workflow.owner === "");
    stop.abort();
    await served;
  });

  test("gets a reply that takes longer than a sidecar may be silent", async (t) => {
    const [report, both] = ["r".repeat(240_000), await relays(t)];
    await f.client.execute("slow-network", () => report);
    for (const relay of both) {
      relay.bytesPerSecond = report.length / 3;
      relay.mend();
    }
    assert.equal(
      await connect(
        t,
        both.map(({ address }) => address),
      ).client.result("slow-network"),
      report,
    );
  });

  test("leaves a sidecar whose store is away", async (t) => {
    const [[, second], first] = [await relays(t), await storeless(t)];
    const result = connect(t, [first.address, second.address]).client.execute("store-away", () => 7);
    await eventually(() => first.away);
    second.mend();
    assert.equal(await result, 7);
    assert.equal(first.metadata["stepkeep-failover"], "true");
  });

  test("passes over a dead first address, as does the binary that saves a workspace", async (t) => {
    const { client, movesTo } = connect(t, [dead, f.sidecar.address]);
    assert.equal(
      await client.execute("dead-first", async () => (await checkpoint("c", 1, { workspace: directory() })).number),
      1,
    );
    assert.equal(movesTo(f.sidecar.address), 1);
  });

  test("tries each at the first contact, however short its patience", async (t) => {
    const { client } = connect(t, [dead, `${dead}2`], { firstContactMs: 0 });
    await assert.rejects(client.execute("nowhere", never), {
      reason: "no_sidecar",
      message: /\/none: .*; unix:.*\/none2: /,
    });
  });

  test("checks every one of them", () => {
    assert.throws(() => new Client(":1,sidecar,:2"), /"sidecar" is not an address/);
    assert.throws(() => new Client(" , "), /"," is not an address/);
    assert.throws(
      () => new Client(["tls://a.invalid:1", ":2", "b.invalid:3"], { token: "s" }),
      /use the address tls:\/\/b\.invalid:3/,
    );
    assert.equal(new Client(" :1 , 127.0.0.1:1,unix:///a, b/s,:2,", quiet).address, ":1,unix:///a, b/s,:2");
  });
});
