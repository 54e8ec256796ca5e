// Shows values. JSON is laid out token by token and never parsed as a whole, since
// that would round its numbers and drop a key that it has twice.
import { messageOf, readBlob } from "./api.js";
import { h } from "./dom.js";
import { count } from "./words.js";

/** The most characters of a value that the page shows. */
export const showLimit = 1 << 20;
/** The most that a list of cards shows of each. */
export const previewLimit = 4000;
const colourLimit = 50_000;
// Indenting multiplies a value's size by its depth, so what lies deeper stays on one line, as does a long value.
const indentDepth = 12;
const indentLimit = 200_000;

const token = /"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s"{}[\],:]+/g;

/**
 * Returns the tokens, with line breaks and indents between them.
 * @param {string} json
 */
export function layOut(json) {
  const parts = [];
  let depth = 0;
  const maxDepth = json.length > indentLimit ? 0 : indentDepth;
  const line = (level = depth) => (depth > maxDepth ? "" : "\n" + "  ".repeat(level));
  for (const [text] of json.matchAll(token)) {
    if (text === "{" || text === "[") {
      depth++;
      parts.push(text, line());
    } else if (text === "}" || text === "]") {
      parts.push(line(depth - 1), text);
      depth--;
    } else if (text === ",") {
      parts.push(text, line());
    } else if (text === ":") {
      parts.push(": ");
    } else {
      // Many encoders escape every letter outside ASCII, which nobody can read.
      parts.push(text.startsWith('"') ? JSON.stringify(JSON.parse(text)) : text.replace(/\s/g, ""));
    }
  }
  return parts;
}

/** @param {string} json */
function jsonContent(json) {
  const parts = layOut(json);
  if (json.length > colourLimit) return parts.join("");
  return parts.map((text, i) => {
    if (text.startsWith('"')) return h("span", { class: parts[i + 1] === ": " ? "key" : "string" }, text);
    return /^[-\w]/.test(text) ? h("span", { class: "literal" }, text) : text;
  });
}

/** @param {string} base64 */
function bytesOf(base64) {
  return Uint8Array.from(atob(base64), (c) => c.charCodeAt(0));
}

/**
 * Gives bytes as text, or in hex if they are not UTF-8.
 * @param {Uint8Array} bytes
 */
function dataContent(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return [
      h("span", { class: "muted" }, `${count(bytes.length, "byte")}, in hex:\n`),
      Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(" "),
    ];
  }
}

/**
 * Whether valueBlock shows all of it.
 * @param {Api.Value} value
 */
export function fits(value, limit = showLimit) {
  return !value.blob && (value.json ?? value.data ?? "").length <= limit;
}

/**
 * Shows a whole value, or else none of it and a way to save it.
 * @param {string} workflowId
 * @param {Api.Value} value
 */
export function valueBlock(workflowId, value) {
  if (fits(value)) {
    return h("pre", { class: "value" }, value.json === undefined ? dataContent(bytesOf(value.data ?? "")) : jsonContent(value.json));
  }
  const problem = h("span", { role: "alert" });
  const click = () => save(workflowId, value).catch((error) => problem.replaceChildren(h("span", {}, messageOf(error))));
  return h(
    "p",
    { class: "callout plain" },
    "This value is too large to show. ",
    h("button", { type: "button", click }, "Download"),
    problem,
  );
}

/** @param {string} workflowId @param {Api.Value} value */
async function save(workflowId, value) {
  const data = value.blob
    ? await readBlob(workflowId, value.blob)
    : new Blob([value.json ?? bytesOf(value.data ?? "")], { type: "application/octet-stream" });
  const href = URL.createObjectURL(data);
  h("a", { href, download: value.json || value.blob?.json ? "value.json" : "value.bin" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}

/** @param {Api.Failure} error */
export function failureBlock(error) {
  return [
    h("p", { class: "callout bad" }, error.code && [h("strong", {}, error.code), ": "], error.message),
    error.details_json && h("pre", { class: "value" }, jsonContent(error.details_json)),
  ];
}

/** @param {string[]} lines a heading, and then lines that start with - or + */
export function diffBlock([heading, ...lines]) {
  return h(
    "pre",
    { class: "value diff" },
    h("span", { class: "muted" }, heading),
    lines.map((line) => h(line.startsWith("-") ? "del" : "ins", {}, line.replaceAll("\n", "\\n"))),
  );
}

/**
 * Returns what a person typed, untouched, if it is JSON.
 * @param {string} json
 * @returns {Api.Value}
 */
export function typedValue(json) {
  try {
    JSON.parse(json);
  } catch (error) {
    throw new Error(`That is not JSON; text needs "double quotes". ${messageOf(error)}`, { cause: error });
  }
  return { json };
}
