import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { describe, test } from "node:test";

import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { assertRecorded, costs, play, received, serve, unanswered } from "./llm-fixture.js";

const f = shared();
const durable = durableFetch();

describe("calls spend as in every SDK", { concurrency: 4 }, () => {
  for (const { name, calls, spent } of costs) {
    test(name, async (t) => {
      const sent = [];
      const noting = (reply) => (request, response, body) => {
        sent.push(JSON.parse(body || "0"));
        return play(reply)(request, response);
      };
      const url = await serve(t, ...calls.flatMap(({ refusal, reply }) => [refusal ?? [], noting(reply)].flat()));
      for (let i = 0; i < 2; i++) {
        await partly(f.client, t.name, async () => {
          for (const { method, url: path, body, reply, seen = reply.events.join("") } of calls) {
            assert.equal(await received(await durable(url + path, { method, body: body || undefined })), seen);
          }
        });
      }
      assert.deepEqual(
        sent,
        calls.map((call) => JSON.parse((call.sent ?? call.body) || "0")),
      );
      assert.deepEqual((await f.sidecar.json("status", t.name)).workflow.spent ?? {}, spent);
    });
  }
});

describe("a call that gets no reply spends an estimate", { concurrency: 4 }, () => {
  for (const { name, url: path, body, tokens } of unanswered) {
    test(name, async (t) => {
      const url = await serve(t, (request) => request.socket.destroy());
      const call = () => durable(url + path, { method: "POST", body: body.replace("FILE", "QUJD".repeat(50_000)) });
      for (let i = 0; i < 2; i++) await partly(f.client, t.name, () => assert.rejects(call()));
      await assertRecorded(f.sidecar, t.name, tokens, ["llm llm_connection"]);
    });
  }
});

test("a call that is cut off spends an estimate, and stays cut off", async (t) => {
  const [{ url: path, body, tokens }] = unanswered;
  const stop = new AbortController();
  const url = await serve(t, () => stop.abort());
  await assert.rejects(
    f.client.execute(
      t.name,
      async () => {
        await assert.rejects(durable(url + path, { method: "POST", body, signal: stop.signal }));
        await durable(url);
      },
      { budgets: { tokens: 100 } },
    ),
    { parkReason: "budget" },
  );
  await assertRecorded(f.sidecar, t.name, tokens, ["llm canceled"]);
});

test("a refused connection spends nothing", async (t) => {
  const [{ url: path, body }] = unanswered;
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  await once(server.close(), "close");
  await f.client.execute(
    t.name,
    async () => {
      for (let i = 0; i < 2; i++) await assert.rejects(durable(url + path, { method: "POST", body }));
    },
    { budgets: { tokens: 1 } },
  );
  await assertRecorded(f.sidecar, t.name, 0, ["llm llm_connection", "llm#2 llm_connection"]);
});

test("a background reply holds back prompts but not polls", async (t) => {
  const [{ url: path, body, reply }] = costs[0].calls;
  const url = await serve(t, reply, reply);
  await assert.rejects(
    f.client.execute(
      t.name,
      async () => {
        await durable(url + path, { method: "POST", body });
        await durable(`${url}/responses/r1`);
        await durable(url + path, { method: "POST", body });
      },
      { budgets: { tokens: 1500 } },
    ),
    { parkReason: "budget" },
  );
});
