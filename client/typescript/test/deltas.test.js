// A large value that resembles an earlier one of its workflow is sent as its new bytes.
import assert from "node:assert/strict";
import { test } from "node:test";

import { checkpoint, loop, run } from "stepkeep";

import { diff } from "../dist/values/diff.js";
import { never, partly, seeded, shared } from "./fixture.js";
import { Tap } from "./tap.js";

const f = shared();

const tapped = (t) => new Tap().start(t, f.sidecar.address);
const valueOf = (call) => call.state ?? (call.outcome?.case === "result" ? call.outcome.value : undefined);
const isDelta = (call) => valueOf(call)?.delta !== undefined;

/** Returns text of so many characters, a few of which take several bytes. */
function text(random, length, alphabet = "abcdefghijklmnopqrstuvwxyz    é") {
  return Array.from({ length }, () => alphabet[random(alphabet.length)]).join("");
}

function message(random, length = 1000) {
  return { role: "assistant", content: text(random, length) };
}

function messages(random, count) {
  return Array.from({ length: count }, () => message(random));
}

function sizeOf(value) {
  return Buffer.byteLength(JSON.stringify(value));
}

function apply(base, { parts }) {
  for (const { offset, length } of parts) assert.ok(offset >= 0 && offset + length <= base.length);
  return Buffer.concat(parts.flatMap(({ offset, length, data }) => [base.subarray(offset, offset + length), data]));
}

test("a diff makes the new value from the base, and has few bytes besides those that were inserted", () => {
  for (let seed = 1; seed <= 300; seed++) {
    const random = seeded(seed);
    const alphabet = [undefined, undefined, "ab", "a"][seed % 4];
    const base = Buffer.from(text(random, random(40_000), alphabet));
    let value = base;
    let changedBytes = 0;
    for (let edits = random(6); edits > 0; edits--) {
      const at = [0, value.length, random(value.length)][Math.min(random(5), 2)];
      const inserted = Buffer.from(text(random, random(2) * random(1000), alphabet));
      const removed = random(2) * random(1000);
      value = Buffer.concat([value.subarray(0, at), inserted, value.subarray(at + removed)]);
      changedBytes += inserted.length + removed + 256;
    }
    const found = diff(base, value, Infinity);
    assert.ok(apply(base, found).equals(value), `seed ${seed}`);
    assert.equal(found.newBytes, Buffer.concat(found.parts.map((part) => part.data)).length, `seed ${seed}`);
    assert.ok(found.newBytes <= 2 * changedBytes, `seed ${seed}: ${found.newBytes} bytes for ${changedBytes}`);
  }
});

test("a diff gives up on unrelated values, and on more changes than a delta has parts for", () => {
  const random = seeded(1);
  const [one, other] = [messages(random, 50), messages(random, 50)].map((each) => Buffer.from(JSON.stringify(each)));
  assert.equal(diff(one, other, other.length / 2), undefined);

  const base = Buffer.from(text(random, 1_500_000));
  const value = Buffer.from(base);
  for (let i = 0; i < value.length; i += 300) value[i] = 0;
  assert.equal(diff(base, value, 100_000), undefined);
  const found = diff(base, value, Infinity);
  assert.equal(found.parts.length, 4096);
  assert.ok(apply(base, found).equals(value));
});

test("a growing transcript costs about its own length, and replays as it was", async (t) => {
  const tap = await tapped(t);
  const transcript = messages(seeded(2), 60);
  const converse = async (body) => {
    for (let n = 20; n <= transcript.length; n++) {
      assert.deepEqual(await run("turn", () => body(n)), transcript.slice(0, n));
    }
    return transcript;
  };
  await partly(tap.client, "chat", () => converse((n) => transcript.slice(0, n)));
  assert.ok(tap.bytesSent < 1.5 * sizeOf(transcript), `${tap.bytesSent} bytes were sent`);

  // The result of the workflow repeats a value that this execution has only read.
  tap.bytesSent = 0;
  await tap.client.execute("chat", () => converse(never));
  assert.ok(tap.bytesSent < 2000, `${tap.bytesSent} bytes were sent`);
  assert.deepEqual(await f.client.result("chat"), transcript);
});

