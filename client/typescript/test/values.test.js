import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { canonical, parse, stringify } from "../dist/json.js";
import { inputHash } from "../dist/value.js";

const vectors = JSON.parse(readFileSync(new URL("../../../proto/vectors.json", import.meta.url), "utf8"));

test("input hashes match the shared vectors", () => {
  assert.ok(vectors.input_hashes.length > 0);
  for (const { name, json, canonical: expected, sha256 } of vectors.input_hashes) {
    assert.equal(canonical(parse(json)), expected, name);
    assert.equal(inputHash(name, parse(json)).toString("hex"), sha256, name);
  }
});

test("a large number comes back as the number or the bigint that it was", () => {
  const numbers = [2n ** 53n, -(2n ** 53n) - 1n, 10n ** 40n, 2 ** 53 - 1, 2 ** 53, 1e20, -6.02e23, 0.1234567890123456, 5e-324];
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
    new Map([[1, 2]]), new Set(), NaN, Infinity, () => 1, Symbol("s"), new Date(NaN), /x/, Object.assign(new Error("e"), { code: "c" }),
    Promise.resolve(), new Float32Array(2), new ArrayBuffer(1), new Hidden(), new Response("body"), [1].values(), cycle,
  ];
  for (const value of lossy) assert.throws(() => stringify({ a: [value] }), /^TypeError: JSON cannot hold .+ \(at \.a\[0\]/);
});

test("what JSON can hold is written as JSON.stringify would", () => {
  class Point {
    x = 1;
  }
  const twice = { a: 1 };
  const value = [new Point(), new Date(0), new URL("file:///a"), Object.create(null), { gone: undefined }, undefined, twice, twice, "\0\ud800", -0];
  assert.equal(stringify(value), JSON.stringify(value));
  assert.equal(stringify([Buffer.from("abcd").subarray(1)]), '["YmNk"]');
});
