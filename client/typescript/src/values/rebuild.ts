// Records the classes, fields and causes of an error, and rebuilds an error that matches them.
//
// A replay in a new process has only the names of the classes. But `e instanceof C` hands C to C[Symbol.hasInstance],
// which every subclass inherits from Error. So a method there can compare C with the names, and no registry is needed.
import { types as is } from "node:util";

import { hasPrototypeOf } from "../base/errors.js";
import { clip, limit, printable } from "../base/limit.js";
import { hideField, hideInUrls } from "./credential.js";
import { parse, stringify } from "./json.js";
import { sizeOf } from "./value.js";

/** What is kept of one error. */
export interface ErrorLink {
  /** The names of its class and of that one's bases. */
  types: string[];
  message: string;
  fieldsJson: string;
}

const maxLinks = 16;
const maxTypes = 16;
/** Leaves room for the encoding of the links, under the sidecar's 64 KiB. */
const maxChainBytes = 60 << 10;
const maxFieldBytes = 16 << 10;

/**
 * A link is the cause of the one before it, unless this field gives the index of an AggregateError that it is part of.
 */
const memberOf = "$memberOf";

interface Original {
  types: string[];
  /** How many of those classes, counted from the base, have lent their methods. */
  lenders: number;
  lent: Set<string | symbol>;
}

const originals = new WeakMap<object, Original>();

/** Returns the links of an error, of its causes and of its members. `unwrap` looks through the SDK's own wrappers. */
export function linksOf(outermost: Error, unwrap: (error: Error) => Error): ErrorLink[] {
  const links: ErrorLink[] = [];
  const seen = new Set<Error>();
  const pending: { first: unknown; aggregate?: number }[] = [{ first: outermost }];
  let room = maxChainBytes;
  for (const { first, aggregate } of pending) {
    for (let next = first; isError(next);) {
      const error = unwrap(next);
      if (seen.has(error)) break;
      seen.add(error);
      const link = linkOf(error, next === first ? aggregate : undefined);
      room -= sizeOf(link.types.join("..") + link.message + link.fieldsJson);
      if (room < 0 || links.length === maxLinks) return links;
      const members = read(error, "errors");
      if (Array.isArray(members)) {
        pending.push(
          ...members.slice(0, maxLinks).map((member: unknown) => ({ first: member, aggregate: links.length })),
        );
      }
      links.push(link);
      next = read(error, "cause");
    }
  }
  return links;
}

function isError(value: unknown): value is Error {
  return value instanceof Error || is.isNativeError(value);
}

/** Reads a property, or returns undefined if its getter throws. */
function read(error: Error, key: string): unknown {
  try {
    return Reflect.get(error, key);
  } catch {
    return undefined;
  }
}

function linkOf(error: Error, aggregate: number | undefined): ErrorLink {
  const fields = new Map<string, unknown>(aggregate === undefined ? [] : [[memberOf, aggregate]]);
  let room = maxFieldBytes;
  for (const key of fieldNames(error)) {
    const value = read(error, key);
    if (!isScalar(value)) continue;
    const hidden = hideField(key, value);
    const kept = typeof hidden === "string" ? clip(hidden, limit.note) : hidden;
    const size = sizeOf(stringify([key, kept]));
    if (size > room) continue;
    room -= size;
    fields.set(key, kept);
  }
  const message = read(error, "message");
  return {
    types: originals.get(error)?.types ?? classNames(Object.getPrototypeOf(error) as object | null),
    message: clip(hideInUrls(isScalar(message) ? String(message) : ""), limit.note),
    fieldsJson: fields.size > 0 ? stringify(Object.fromEntries(fields)) : "",
  };
}

function isScalar(value: unknown): value is string | number | boolean | bigint | null {
  return value === null || Number.isFinite(value) || ["string", "boolean", "bigint"].includes(typeof value);
}

/** Returns an object and its prototypes, short of Object.prototype. */
function lineage(object: object | null): object[] {
  const found: object[] = [];
  for (
    let each = object;
    each && Object.getPrototypeOf(each) !== null;
    each = Object.getPrototypeOf(each) as object | null
  ) {
    found.push(each);
  }
  return found;
}