test("a loop's state that changes in several places is sent whole only once, even across a resume", async (t) => {
  const tap = await tapped(t);
  const transcript = messages(seeded(3), 70);
  const stateAfter = (turn) => ({
    turn,
    messages: transcript.slice(Math.floor(turn / 5), 50 + turn),
    tail: text(seeded(turn), 200),
  });
  const converse = (stop) =>
    loop("agent", stateAfter(0), (state, { number }) => {
      assert.deepEqual(state, stateAfter(number - 1));
      if (number === 10) stop?.();
      return { state: stateAfter(number), done: number === 20 };
    });
  await assert.rejects(partly(tap.client, "loop", (_, stop) => converse(stop)));
  await tap.client.execute("loop", () => converse());
  assert.ok(tap.bytesSent < 2 * sizeOf(stateAfter(0)), `${tap.bytesSent} bytes were sent`);
  assert.deepEqual(await f.client.result("loop"), stateAfter(20));
});

test("two series of values that alternate each build on their own, among unrelated values", async (t) => {
  const tap = await tapped(t);
  const random = seeded(4);
  const notes = messages(random, 30);
  let bytes = Buffer.from(text(random, 30_000));
  await tap.client.execute("alternating", async () => {
    for (let i = 0; i < 12; i++) {
      notes.push(message(random));
      bytes = Buffer.concat([bytes, Buffer.from(text(random, 1000))]);
      await checkpoint("notes", notes);
      await run("bytes", () => bytes);
      await run("page", () => text(random, 20_000));
    }
  });
  const whole = tap.calls.filter((call) => call.stepId && valueOf(call) && !isDelta(call)).map((call) => call.stepId);
  assert.deepEqual(
    whole.filter((id) => !id.startsWith("page")),
    ["notes", "bytes"],
  );
  assert.equal(whole.length, 2 + 12);
  assert.deepEqual((await f.client.loadCheckpoint("alternating")).state, notes);
});

test("a value that is too large for the shared stream needs no second upload", async (t) => {
  const tap = await tapped(t);
  const page = text(seeded(5), 1 << 20);
  const fn = async (body) => [await run("a", () => body("")), await run("b", () => body("!"), { atMostOnce: true })];
  await partly(tap.client, "blob", () => fn((suffix) => page + suffix));
  assert.ok(tap.bytesSent < sizeOf(page) + 2000, `${tap.bytesSent} bytes were sent`);
  assert.deepEqual(await partly(f.client, "blob", () => fn(never)), [page, `${page}!`]);
});

const spoilers = {
  "whose base is missing": (value) => (value.delta.base.sha256 = Buffer.alloc(32)),
  "that makes another value": (value) => (value.kind.value.sha256 = Buffer.alloc(32)),
};
for (const [what, spoil] of Object.entries(spoilers)) {
  test(`a delta ${what} is followed by the whole value, and the third is the last`, async (t) => {
    const tap = await tapped(t);
    tap.onCall = (call) => isDelta(call) && spoil(valueOf(call));
    const transcript = messages(seeded(6), 30);
    const upTo = (n) => transcript.slice(0, n);
    const fn = async (body) => {
      const results = [await run("a", () => body(20)), await run("b", () => body(21))];
      results.push(await run("pay", () => body(22), { atMostOnce: true }));
      await checkpoint("c", upTo(23));
      return [...results, await run("d", () => body(24))];
    };
    await partly(tap.client, what, () => fn(upTo));
    assert.deepEqual(
      tap.calls.filter(isDelta).map((call) => call.stepId),
      ["b", "pay", "c"],
    );
    assert.deepEqual((await f.client.loadCheckpoint(what)).state, upTo(23));
    assert.deepEqual(await f.client.execute(what, () => fn(never)), [20, 21, 22, 24].map(upTo));
  });
}
