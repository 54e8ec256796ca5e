import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { long, received, replies, serve } from "./llm-fixture.js";

const f = shared();
const durable = durableFetch();

describe("long replies replay as the caller saw them", { concurrency: 4 }, () => {
  for (const { reply, event, after, spaces, reason } of long) {
    test(reply, async (t) => {
      const v = replies[reply];
      const events = v.events.with(event, v.events[event].replace(after, after + " ".repeat(spaces)));
      const url = await serve(t, { ...v, events });
      for (let i = 0; i < 2; i++) {
        const body = await partly(f.client, t.name, async () => received(await durable(url, { method: "POST" })));
        assert.ok(body === events.slice(0, v.seen).join(""));
      }
      const { error: { code = "", message = "" } = {} } = await f.sidecar.json("steps", t.name, "llm");
      assert.equal(code, v.code);
      assert.ok(message.includes(reason));
    });
  }
});
