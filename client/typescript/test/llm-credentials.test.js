import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { oidcFederationProvider } from "@anthropic-ai/sdk/lib/credentials/oidc-federation";
import { run } from "stepkeep";
import { durableFetch } from "stepkeep/llm";

import { partly, shared } from "./fixture.js";
import { ask, assertRecorded, exchanges, replies, serve } from "./llm-fixture.js";

const f = shared();
const durable = durableFetch();
const token = { ...replies.chat, events: ['{"access_token":"SECRET","token_type":"Bearer","expires_in":3600}'] };
const visit = (t, fn) => partly(f.client, t.name, fn);
const record = async (t, step) => JSON.stringify(await f.sidecar.json("steps", t.name, step));

describe("credentials", { concurrency: 4 }, () => {
  for (const { name, method, url: path, headers, body, step } of exchanges) {
    test(`no token is recorded of ${name}`, async (t) => {
      const url = await serve(t, token);
      const response = await visit(t, async () =>
        (await durable(url + path, { method, headers, body: body || undefined })).text(),
      );
      assert.equal(response, token.events[0]);
      if (step) assert.doesNotMatch(await record(t, "llm"), /SECRET/);
      else await assertRecorded(f.sidecar, t.name, 0, []);
    });
  }

  for (const [call, identity] of Object.entries({
    chat: (subject) => ({
      workloadIdentity: {
        identityProviderId: "p",
        serviceAccountId: "s",
        provider: { tokenType: "jwt", getToken: async () => subject },
      },
    }),
    messages: (subject, baseURL, fetch) => ({
      credentials: oidcFederationProvider({
        identityTokenProvider: () => subject,
        federationRuleId: "r",
        organizationId: "o",
        baseURL,
        fetch,
      }),
    }),
  })) {
    test(`the workload identity of ${call} is no step`, async (t) => {
      const url = await serve(t, token, replies[call], token);
      // OpenAI's token endpoint is fixed, so every request is sent to the stand-in.
      const toStandIn = durableFetch({
        fetch: (to, init) => fetch(to === "data:," ? to : url + new URL(to).pathname, init),
      });
      for (const subject of ["first", "rotated"]) {
        const settings = { apiKey: null, fetch: toStandIn, ...identity(subject, url, toStandIn) };
        assert.equal(await visit(t, () => ask(call, url, "first", settings)), "xyz");
      }
      await assertRecorded(f.sidecar, t.name, 10, ["llm"]);
    });
  }

  for (const key of ["SECRET-in-a-path", "SECRET/in+a-path"]) {
    test(`a key such as ${key} is hidden in a path, and its redirect replays`, async (t) => {
      const path = `/${encodeURIComponent(key)}/a`;
      const url = await serve(t, { status: 307, headers: { location: path } });
      for (let i = 0; i < 2; i++) {
        await visit(t, async () => {
          const response = await durable(url + path, { headers: { "x-api-key": key }, redirect: "manual" });
          assert.equal(response.headers.get("location"), path);
          await assert.rejects(
            run("fail", () => Promise.reject(new Error(`GET ${path}`))),
            { message: "GET /[hidden]/a" },
          );
        });
      }
      assert.doesNotMatch(await record(t, "llm"), /SECRET/);
    });
  }
});
