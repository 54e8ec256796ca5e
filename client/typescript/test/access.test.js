import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";

import { checkpoint, Client, run } from "stepkeep";

import { aborted, directory, eventually, exec, latch, never, quiet, shared, Sidecar } from "./fixture.js";

const plain = shared();
const dir = directory();
const file = (name) => join(dir, name);
const tls = { tlsCa: file("server.pem"), clientCert: file("client.pem"), clientKey: file("client.key") };
const sidecar = new Sidecar(undefined, [
  "--tls-cert",
  file("server.pem"),
  "--tls-key",
  file("server.key"),
  "--tls-client-ca",
  file("client.pem"),
  "--tokens",
  file("tokens.json"),
]);
const tokens = {};
const skip = spawnSync("openssl", ["version"]).error && process.env.CI !== "true" ? "needs openssl on PATH" : false;

before(async () => {
  if (skip) return;
  for (const [name, names] of [
    ["server", "IP:127.0.0.1"],
    ["client", "DNS:sidecar"],
  ]) {
    await exec("openssl", [
      "req",
      "-x509",
      "-nodes",
      "-newkey",
      "ec",
      "-pkeyopt",
      "ec_paramgen_curve:P-256",
      "-subj",
      `/CN=${name}`,
      "-addext",
      `subjectAltName=${names}`,
      "-keyout",
      file(`${name}.key`),
      "-out",
      file(`${name}.pem`),
    ]);
  }
  for (const name of ["kept", "revoked"])
    tokens[name] = await sidecar.cli("token", "add", name, "agent", "--prefix", "a/", "--tokens", file("tokens.json"));
  await sidecar.start();
});

function connect(t, options, address = sidecar.address) {
  const client = new Client(address, { ...quiet, firstContactMs: 30_000, ...options });
  t.after(() => client.close());
  return client;
}

test("a token and certificates reach the sidecar, and the binary that saves a workspace", { skip }, async (t) => {
  const client = connect(t, { ...tls, token: tokens.kept });
  assert.equal(
    await client.execute("a/saves", async () => (await checkpoint("c", 1, { workspace: directory() })).number),
    1,
  );
  assert.equal((await client.memory("a/notes").list()).length, 0);
  await assert.rejects(client.execute("b/w", never), { reason: "forbidden", message: /start with "a\/"/ });
  await assert.rejects(client.memory("b/notes").list(), { reason: "forbidden" });
});

test("each address of a list has its own TLS, and a token that none knows is an error", { skip }, async (t) => {
  const addresses = [sidecar.address.replace("127.0.0.1", "localhost"), sidecar.address];
  await connect(t, { ...tls, token: tokens.kept }, addresses).start("n", "a/listed");
  const stranger = connect(t, { ...tls, token: "unknown" }, addresses);
  for (let i = 0; i < 2; i++) await assert.rejects(stranger.start("n", "a/listed"), { reason: "forbidden" });
});

test("the variables serve as well, with a token file as Windows saves it", { skip }, async (t) => {
  const variables = {
    STEPKEEP_TOKEN_FILE: file("token"),
    STEPKEEP_TLS_CA: tls.tlsCa,
    STEPKEEP_CLIENT_CERT: tls.clientCert,
    STEPKEEP_CLIENT_KEY: tls.clientKey,
  };
  Object.assign(process.env, variables);
  t.after(() => Object.keys(variables).forEach((name) => delete process.env[name]));
  for (const encoding of ["utf8", "utf16le"]) {
    writeFileSync(file("token"), `\uFEFF${tokens.kept.trim()}\r\n`, encoding);
    await connect(t, {}).start("n", "a/started");
  }
});

test("a revoked token stops a running step, and every later call", { skip }, async (t) => {
  const client = connect(t, { ...tls, token: tokens.revoked });
  const running = latch();
  const forbidden = { reason: "forbidden", message: /STEPKEEP_TOKEN/ };
  const ended = assert.rejects(
    client.execute("a/runs", () => run("long", ({ signal }) => (running.open(), aborted(signal)))),
    forbidden,
  );
  await running;
  await sidecar.cli("token", "remove", "revoked", "--tokens", file("tokens.json"));
  sidecar.process.child.kill("SIGHUP");
  await ended;
  await assert.rejects(client.start("n", "a/later"), forbidden);
  await assert.rejects(connect(t, tls).start("n", "a/later"), forbidden);
});

test("a failed first contact names its likely cause", { skip }, async (t) => {
  const misnamed = await new Sidecar(undefined, ["--tls-cert", tls.clientCert, "--tls-key", tls.clientKey]).start();
  await Promise.all(
    [
      [misnamed.address, { tlsCa: tls.clientCert }, /certificate is not trusted.*altnames/],
      [sidecar.address.replace("tls://", ""), {}, /probably serves TLS/],
      [sidecar.address, { ...tls, tlsCa: tls.clientCert }, /certificate is not trusted/],
      [sidecar.address, { tlsCa: tls.tlsCa }, /wants a valid client certificate/],
      [`tls://${plain.sidecar.address}`, {}, /does not serve TLS/],
    ].map(async ([address, options, cause]) => {
      const client = connect(t, { ...options, firstContactMs: 100 }, address);
      // On a busy machine it can give up before its first handshake has ended.
      const error = await eventually(() =>
        client.start("n", "a/w").then(never, (e) => !e.message.includes("no reply") && e),
      );
      assert.match(error.message, cause);
      assert.equal(error.reason, "no_sidecar");
    }),
  );
});

// A client connects at its first call, so nothing here leaves the machine.
test("what is malformed or unsafe is refused at once", { skip }, () => {
  for (const [address, options, message] of [
    ["sidecar.invalid:7420", { token: "s" }, /in the clear/],
    ["127.sidecar.invalid:7420", { token: "s" }, /in the clear/],
    [sidecar.address, { token: "two words" }, /one word/],
    [sidecar.address, { tlsCa: file("absent") }, /cannot be read/],
    [sidecar.address, { tlsCa: tls.clientKey }, /no certificate/],
    [sidecar.address, { clientCert: tls.clientCert }, /needs both/],
    [sidecar.address, { ...tls, clientKey: file("server.key") }, /no certificate and key/],
  ])
    assert.throws(() => new Client(address, options), { reason: "invalid", message });
  assert.doesNotThrow(() => [
    new Client("sidecar.invalid:7420", { token: "s", insecure: true }),
    new Client("tls://sidecar.invalid:7420", { token: "s" }),
  ]);
});
