import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { costs, play, received, serve } from "./llm-fixture.js";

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
      assert.deepEqual(sent, calls.map((call) => JSON.parse((call.sent ?? call.body) || "0")));
      assert.deepEqual((await f.sidecar.json("status", t.name)).workflow.spent ?? {}, spent);
    });
  }
});
