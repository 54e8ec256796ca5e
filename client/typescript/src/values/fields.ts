// Checksums the parts of an input, so that a mismatch can say which part differs although the input is not stored.
import { printable } from "../base/limit.js";
import { crc32 } from "./crc32.js";

const maxDepth = 3;
const maxMembers = 48;
const maxFields = 128;

const [quotationMark, backslash, comma, colon, openBrace, closeBrace, openBracket, closeBracket] =
  Buffer.from('"\\,:{}[]');

interface Part {
  path: string;
  json: Buffer;
  depth: number;
}

/** Returns the members of a canonical JSON document, breadth first. */
export function inputFields(canonical: string): { path: string; checksum: number }[] {
  const parts: Part[] = [{ path: "", json: Buffer.from(canonical), depth: 0 }];
  for (const part of parts) {
    if (parts.length > maxFields || part.depth === maxDepth) break;
    parts.push(...membersOf(part));
  }
  return parts.slice(1, maxFields + 1).map(({ path, json }) => ({ path: printable(path), checksum: crc32(json) }));
}

/** Splits an object or an array. Canonical JSON has no white space to skip. */
function membersOf({ path, json, depth }: Part): Part[] {
  const members: Part[] = [];
  if ((json[0] !== openBrace && json[0] !== openBracket) || json.length === 2) return members;
  let start = 1;
  let key: string | undefined;
  let nesting = 0;
  for (let i = 1; i < json.length && members.length < maxMembers; i++) {
    const byte = json[i];
    if (byte === quotationMark) {
      i = closingQuote(json, i);
    } else if (byte === openBrace || byte === openBracket) {
      nesting++;
    } else if (nesting > 0) {
      if (byte === closeBrace || byte === closeBracket) nesting--;
    } else if (byte === colon) {
      key = JSON.parse(json.toString("utf8", start, i)) as string;
      start = i + 1;
    } else if (byte === comma || i === json.length - 1) {
      const suffix = key === undefined ? `[${members.length}]` : `${depth > 0 ? "." : ""}${key}`;
      members.push({ path: path + suffix, json: json.subarray(start, i), depth: depth + 1 });
      start = i + 1;
    }
  }
  return members;
}

function closingQuote(json: Buffer, opening: number): number {
  let i = opening + 1;
  while (json[i] !== quotationMark) i += json[i] === backslash ? 2 : 1;
  return i;
}
