// Draws steps against time: one line for each, with a bar for each attempt and wait.
import { linesOf } from "./attempts.js";
import { launch } from "./dialog.js";
import { h } from "./dom.js";
import { showStep } from "./step.js";
import { eventWindow } from "./window.js";
import { clock, duration, name, tone } from "./words.js";

/** @typedef {import("./attempts.js").StepLine} StepLine */
/** @typedef {import("./attempts.js").Mark} Mark */

/**
 * Places instants between 0 and 100. Each gap counts by its square root, up to a minute's.
 * Order and overlap stay true, and yet a day's wait leaves room for a step of a second.
 * @param {(StepLine | Mark)[]} lines
 */
function scaleOf(lines) {
  const bars = lines.flatMap((line) => ("bars" in line ? line.bars : []));
  const times = [...new Set(bars.flatMap((bar) => [bar.begin, bar.end ?? bar.begin]))].sort((a, b) => a - b);
  let width = 0;
  /** @type {Map<number, number>} */
  const places = new Map();
  for (const [i, time] of times.entries()) {
    const gap = time - (times[i - 1] ?? time);
    width += Math.sqrt(Math.min(gap, 60e3));
    places.set(time, width);
  }
  const room = bars.some((bar) => bar.end === undefined) ? 88 : 100;
  return (/** @type {number | undefined} */ time) =>
    time === undefined ? 100 : Math.round((10 * room * (places.get(time) ?? 0)) / (width || 1)) / 10;
}

/** @param {string} id */
export function timelineTab(id) {
  const events = eventWindow("Steps");
  const wanted = h("input", {
    type: "search",
    required: true,
    placeholder: "Open a step by its ID",
    "aria-label": "Open a step by its ID",
    autocomplete: "off",
    autocapitalize: "off",
  });
  const finder = h(
    "form",
    {
      submit: (event) => {
        event.preventDefault();
        launch(() => showStep(id, wanted.value));
      },
    },
    wanted,
  );
  events.rows.addEventListener("keydown", moveFocus);
  events.pager.append(finder);
  return {
    node: h("div", { class: "panel timeline" }, events.pager, events.rows),
    /** @param {Api.WorkflowDetail} detail */
    refresh: ({ workflow, open_steps }) =>
      events.refresh(workflow, (entries, isNewest) => {
        const lines = linesOf(entries, isNewest ? open_steps : []);
        const place = scaleOf(lines);
        if (lines.length === 0) return [{ key: "none", build: () => h("p", { class: "empty" }, "These events have no steps.") }];
        return lines.map((line) => {
          if (!("bars" in line)) return { key: line.key, state: line, build: () => markRow(line) };
          const spans = line.bars.map((bar) => ({ left: place(bar.begin), right: place(bar.end), bar }));
          return { key: line.key, state: [line, spans], build: () => stepRow(id, line, spans) };
        });
      }),
  };
}

/**
 * Moves among the steps with the arrow keys.
 * @param {KeyboardEvent} event
 */
function moveFocus(event) {
  const rows = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("button")];
  const at = rows.findIndex((row) => row === document.activeElement);
  const last = rows.length - 1;
  const to = { ArrowUp: at < 0 ? last : at - 1, ArrowDown: at < 0 ? last : at + 1, Home: 0, End: last }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  rows[to]?.focus();
}

/** @param {Mark} mark */
function markRow(mark) {
  return h(
    "div",
    { class: `mark ${mark.tone}` },
    h("strong", {}, mark.text),
    h("span", { class: "rule" }),
    h("span", { class: "when" }, clock(mark.time)),
  );
}

/** @param {string} id @param {StepLine} line @param {{left: number, right: number, bar: import("./attempts.js").Bar}[]} spans */
function stepRow(id, line, spans) {
  const bars = spans.map(({ left, right, bar }) => {
    const shape = bar.end === undefined ? "open" : bar.end === bar.begin ? "point" : "";
    const element = h("span", { class: `bar ${tone(bar.state)} ${shape}`, title: `${bar.state}, from ${clock(bar.begin)}` });
    element.style.left = `${left}%`;
    element.style.width = `${right - left}%`;
    return element;
  });
  const ended = line.bars.at(-1)?.end;
  const took = ended && line.bars.reduce((sum, bar) => sum + (bar.end ?? bar.begin) - bar.begin, 0);
  const state = line.aside ? "set aside" : line.state;
  const notes = [line.kind !== "plain" && line.kind !== line.id && line.kind, line.attempt > 1 && `attempt ${line.attempt}`]
    .filter(Boolean)
    .join(", ");
  return h(
    "button",
    {
      type: "button",
      class: `step${line.aside ? " aside" : ""}`,
      tabindex: "-1",
      click: () => launch(() => showStep(id, line.id, line.generation)),
    },
    h("span", { class: "what" }, name(line.id), " ", h("small", {}, notes)),
    h("span", { class: "track", "aria-hidden": "true" }, bars),
    h("span", { class: `state ${tone(state)}` }, state),
    h("span", { class: "when" }, !!took && duration(took)),
  );
}