/**
 * Returns the fields to record. These include getters, which might not run on a rebuilt error, but not a class's
 * constants.
 */
function fieldNames(error: Error): Set<string> {
  const inherited = lineage(error)
    .slice(1, -1)
    .flatMap((prototype) => Object.getOwnPropertyNames(prototype));
  const names = new Set([
    ...Object.getOwnPropertyNames(error),
    ...inherited.filter((name) => name !== name.toUpperCase()),
  ]);
  for (const name of ["message", "stack", memberOf]) names.delete(name);
  return names;
}

function classNames(prototype: object | null): string[] {
  return lineage(prototype)
    .slice(0, maxTypes)
    .map((each) => {
      const name: unknown = (each as { constructor?: { name?: unknown } }).constructor?.name;
      return typeof name === "string" && name !== "" ? printable(name) : "(anonymous)";
    });
}

/**
 * Gives `outermost` the classes, fields and causes of the links. The fields that `keeps` names stay as they are.
 * Another language's links are left out, since its classes and fields mean nothing here.
 */
export function rebuild<E extends Error>(
  outermost: E,
  links: readonly ErrorLink[],
  keeps: (field: string, value: unknown) => boolean = () => false,
): E {
  const errors: Error[] = [];
  originals.set(outermost, { types: ["Error"], lenders: 1, lent: new Set() });
  if (!isJavaScript(links)) return outermost;
  for (const { types, message, fieldsJson } of links) {
    const error = errors.length === 0 ? outermost : new Error(message);
    const { [memberOf]: aggregate, ...fields } = Object(fieldsJson ? parse(fieldsJson) : {}) as Record<string, unknown>;
    for (const [key, value] of Object.entries(fields)) {
      if (error !== outermost || !keeps(key, value)) define(error, key, value, true);
    }
    originals.set(error, { types, lenders: 1, lent: new Set() });
    if (types.length > 1) matchByName();
    if (types.includes("AggregateError")) define(error, "errors", [], false);
    const outer = typeof aggregate === "number" ? errors[aggregate] : errors.at(-1);
    if (outer && aggregate === undefined) define(outer, "cause", error, false);
    else if (outer) define(outer, "errors", [read(outer, "errors") ?? [], error].flat(), false);
    errors.push(error);
  }
  return outermost;
}

export function isJavaScript(links: readonly ErrorLink[]): boolean {
  return links[0]?.types.at(-1) === "Error";
}

function define(error: Error, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
}

let matching = false;

/** Extends `instanceof` to rebuilt errors, once one needs it. For every other value it answers as it did. */
function matchByName(): void {
  if (matching) return;
  matching = true;
  // DOMException is no subclass of Error, although its prototype derives from Error's.
  for (const base of [Error, DOMException]) {
    const before = base[Symbol.hasInstance];
    Reflect.defineProperty(base, Symbol.hasInstance, {
      configurable: true,
      writable: true,
      value(this: { prototype: object }, value: unknown): boolean {
        return before.call(this, value) || wasInstance(this, value);
      },
    });
  }
}

/**
 * Returns whether a rebuilt error's original was of this class. The base classes must match too, which distinguishes
 * one library's RateLimitError from another's.
 */
function wasInstance(type: { prototype: object }, value: unknown): boolean {
  const original = originals.get(value as object);
  if (!original || !hasPrototypeOf(Error, type.prototype)) return false;
  const names = classNames(type.prototype);
  const recorded = original.types.slice(-names.length);
  if (!names.every((name, i) => name === recorded[i])) return false;
  if (names.length > original.lenders) lendMethods(type.prototype, value as Error, original);
  original.lenders = Math.max(original.lenders, names.length);
  return true;
}

/** Copies a class's methods to a rebuilt error, because code that passes an `instanceof` check will call them. */
function lendMethods(prototype: object, error: Error, { lent }: Original): void {
  for (const each of lineage(prototype).slice(0, -1).reverse()) {
    for (const key of Reflect.ownKeys(each)) {
      if (key === "constructor" || (Object.hasOwn(error, key) && !lent.has(key))) continue;
      lent.add(key);
      Reflect.defineProperty(error, key, {
        ...Object.getOwnPropertyDescriptor(each, key),
        enumerable: false,
        configurable: true,
      });
    }
  }
}
