import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

import { run } from "stepkeep";
import { durableFetch } from "stepkeep/llm";

import { exec, latch, partly, shared, start } from "./fixture.js";
import {
  anthropic,
  ask,
  assertRecorded,
  calls,
  delays,
  errors,
  openai,
  play,
  replies,
  requests,
  serve,
} from "./llm-fixture.js";

const f = shared();
const durable = durableFetch();
const { chat, "chat stream": stream, "rate limit": limited } = replies;
const silent = () => {};

const visit = (t, fn) => partly(f.client, t.name, (_, shutDown) => fn(shutDown));
const recorded = (t, tokens, ...outcomes) => assertRecorded(f.sidecar, t.name, tokens, outcomes);
const post = (url, init) => durable(url, { method: "POST", body: "{}", ...init });
const text = async (url, init) => (await post(url, init)).text();

async function twice(t, fn) {
  await visit(t, (shutDown) => fn(false, shutDown));
  await visit(t, (shutDown) => fn(true, shutDown));
}

async function assertNext(reader, events) {
  let got = "";
  while (got.length < events.join("").length) got += Buffer.from((await reader.read()).value);
  assert.equal(got, events.join(""));
}

describe("the vectors of every SDK", { concurrency: 4 }, () => {
  for (const v of requests) {
    test(`the input hash of ${v.name}`, async (t) => {
      const url = await serve(t, chat);
      await visit(t, () =>
        text(url + v.url, { method: v.method, body: v.body || undefined, headers: { "content-type": v.content_type } }),
      );
      assert.equal(
        Buffer.from((await f.sidecar.json("steps", t.name, "llm")).step.input_hash, "base64").toString("hex"),
        v.sha256,
        v.input,
      );
    });
  }

  for (const [name, v] of Object.entries(replies)) {
    test(`the record and replay of ${name}`, async (t) => {
      const [url, seen] = [await serve(t, v), v.events.slice(0, v.seen).join("")];
      await twice(t, async () => {
        const response = await post(url);
        let [body, broke] = ["", false];
        try {
          for await (const chunk of response.body ?? []) body += Buffer.from(chunk);
        } catch {
          broke = true;
        }
        assert.deepEqual([response.status, body, broke], [v.status, seen, v.code === "llm_connection"]);
      });
      const { result, error } = await f.sidecar.json("steps", t.name, "llm");
      const body = v.base64 ? { body_base64: btoa(seen) } : seen && { body: seen };
      assert.deepEqual(JSON.parse(result?.json ?? error.details_json), {
        status: v.status,
        headers: v.headers,
        ...body,
      });
      assert.deepEqual(
        [error?.code ?? "", (await f.sidecar.json("status", t.name)).workflow.spent?.tokens ?? 0],
        [v.code, v.tokens],
      );
    });
  }
});

