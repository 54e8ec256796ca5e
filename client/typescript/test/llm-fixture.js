// A stand-in for a model's API, and calls to it through the real libraries.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { durableFetch } from "stepkeep/llm";

export const { costs, delays, errors, exchanges, long, requests, replies, unanswered } = JSON.parse(
  readFileSync(new URL("../../llm/testdata/vectors.json", import.meta.url)),
);

/** Sends a reply of the vectors. With `pauseAt`, the events from that one on wait for `resume`. */
export function play({ status, headers, events = [], breaks }, pauseAt, resume = new Promise(() => {})) {
  return async (_, response) => {
    response.writeHead(status, headers);
    for (const [i, event] of events.entries()) {
      if (i === pauseAt) await resume;
      await new Promise((sent) => response.write(event, sent));
    }
    if (breaks) response.socket.end();
    else response.end();
  };
}

/** Answers each request with the next of the script, and returns its URL. Each must be asked for once. */
export async function serve(t, ...script) {
  let asked = 0;
  const server = createServer((request, response) => {
    const next = script[asked++] ?? { status: 418 };
    let body = "";
    request.on("data", (chunk) => (body += chunk));
    request.on("end", () => (typeof next === "function" ? next : play(next))(request, response, body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
    assert.equal(asked, script.length, "the requests that the model got");
  });
  return `http://127.0.0.1:${server.address().port}`;
}

const settings = (baseURL, more) => ({ baseURL, apiKey: "stand-in", fetch: durableFetch(), ...more });
export const openai = (url, more) => new OpenAI(settings(url, more));
export const anthropic = (url, more) => new Anthropic(settings(url, more));
const asking = (content, stream) => ({ model: "m", max_tokens: 9, messages: [{ role: "user", content }], stream });

/** A call for each reply of that name, which yields the pieces of its answer. */
export const calls = {
  async *chat(url, prompt, more) {
    yield (await openai(url, more).chat.completions.create(asking(prompt))).choices[0].message.content;
  },
  async *"chat stream"(url, prompt, more) {
    for await (const chunk of await openai(url, more).chat.completions.create(asking(prompt, true)))
      yield chunk.choices[0]?.delta.content ?? "";
  },
  async *"responses stream"(url, input, more) {
    for await (const event of await openai(url, more).responses.create({ model: "m", input, stream: true }))
      yield event.delta ?? "";
  },
  async *messages(url, prompt, more) {
    yield (await anthropic(url, more).messages.create(asking(prompt))).content[0].text;
  },
  async *"messages stream"(url, prompt, more) {
    for await (const event of await anthropic(url, more).messages.create(asking(prompt, true)))
      yield event.delta?.text ?? "";
  },
};

export async function ask(call, url, prompt, more) {
  let answer = "";
  for await (const piece of calls[call](url, prompt, more)) answer += piece;
  return answer;
}

/** Returns as much of a body as arrives. */
export async function received(response) {
  const chunks = [];
  await response.body.pipeTo(new WritableStream({ write: (chunk) => void chunks.push(chunk) })).catch(() => {});
  return Buffer.concat(chunks).toString();
}

/** Checks the tokens spent, and the steps that have an outcome, less timers: each an ID, with a failure's code after a space. */
export async function assertRecorded(sidecar, id, tokens, outcomes) {
  const [{ steps = [] }, { workflow }] = await Promise.all([sidecar.json("steps", id), sidecar.json("status", id)]);
  const ended = steps.filter(({ state, step_id: id }) => /SUCCEEDED|FAILED/.test(state) && !id.includes("#timeout:"));
  const codes = await Promise.all(
    ended.map(async (s) => (/FAILED/.test(s.state) ? (await sidecar.json("steps", id, s.step_id)).error.code : "")),
  );
  assert.deepEqual(ended.map((s, i) => `${s.step_id} ${codes[i]}`.trim()).sort(), outcomes.toSorted());
  assert.equal(workflow.spent?.tokens ?? 0, tokens);
}
