// One workflow: where it stands, what it needs, and a tab for each way to look at it.
import { call, may, seenAs } from "./api.js";
import { approvalCards } from "./approval.js";
import { h, sync } from "./dom.js";
import { ledgerTab } from "./ledger.js";
import { advice, steerButtons } from "./steer.js";
import { uncertainCard } from "./step.js";
import { timelineTab } from "./timeline.js";
import { failureBlock, valueBlock } from "./value.js";
import { eventWindow } from "./window.js";
import { badge, clock, facts, labels, name, progress, relative, word, workflowAddress, workflowLink } from "./words.js";

/** @typedef {{node: HTMLElement, refresh(detail: Api.WorkflowDetail, ledger: Api.Ledger): Promise<void>}} Tab */

/** @type {[string, (id: string) => Tab][]} */
const tabs = [
  ["Timeline", timelineTab],
  ["Ledger", ledgerTab],
  ["Values", valuesTab],
  ["History", historyTab],
];

/** @param {URLSearchParams} query @returns {View} */
export function workflowView(query) {
  const id = query.get("id") ?? "";
  const [chosen, makeTab] = tabs.find(([title]) => title.toLowerCase() === query.get("tab")) ?? ["Timeline", timelineTab];
  const tab = makeTab(id);
  const cardsOf = approvalCards();
  const state = h("span");
  const buttons = h("div", { class: "steer" });
  const standing = h("div");
  const needs = h("div", { class: "cards" });

  /**
   * The workflow as it was last read. The buttons use it, since most changes do not rebuild them.
   * @type {Api.Workflow}
   */
  let shown;

  async function refresh() {
    const [detail, ledger] = await Promise.all([call("GetWorkflow", { workflow_id: id }), call("GetLedger", { workflow_id: id })]);
    const { workflow: w } = detail;
    const approvals = await cardsOf(ledger.open_approvals);
    const decision = word(ledger.decision);
    shown = w;
    sync(state, [{ key: "state", state: w.state, build: () => badge(word(w.state)) }]);
    sync(buttons, [
      {
        key: "buttons",
        state: [w.state, w.park, w.pause_requested, w.behind, w.checkpoint > 0, w.uncertain_steps, may.steer()],
        build: () =>
          h(
            "span",
            { class: "buttons" },
            steerButtons(w, () => seenAs(shown)),
          ),
      },
    ]);
    sync(standing, [{ key: "facts", state: w, build: () => summary(w) }]);
    sync(needs, [
      (decision === "needs person" || decision === "reverify") && {
        key: "advice",
        state: [ledger.reason, ledger.next_command],
        build: () => h("div", { class: "callout warn" }, advice(ledger)),
      },
      ...ledger.uncertain_steps.map((step) => uncertainCard(w, step)),
      ...approvals,
    ]);
    await tab.refresh(detail, ledger);
  }

  const nav = h(
    "nav",
    { class: "tabs", "aria-label": "Views of this workflow" },
    tabs.map(([title]) =>
      h("a", { id: `tab-${title}`, href: workflowAddress(id, title.toLowerCase()), "aria-current": title === chosen && "page" }, title),
    ),
  );
  const node = h("div", {}, h("header", { class: "heading" }, h("h1", {}, name(id)), state, buttons), standing, needs, nav, tab.node);
  return { title: "Workflow", node, refresh };
}

/** @param {Api.Workflow} w */
function summary(w) {
  const units = Object.keys({ ...w.budgets, ...w.spent });
  return facts({
    Name: w.name && name(w.name),
    Version: w.version && name(w.version),
    Progress: w.progress && [progress(w), " ", h("span", { class: "muted" }, w.progress.note)],
    Steps: w.steps.toLocaleString("en"),
    Crashes: w.crashes > 0 && String(w.crashes),
    Rewinds: w.generation > 0 && String(w.generation),
    Spent: units.map((unit) => `${w.spent[unit] ?? 0}${Object.hasOwn(w.budgets, unit) ? ` of ${w.budgets[unit]}` : ""} ${unit}`).join(", "),
    Owner: w.owner ? name(w.owner) : w.no_worker && "no worker serves it",
    Pause: w.pause_requested && "at its next step",
    Parent: w.parent_workflow_id && workflowLink(w.parent_workflow_id),
    "Fork of": w.forked_from && workflowLink(w.forked_from),
    Labels: Object.keys(w.labels).length > 0 && labels(w),
    Updated: relative(w.update_time),
  });
}

/** @param {string} id @returns {Tab} */
function valuesTab(id) {
  const node = h("div", { class: "cards" });
  /** @param {string} key @param {unknown} state @param {() => Content} content */
  const card = (key, state, content) => ({ key, state, build: () => h("article", { class: "card" }, h("h3", {}, key), content()) });
  return {
    node,
    async refresh({ input, result, error }) {
      sync(node, [
        card("Input", input, () => (input ? valueBlock(id, input) : h("p", { class: "muted" }, "It has none."))),
        result && card("Result", result, () => valueBlock(id, result)),
        error && card("Error", error, () => failureBlock(error)),
        { key: "steps", build: () => h("p", { class: "muted" }, "For the values of a step, open it in the timeline.") },
      ]);
    },
  };
}

/** @returns {Tab} */
function historyTab() {
  const events = eventWindow("Events");
  /** @param {Api.Entry} entry */
  const row = ({ event, text }) =>
    h(
      "div",
      { class: "event" },
      h("span", { class: "when" }, event.sequence),
      h("span", { class: "when" }, clock(event.time)),
      name(event.actor),
      h("span", {}, text),
    );
  return {
    node: h("div", { class: "panel" }, events.pager, events.rows),
    refresh: ({ workflow }) =>
      events.refresh(workflow, (entries) =>
        entries.map((entry) => ({ key: entry.event.sequence, state: entry.event.time, build: () => row(entry) })),
      ),
  };
}