describe("fetch", { concurrency: 4 }, () => {
  for (const [name, lag] of [
    ["chat stream", 0],
    ["responses stream", 0],
    ["messages stream", 0],
    ["other stream", 1],
  ]) {
    test(`the events of a ${name} arrive as sent, and the last only once recorded`, async (t) => {
      const [v, resume] = [replies[name], latch()];
      const url = await serve(t, play(v, v.events.length - 1, resume));
      await visit(t, async () => {
        const reader = (await post(url)).body.getReader();
        await assertNext(reader, v.events.slice(0, -1 - lag));
        resume.open();
        await assertNext(reader, v.events.slice(-1 - lag));
        await post(url, { signal: AbortSignal.abort() }).then(assert.fail, (error) =>
          assert.equal(error.reason, "interrupted"),
        );
        await recorded(t, v.tokens, "llm", "llm#2 canceled");
      });
    });
  }

  test("a shutdown in a stream stores nothing and spends no retry", async (t) => {
    const url = await serve(t, play(stream, 1), play(stream, 1), stream);
    const turn = (heard) =>
      run(
        "turn",
        async () => {
          for await (const piece of calls["chat stream"](url, "hello")) heard(piece);
        },
        { retry: { maxAttempts: 2 } },
      );
    await twice(t, (_, shutDown) => assert.rejects(turn(shutDown), { reason: "interrupted" }));
    await recorded(t, 46); // the estimates of both streams
    await f.client.execute(t.name, () => turn(silent));
    await recorded(t, 56, "turn/llm", "turn");
  });

  test("a stream that is aborted is recorded as cut off before the next call", async (t) => {
    const url = await serve(t, play(stream, 1), chat);
    await twice(t, async () => {
      const stop = new AbortController();
      const response = await post(url, { signal: stop.signal });
      stop.abort();
      await assert.rejects(response.text(), { name: "AbortError" });
      await text(url);
    });
    await recorded(t, 10, "llm canceled", "llm#2");
  });

  test("a request outside a workflow is never sent", async (t) => {
    await assert.rejects(post(await serve(t)), /outside any workflow/);
  });

  test("overlapping calls each get their own reply, in whatever order a replay makes them", async (t) => {
    const echo = (request, response) => response.end(request.url);
    const url = await serve(t, echo, echo, echo, echo);
    await twice(t, async (replay) => {
      const paths = replay ? ["/c", "/b", "/a"] : ["/a", "/b", "/c"];
      assert.deepEqual(await Promise.all(paths.map((path) => text(url + path))), paths);
      await durableFetch({ step: "judge" })(url, { method: "POST" });
    });
    await recorded(t, 0, "llm", "llm#2", "llm#3", "judge");
  });

  test("a changed prompt is a mismatch that names the message", async (t) => {
    const url = await serve(t, chat);
    const say = (content) =>
      text(url, { body: JSON.stringify({ model: "m", messages: [{ content: "be brief" }, { content }] }) });
    await visit(t, () => say("hello"));
    await assert.rejects(
      f.client.execute(t.name, () => say("goodbye")),
      { reason: "mismatch", message: /json\.messages\[1\]/ },
    );
  });

  for (const { agent, retry_after: delay, skipped_in: skippedIn } of delays) {
    test(`a replay skips a delay of ${delay} only if ${agent} waits for it`, async (t) => {
      const url = await serve(t, { status: 429, headers: { "retry-after": delay } });
      await twice(t, async (replay) => {
        const { headers } = await post(url, { headers: { "user-agent": agent } });
        const skipped = replay && skippedIn.includes("typescript");
        const got = [headers.get("retry-after"), headers.get("retry-after-ms") === "1", headers.get("x-should-retry")];
        assert.deepEqual(got, [skipped ? "0" : delay, skipped, null]);
      });
    });
  }

  test("a second call does not wait for an open stream", async (t) => {
    const resume = latch();
    const url = await serve(t, play(stream, 1, resume), chat);
    await twice(t, async () => {
      const long = await post(url);
      await text(`${url}/meanwhile`);
      resume.open();
      assert.equal(await long.text(), stream.events.join(""));
    });
  });

  test("broken connections, timeouts and aborts replay as the same errors", async (t) => {
    let stop;
    const url = await serve(
      t,
      { ...chat, breaks: true },
      { ...chat, events: ['{"id"'] },
      () => stop.abort(new DOMException("late", "TimeoutError")),
      () => stop.abort(),
    );
    await twice(t, async () => {
      for (const error of [
        { code: "llm_connection" },
        { code: "llm_connection" },
        { code: "timeout" },
        { name: "AbortError" },
      ]) {
        await assert.rejects(post(url, { signal: (stop = new AbortController()).signal }), error);
        assert.equal(stop.signal.aborted, error.code !== "llm_connection");
      }
    });
    await recorded(t, 0, "llm llm_connection", "llm#2 llm_connection", "llm#3 timeout", "llm#4 canceled");
  });

  test("tokens reach the budget, but not those of a GET", async (t) => {
    const url = await serve(t, chat, chat, stream);
    await assert.rejects(
      f.client.execute(
        t.name,
        async () => {
          await durable(url);
          for (let i = 0; i < 3; i++) await text(url);
        },
        { budgets: { tokens: 15 } },
      ),
      { parkReason: "budget" },
    );
    await recorded(t, 20, "llm", "llm#2", "llm#3");
  });

  test("compressed replies are recorded plain", async (t) => {
    const url = await serve(
      t,
      ...[chat, stream].map((v) => ({
        ...v,
        headers: { ...v.headers, "content-encoding": "gzip" },
        events: [gzipSync(v.events.join(""))],
      })),
    );
    await twice(t, async () => {
      for (const v of [chat, stream]) assert.equal(await text(url), v.events.join(""));
    });
    await recorded(t, 20, "llm", "llm#2");
  });

  test("an error is recorded without the credentials of its URLs", (t) =>
    visit(t, async () => {
      for (const v of errors)
        await assert.rejects(
          run("fail", () => Promise.reject(new Error(v.raised))),
          { message: v.recorded },
        );
    }));

  test("a signed location reaches the caller but not the record", async (t) => {
    const url = await serve(t, (_, response) =>
      response.writeHead(302, { location: "/file?sig=SECRET" }).end("see /file?sig=SECRET"),
    );
    await twice(t, async (replaying) => {
      const response = await post(url, { redirect: "manual" });
      assert.equal(response.headers.get("location"), replaying ? "/file?sig=[hidden]" : "/file?sig=SECRET");
      assert.equal(await response.text(), "see /file?sig=[hidden]");
    });
  });

  test("credentials are nowhere in the store", async (t) => {
    const headers = {
      authorization: "Bearer SECRET-of-the-bearer-1",
      "x-api-key": "SECRET-of-the-header-1",
      cookie: "a=b; id=SECRET-of-the-cookie-1",
    };
    const echo = (request) =>
      `ECHO ${request.url} ${decodeURIComponent(request.url)} ${Object.keys(headers).map((name) => request.headers[name])}`;
    const echoes =
      (status, type, as = String) =>
      (request, response) => {
        response
          .writeHead(status, {
            "content-type": type,
            "set-cookie": "id=SECRET-new",
            "x-request-id": request.headers["x-api-key"],
          })
          .end(as(echo(request)));
      };
    const url = await serve(
      t,
      echoes(200, "text/plain"),
      echoes(401, "text/plain"),
      echoes(200, "text/event-stream", (e) => `data: ${e}\n\ndata: {"error": "${e}"}\n\n`),
    );
    const keyed = `${url}?key=SECRET%2Fof-the-query-1`;
    await visit(t, async () => {
      for (let i = 0; i < 3; i++) assert.match(await text(keyed, { headers }), /Bearer \[hidden\]/);
      const failing = durableFetch({ fetch: () => Promise.reject(new Error(echo({ url: keyed, headers }))) });
      await assert.rejects(failing(keyed, { headers }), /ECHO/);
    });
    // Values this small and this new are in the log, uncompressed: the echoes show it.
    const files = readdirSync(f.sidecar.data, { recursive: true, withFileTypes: true }).filter((entry) =>
      entry.isFile(),
    );
    const stored = files.map((entry) => readFileSync(join(entry.path, entry.name), "latin1")).join("");
    assert.ok(stored.split("ECHO").length > 4);
    assert.ok(!stored.includes("SECRET"));
  });
});

