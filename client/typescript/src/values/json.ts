// JSON that never loses data silently. An integer past 2^53 is read as a bigint, and a double that large is written
// with an exponent, so that each comes back with its own type.
import { randomUUID } from "node:crypto";
import { types } from "node:util";

export function stringify(value: unknown): string {
  return new Writer(false).write(value);
}

/** Returns canonical JSON as in RFC 8785, except that an integer keeps all its digits. */
export function canonical(value: unknown): string {
  return new Writer(true).write(value);
}

class Writer {
  readonly #path: (string | number)[] = [];
  readonly #open = new Set<object>();

  constructor(readonly canonical: boolean) {}

  write(value: unknown): string {
    switch (typeof value) {
      case "undefined":
        return "null";
      case "string":
        return JSON.stringify(value);
      case "boolean":
      case "bigint":
        return String(value);
      case "number":
        if (!Number.isFinite(value)) this.#refuse(String(value));
        return !this.canonical && Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
      case "object":
        return value === null ? "null" : this.#object(value);
      default:
        return this.#refuse(`a ${typeof value}`);
    }
  }

  #object(value: object): string {
    if (types.isUint8Array(value)) {
      return `"${Buffer.from(value.buffer, value.byteOffset, value.length).toString("base64")}"`;
    }
    if (types.isDate(value) && Number.isNaN(value.getTime())) this.#refuse("an invalid Date");
    if (this.#open.has(value)) this.#refuse("a cycle");
    this.#open.add(value);
    let text: string;
    if ("toJSON" in value && typeof value.toJSON === "function") {
      text = this.write((value as { toJSON(): unknown }).toJSON());
    } else if (Array.isArray(value)) {
      text = `[${Array.from(value, (item, i) => this.#member(i, item)).join(",")}]`;
    } else {
      text = this.#fields(value);
    }
    this.#open.delete(value);
    return text;
  }

  #fields(value: object): string {
    const keys = Object.keys(value);
    const prototype = Object.getPrototypeOf(value) as object | null;
    const plain = prototype === null || Object.getPrototypeOf(prototype) === null;
    const builtIn = Object.prototype.toString.call(value) !== "[object Object]";
    if (!plain && (builtIn || keys.length === 0)) this.#refuse(`an instance of ${value.constructor.name || "a class"}`);
    if (this.canonical) keys.sort();
    const fields: string[] = [];
    for (const key of keys) {
      const field = (value as Record<string, unknown>)[key];
      if (field !== undefined) fields.push(`${JSON.stringify(key)}:${this.#member(key, field)}`);
    }
    return `{${fields.join(",")}}`;
  }

  #member(key: string | number, value: unknown): string {
    this.#path.push(key);
    const text = this.write(value);
    this.#path.pop();
    return text;
  }

  #refuse(what: string): never {
    const at = this.#path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`)).join("");
    throw new TypeError(`JSON cannot hold ${what}${at && ` (at ${at})`}`);
  }
}

/**
 * Parses JSON, with long integers as bigints. Node 20 gives a reviver no source text, so they pass through as marked
 * strings.
 */
export function parse(text: string): unknown {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const mark = randomUUID();
  const token = /"|-?\d[\d.eE+-]*/g;
  let marked = "";
  let copied = 0;
  for (let found = token.exec(text); found; found = token.exec(text)) {
    if (found[0] === '"') {
      token.lastIndex = endOfString(text, token.lastIndex);
    } else if (/^-?\d+$/.test(found[0]) && !Number.isSafeInteger(Number(found[0]))) {
      marked += `${text.slice(copied, found.index)}"${mark}${found[0]}"`;
      copied = token.lastIndex;
    }
  }
  if (copied === 0) return JSON.parse(text);
  return JSON.parse(marked + text.slice(copied), (_, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

function endOfString(text: string, from: number): number {
  let i = from;
  while (i < text.length && text[i] !== '"') i += text[i] === "\\" ? 2 : 1;
  return i + 1;
}
