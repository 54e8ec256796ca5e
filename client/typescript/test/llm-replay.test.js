import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { run } from "stepkeep";
import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { ask, assertRecorded, long, received, replies, serve } from "./llm-fixture.js";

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

test("library retries in a retried step shift no call", async (t) => {
  const { chat, "rate limit": limited } = replies;
  const url = await serve(t, limited, limited, chat, chat, chat);
  let attempts = 0;
  for (let i = 0; i < 2; i++) { // The third attempt is shut down, so the fourth finds the tries on record.
    await partly(f.client, t.name, (_, shutDown) => run("turn", async () => {
      for (const prompt of ["first", "second", "third"].slice(0, ++attempts)) await ask("chat", url, prompt);
      if (attempts === 3) shutDown();
      if (attempts < 4) throw new Error("a tool failed");
    }, { retry: { maxAttempts: 5, initialDelayMs: 1 } }).catch(() => {}));
  }
  await assertRecorded(f.sidecar, t.name, 30, ["turn", "turn/llm llm_reply", "turn/llm#2 llm_reply", "turn/llm#3", "turn/llm#4", "turn/llm#5"]);
});
