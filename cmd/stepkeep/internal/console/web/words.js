// The small pieces that every view shows: states, times, counts and links.
import { h } from "./dom.js";

/**
 * Gives "crash loop" for PARK_REASON_CRASH_LOOP. It works for any enum whose name has two words.
 * @param {string} value
 */
export function word(value) {
  return value.split("_").slice(2).join(" ").toLowerCase();
}

/** @type {Record<string, string>} */
const tones = {
  running: "busy",
  waiting: "wait",
  retrying: "wait",
  completed: "good",
  succeeded: "good",
  verified: "good",
  approved: "good",
  resolved: "good",
  kept: "good",
  parked: "warn",
  uncertain: "warn",
  stale: "warn",
  failed: "bad",
  rejected: "bad",
  denied: "bad",
  interrupted: "bad",
  damaged: "bad",
};

/**
 * The class that colours a state.
 * @param {string} state
 */
export function tone(state) {
  return tones[state] ?? "plain";
}

/** @param {string} state */
export function badge(state, colour = tone(state)) {
  return h("span", { class: `badge ${colour}` }, state);
}

/** @param {number} n @param {string} noun */
export function count(n, noun) {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 60e3) return `${(ms / 1e3).toFixed(1)} s`;
  if (ms < 3600e3) return `${Math.floor(ms / 60e3)} min`;
  return ms < 48 * 3600e3 ? `${Math.floor(ms / 3600e3)} h` : `${Math.floor(ms / 86400e3)} days`;
}

const clockFormat = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** @param {string | number} time */
export function clock(time) {
  return clockFormat.format(new Date(time));
}

/** @param {string} time */
function distance(time) {
  const ms = Date.now() - Date.parse(time);
  if (ms < -1000) return `in ${duration(-ms)}`;
  return ms < 60e3 ? "just now" : `${duration(ms)} ago`;
}

/**
 * Shows a time as its distance from now, which updateTimes keeps current.
 * @param {string} time
 */
export function relative(time) {
  return h("time", { datetime: time, title: time }, distance(time));
}

export function updateTimes() {
  for (const element of document.querySelectorAll("time")) {
    const text = distance(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}

/**
 * An ID or a name, which cannot reorder the words around it.
 * @param {string} text
 */
export function name(text) {
  return h("bdi", { class: "name" }, text);
}

/** @param {string} id */
export function workflowAddress(id, tab = "") {
  return `#/workflow?${new URLSearchParams(tab ? { id, tab } : { id })}`;
}

/** @param {string} id */
export function workflowLink(id) {
  return h("a", { href: workflowAddress(id) }, name(id));
}

/** @param {Api.Workflow} workflow */
export function labels(workflow) {
  return Object.entries(workflow.labels).map(([key, value]) => h("bdi", { class: "label" }, `${key}=${value}`));
}

/** @param {Api.Workflow} workflow */
export function progress({ progress }) {
  if (!progress) return null;
  const known = progress.total !== "0";
  return h(
    "span",
    { class: "progress" },
    known && h("progress", { value: progress.done, max: progress.total, "aria-label": "Progress" }),
    known ? `${progress.done} of ${progress.total}` : `${progress.done} done`,
  );
}

/**
 * A list of terms, less those that have no content.
 * @param {Record<string, Content>} terms
 */
export function facts(terms) {
  return h(
    "dl",
    { class: "facts" },
    Object.entries(terms).map(([term, content]) => content && h("div", {}, h("dt", {}, term), h("dd", {}, content))),
  );
}

/** @param {Error} error @returns {import("./dom.js").Part} */
export function errorPart({ message }) {
  return { key: `error ${message}`, build: () => h("p", { class: "callout bad" }, message) };
}

/** @param {string[]} ids @returns {import("./dom.js").Part | false} */
export function damagePart(ids) {
  return (
    ids.length > 0 && {
      key: "damage",
      state: ids,
      build: () =>
        h(
          "p",
          { class: "callout bad" },
          "These workflows are damaged, and left out: ",
          ids.map((id) => [name(id), " "]),
          "Run stepkeep verify.",
        ),
    }
  );
}
