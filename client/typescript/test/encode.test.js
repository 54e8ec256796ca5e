// The SDK encodes requests itself, and the protobuf library is the judge of the result.
import assert from "node:assert/strict";
import { test } from "node:test";

import { create, fromBinary, ScalarType, toBinary } from "@bufbuild/protobuf";

import { AgentService, AttachRequestSchema } from "../dist/gen/stepkeep/v1/agent_pb.js";
import { OperatorService } from "../dist/gen/stepkeep/v1/operator_pb.js";
import { BeginStepRequestSchema } from "../dist/gen/stepkeep/v1/step_pb.js";
import { BlobRefSchema, ReadBlobRequestSchema } from "../dist/gen/stepkeep/v1/value_pb.js";
import { encodeRequest } from "../dist/transport/encode.js";
import { seeded } from "./fixture.js";

const samples = {
  [ScalarType.STRING]: ["", "a", "größe ".repeat(40)],
  [ScalarType.BYTES]: [new Uint8Array(), Buffer.alloc(200, 7)],
  [ScalarType.BOOL]: [false, true],
  [ScalarType.DOUBLE]: [0, -0.5],
  [ScalarType.INT32]: [0, -1, 300],
  [ScalarType.UINT32]: [0, 1, 2 ** 32 - 1],
  [ScalarType.FIXED32]: [0, 1, 2 ** 32 - 1],
  [ScalarType.INT64]: [0n, -1n, 2n ** 40n],
  [ScalarType.UINT64]: [0n, 1n, 2n ** 32n - 1n, 2n ** 32n, 2n ** 64n - 1n],
};

/** Makes a request that sets about two thirds of its fields, some to their zero values. */
function randomRequest(random, schema, depth = 0) {
  const pick = (choices) => choices[random(choices.length)];
  const item = (field) => {
    if (field.message) return randomRequest(random, field.message, depth + 1);
    return field.enum ? pick(field.enum.values).number : pick(samples[field.scalar]);
  };
  const value = (member) => {
    if (member.kind === "oneof") {
      const field = pick(member.fields);
      return { case: field.localName, value: item(field) };
    }
    if (member.fieldKind === "list") return Array.from({ length: random(3) }, () => item(member));
    return member.fieldKind === "map" ? { key: item(member) } : item(member);
  };
  const members = depth < 6 ? schema.members : [];
  return Object.fromEntries(members.map((member) => [member.localName, random(3) ? value(member) : undefined]));
}

test("every request decodes to what the library would have sent", () => {
  const random = seeded(1);
  const schemas = [...AgentService.methods, ...OperatorService.methods].map((method) => method.input);
  for (const schema of schemas) {
    for (let i = 0; i < (schema === AttachRequestSchema ? 500 : 30); i++) {
      const request = randomRequest(random, schema);
      const expected = toBinary(schema, create(schema, request));
      const actual = encodeRequest(schema, request);
      assert.deepEqual(fromBinary(schema, actual), fromBinary(schema, expected));
      assert.equal(actual.length, expected.length);
    }
  }
});

test("a message from the sidecar goes back with the fields that this SDK does not know", () => {
  const blob = fromBinary(BlobRefSchema, Uint8Array.of(0x10, 5, 0x78, 1));
  const sent = fromBinary(ReadBlobRequestSchema, encodeRequest(ReadBlobRequestSchema, { blob }));
  assert.equal(blob.$unknown.length, 1);
  assert.deepEqual(sent.blob, blob);
});

test("a value that its field cannot hold is invalid, and leaves nothing in the next request", () => {
  for (const promptTokens of [-1, 0.5, 2 ** 32, NaN]) {
    assert.throws(() => encodeRequest(BeginStepRequestSchema, { stepId: "a", promptTokens }), {
      reason: "invalid",
      message: /prompt_tokens/,
    });
  }
  assert.deepEqual(encodeRequest(BeginStepRequestSchema, { guarded: true }), Uint8Array.of(0x18, 1));
});
