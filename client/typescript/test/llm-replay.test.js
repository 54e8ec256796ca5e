import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { run } from "stepkeep";
import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { anthropic, ask, assertRecorded, long, openai, play, received, replies, serve } from "./llm-fixture.js";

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
  for (let i = 0; i < 2; i++) {
    // The third attempt is shut down, so the fourth finds the tries on record.
    await partly(f.client, t.name, (_, shutDown) =>
      run(
        "turn",
        async () => {
          for (const prompt of ["first", "second", "third"].slice(0, ++attempts)) await ask("chat", url, prompt);
          if (attempts === 3) shutDown();
          if (attempts < 4) throw new Error("a tool failed");
        },
        { retry: { maxAttempts: 5, initialDelayMs: 1 } },
      ).catch(() => {}),
    );
  }
  await assertRecorded(f.sidecar, t.name, 30, [
    "turn",
    "turn/llm llm_reply",
    "turn/llm#2 llm_reply",
    "turn/llm#3",
    "turn/llm#4",
    "turn/llm#5",
  ]);
});

describe("a stream that is aborted replays what the caller read", { concurrency: 8 }, () => {
  for (const [name, spaces] of [
    ["AbortError", 0],
    ["AbortError", 100_000],
    ["TimeoutError", 0],
  ]) {
    test(`${name} after ${spaces} spaces`, async (t) => {
      const v = replies["chat stream"];
      const events = v.events.with(0, v.events[0].replace("{", "{" + " ".repeat(spaces)));
      const url = await serve(t, play({ ...v, events }, 2));
      for (const replay of [false, true]) {
        await partly(f.client, t.name, async () => {
          const stop = new AbortController();
          const reader = (await durable(url, { method: "POST", signal: stop.signal })).body.getReader();
          assert.ok(Buffer.from((await reader.read()).value).toString() === events[0]);
          assert.equal(stop.signal.aborted, false);
          if (!replay) stop.abort(new DOMException("enough", name));
          await assert.rejects(reader.read());
          assert.equal(stop.signal.reason.name, name);
        });
      }
    });
  }

  const asking = { model: "m", max_tokens: 9, messages: [], stream: true };
  for (const [reply, create] of Object.entries({
    "chat stream": (url, options) => openai(url).chat.completions.create(asking, options),
    "messages stream": (url, options) => anthropic(url).messages.create(asking, options),
  })) {
    for (const arrives of [false, true]) {
      test(`a ${reply} that ${arrives ? "has arrived whole" : "is under way"}`, async (t) => {
        const url = await serve(t, play(replies[reply], arrives ? -1 : 2), replies.chat);
        const isRecorded = async () =>
          (await f.sidecar.json("steps", t.name)).steps?.some(({ state }) => /SUCCEEDED/.test(state));
        for (const replay of [false, true]) {
          const seen = await partly(f.client, t.name, async () => {
            const stop = new AbortController();
            const events = [];
            for await (const event of await create(url, { signal: stop.signal })) {
              events.push(event);
              if (replay) continue;
              while (arrives && !(await isRecorded()));
              stop.abort();
            }
            await run("act", () => events.length, { input: events, atMostOnce: true });
            await ask("chat", url, "next");
            return events;
          });
          assert.equal(seen.length, 1);
        }
      });
    }
  }
});
