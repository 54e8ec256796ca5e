import { createHash } from "node:crypto";
import { types } from "node:util";

import { asError, invalid } from "../base/errors.js";
import { checkSize, limit } from "../base/limit.js";
import { canonical, parse, stringify } from "./json.js";

/**
 * The type of a `T` after it has passed through the journal, which happens on the first run too.
 *
 * A `Uint8Array` stays raw bytes. Anything else goes through JSON:
 *
 * - A `Date` becomes a string, and nested bytes become base64.
 * - Methods are dropped.
 * - `undefined` becomes `null`, unless it is a property.
 * - A `bigint` becomes a `number` if it fits in one.
 * - A type that cannot be recorded becomes `never`.
 */
export type Recorded<T> = unknown extends T ? T : T extends Uint8Array ? Uint8Array : Json<T>;

type Refused =
  | symbol
  | Method
  | ReadonlyMap<unknown, unknown>
  | ReadonlySet<unknown>
  | RegExp
  | ArrayBufferView
  | ArrayBuffer
  | Promise<unknown>;
type Method = (...args: never[]) => unknown;

type Json<T> = unknown extends T
  ? T
  : T extends string | number | boolean | null
    ? T
    : T extends bigint
      ? number | bigint
      : // eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- it is the result of a body that returns nothing
        T extends undefined | void
        ? null
        : T extends Uint8Array
          ? string
          : T extends { toJSON(): infer J }
            ? Json<J>
            : T extends Refused
              ? never
              : T extends readonly unknown[]
                ? number extends T["length"]
                  ? Json<T[number]>[]
                  : { -readonly [K in keyof T]: Json<T[K]> }
                : { [K in keyof T as unknown extends T[K] ? K : T[K] extends Method ? never : K]: Property<T[K]> };

type Property<T> = unknown extends T ? T : T extends undefined ? undefined : Json<T>;

/** An input or a result in its recorded form: a JSON document or raw bytes. */
export type Encoded = string | Uint8Array;

export function sizeOf(value: Encoded | undefined): number {
  return typeof value === "string" ? Buffer.byteLength(value) : (value?.length ?? 0);
}

/** Encodes a value. Bytes are copied, so that the caller can keep changing its own. */
export function encode(value: unknown): Encoded {
  return types.isUint8Array(value) ? new Uint8Array(value) : stringify(value);
}

export function decode(value: Encoded): unknown {
  return typeof value === "string" ? parse(value) : new Uint8Array(value);
}

/**
 * Encodes an argument. Unlike a result, an argument that cannot be encoded throws `invalid`, and nothing is recorded.
 */
export function encodeArgument<E extends Encoded>(what: string, value: unknown, as: (value: unknown) => E): E {
  let encoded: E;
  try {
    encoded = as(value);
  } catch (error) {
    throw invalid(`${what} cannot be encoded: ${asError(error).message}`);
  }
  checkSize(what, sizeOf(encoded), limit.value);
  return encoded;
}

export function sha256(...parts: Encoded[]): Buffer {
  return parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();
}

export function inputHash(what: string, value: unknown): Buffer {
  return sha256(encodeArgument(what, value, canonical));
}