describe("the libraries of OpenAI and Anthropic", { concurrency: 4 }, () => {
  test("a killed agent keeps its retry and redoes only its cut stream", async (t) => {
    const { events, ...cut } = replies["chat stream that ends early"];
    const url = await serve(t, limited, replies.messages, play({ ...cut, events: [...events, ""] }, 2), stream);
    const doomed = start(process.execPath, [fileURLToPath(new URL("llm-agent.js", import.meta.url)), t.name, url], {
      STEPKEEP_ADDR: f.sidecar.address,
    });
    for (const piece of ["xyz", "a", "b"]) assert.equal(await doomed.line(), piece);
    await doomed.kill();
    await twice(t, async () => {
      for (const call of ["messages", "chat stream"]) assert.equal(await ask(call, url, call), "xyz");
    });
    await recorded(t, 43, "llm llm_reply", "llm#2", "llm#3"); // with the prompt that was lost
  });

  test("the code in the manual runs", async (t) => {
    const [, code] = /```js\n(.*?)```/s.exec(
      readFileSync(new URL("../../../docs/integrations/model-calls.md", import.meta.url), "utf8"),
    );
    const env = { STEPKEEP_ADDR: f.sidecar.address, OPENAI_BASE_URL: await serve(t, chat), OPENAI_API_KEY: "stand-in" };
    const { stdout } = await exec(process.execPath, ["--input-type=module", "--eval", code], {
      env,
      cwd: new URL("..", import.meta.url),
    });
    assert.equal(stdout, "xyz\n");
    await assertRecorded(f.sidecar, "greeting", 10, ["llm"]);
  });

  for (const [name, create] of Object.entries({
    OpenAI: (url, ...request) => openai(url).chat.completions.create(...request),
    Anthropic: (url, ...request) => anthropic(url).messages.create(...request),
  })) {
    test(`a user's timeout of a call to ${name} is recorded, and a replay does not retry it`, async (t) => {
      const url = await serve(t, silent);
      const call = () =>
        create(
          url,
          { model: "m", max_tokens: 9, messages: [] },
          { signal: AbortSignal.timeout(1500), timeout: 60_000 },
        );
      await twice(t, () => assert.rejects(call(), /aborted/));
      await recorded(t, 19, "llm canceled");
    });

    test(`an abort of a call to ${name} that does not come again is replayed as a refusal`, async (t) => {
      let stop;
      const url = await serve(t, () => stop.abort());
      await twice(t, (replay) => {
        stop = new AbortController();
        const call = create(url, { model: "m", max_tokens: 9, messages: [] }, { signal: stop.signal, timeout: 60_000 });
        return assert.rejects(call, replay ? { status: 400 } : /aborted/);
      });
      await recorded(t, 19, "llm canceled");
    });
  }

  test("an upload is one step, and replays whatever its boundary", async (t) => {
    const url = await serve(t, { ...chat, events: ['{"text": "xyz"}'] });
    await twice(t, async () => {
      assert.equal(
        (await openai(url).audio.transcriptions.create({ model: "m", file: new File(["RIFF"], "a.wav") })).text,
        "xyz",
      );
    });
    await recorded(t, 0, "llm");
  });

  for (const call of Object.keys(calls)) {
    test(`retries of ${call} replay at once, and no later call shifts`, { timeout: 30_000 }, async (t) => {
      const url = await serve(
        t,
        limited,
        { status: 503, headers: { "retry-after": "90" } },
        replies[call],
        replies[call],
      );
      // The first execution does not retry the second failure, so only a replay could wait for it.
      await visit(t, () => assert.rejects(ask(call, url, "first", { maxRetries: 1 }), { status: 503 }));
      await twice(t, async () => {
        for (const prompt of ["first", "second"]) assert.equal(await ask(call, url, prompt), "xyz");
      });
      await recorded(t, 20, "llm llm_reply", "llm#2 llm_reply", "llm#3", "llm#4");
    });

    test(`resume repeats the last try of the ${call} that failed the workflow`, async (t) => {
      const url = await serve(t, limited, limited, limited, replies[call]);
      await assert.rejects(
        f.client.execute(t.name, () => ask(call, url, "first")),
        /429/,
      );
      assert.equal(await f.client.execute(t.name, () => ask(call, url, "first"), { resumeFailed: true }), "xyz");
    });

    test(`a halt in ${call} is not retried, and reaches execute`, async (t) => {
      const url = await serve(t, replies[call]);
      await visit(t, () => ask(call, url, "first"));
      const fetch = t.mock.fn(durable);
      await assert.rejects(
        f.client.execute(t.name, () => ask(call, url, "another", { fetch }).catch(silent)),
        { reason: "mismatch" },
      );
      await assert.rejects(ask(call, url, "first", { fetch }), /outside any workflow/);
      assert.equal(fetch.mock.callCount(), 2);
    });

    test(`a loop that breaks out of ${call} has it recorded before the next call`, async (t) => {
      const resume = latch();
      const url = await serve(t, play(replies[call], call.endsWith("stream") ? 1 : -1, resume), replies[call]);
      await visit(t, async () => {
        for await (const piece of calls[call](url, "first")) {
          assert.ok("xyz".startsWith(piece));
          setTimeout(resume.open, 50);
          break;
        }
        assert.equal(await ask(call, url, "second"), "xyz");
      });
      await recorded(t, 20, "llm", "llm#2");
    });
  }

  for (const call of ["chat", "messages"]) {
    test(`a timeout of ${call} is retried on replay as it first was`, async (t) => {
      const url = await serve(t, silent, replies[call]);
      await twice(t, async () => assert.equal(await ask(call, url, "first", { timeout: 1500 }), "xyz"));
      await recorded(t, 37, "llm timeout", "llm#2");
    });
  }
});
