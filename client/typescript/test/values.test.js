import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Metadata, status } from "@grpc/grpc-js";

import { errorOf } from "../dist/transport/channel.js";
import { canonical, parse, stringify } from "../dist/values/json.js";
import { isMapping } from "../dist/execution/mapping.js";
import { inputHash } from "../dist/values/value.js";

const vectors = JSON.parse(readFileSync(new URL("../../../proto/vectors.json", import.meta.url), "utf8"));

test("input hashes match the shared vectors", () => {
  assert.ok(vectors.input_hashes.length > 0);
  for (const { name, json, canonical: expected, sha256 } of vectors.input_hashes) {
    assert.equal(canonical(parse(json)), expected, name);
    assert.equal(inputHash(name, parse(json)).toString("hex"), sha256, name);
  }
});

test("a large number comes back as the number or the bigint that it was", () => {
  const numbers = [
    2n ** 53n,
    -(2n ** 53n) - 1n,
    10n ** 40n,
    2 ** 53 - 1,
    2 ** 53,
    1e20,
    -6.02e23,
    0.1234567890123456,
    5e-324,
  ];
  assert.deepEqual(parse(stringify(numbers)), numbers);
  assert.equal(parse(" 9007199254740993 "), 9007199254740993n);
});

test("digits inside a string or a key are left alone", () => {
  const value = { "9007199254740993": '\\" 9007199254740993 \\', id: 9007199254740993n, "\\": "\\\\" };
  assert.deepEqual(parse(stringify(value)), value);
});

test("what JSON would lose is refused, with the place where it is", () => {
  class Hidden {
    #secret = 1;
    get secret() {
      return this.#secret;
    }
  }
  const cycle = {};
  cycle.self = cycle;
  const lossy = [
    new Map([[1, 2]]),
    new Set(),
    NaN,
    Infinity,
    () => 1,
    Symbol("s"),
    new Date(NaN),
    /x/,
    Object.assign(new Error("e"), { code: "c" }),
    Promise.resolve(),
    new Float32Array(2),
    new ArrayBuffer(1),
    new Hidden(),
    new Response("body"),
    [1].values(),
    cycle,
  ];
  for (const value of lossy)
    assert.throws(() => stringify({ a: [value] }), /^TypeError: JSON cannot hold .+ \(at \.a\[0\]/);
});

test("what JSON can hold is written as JSON.stringify would", () => {
  class Point {
    x = 1;
  }
  const twice = { a: 1 };
  const value = [
    new Point(),
    new Date(0),
    new URL("file:///a"),
    Object.create(null),
    { gone: undefined },
    undefined,
    twice,
    twice,
    "\0\ud800",
    -0,
  ];
  assert.equal(stringify(value), JSON.stringify(value));
  assert.equal(stringify([Buffer.from("abcd").subarray(1)]), '["YmNk"]');
});

test("the statuses that are resent match the shared vectors", () => {
  const { resent, final } = vectors.statuses;
  const isResent = (name) =>
    errorOf({ code: status[name], details: "from a proxy", metadata: new Metadata() }).unavailable;
  assert.deepEqual([...resent, ...final].filter(isResent), resent);
});

test("inputs that differ in half a surrogate pair have other hashes", () => {
  const inputs = ["\ufffd", "\ud800", "\ud801"].flatMap((text) => [text, { [text]: 1 }]);
  assert.equal(new Set(inputs.map((input) => inputHash("it", input).toString("hex"))).size, inputs.length);
});

test("a callback is a mapping only if it cannot act", () => {
  const state = {};
  const mappings = [
    undefined,
    String,
    () => "a = b()",
    (v) => v,
    (v) => ({ kind: "reply", v }),
    ({ text }) => text.trim(),
    (v) => `got ${v}`,
    (v) => (v.n >= 1 && v.n !== 2 ? [v] : null),
    (v) => JSON.parse(v),
    function (v) {
      return v;
    },
  ];
  const actions = [
    () => (state.done = true),
    (v) => {
      state.v ??= v;
    },
    () => state.n++,
    (v) => state.list.push(v),
    (v) => state.abort?.(v),
    (v) => state["f"](v),
    (v) => `${state.f(v)}`,
    (v) => state.tag`a${v}`,
    () => state.tag`a`,
    async (v) => v,
    (v = state.f()) => v,
    () => new state.Thing(),
    () => delete state.v,
    (v) => `it's ${state.f(v)}, it's`,
    (v) => v.map(state.f),
    console.log,
    state.toString.bind(state),
    () => {
      throw state.error;
    },
  ];
  assert.deepEqual([...mappings, ...actions].filter(isMapping), mappings);
});
