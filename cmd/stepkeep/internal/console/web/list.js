// The list of workflows. Its filters live in the address, so that Back returns to them.
import { list } from "./api.js";
import { field, requestRefresh } from "./dialog.js";
import { h, sync } from "./dom.js";
import { badge, damagePart, labels, name, progress, relative, word, workflowLink } from "./words.js";

const pageSize = 50;
const states = ["running", "pending", "waiting", "parked", "completed", "failed", "canceled"];

/** @param {URLSearchParams} query */
function requestOf(query) {
  const text = (/** @type {string} */ key) => query.get(key)?.trim() ?? "";
  const [key = "", ...value] = text("label").split("=");
  return {
    id_contains: text("id"),
    name: text("name"),
    state: states.includes(text("state")) ? `WORKFLOW_STATE_${text("state").toUpperCase()}` : undefined,
    labels: key ? { [key]: value.join("=") } : {},
  };
}

/** @param {URLSearchParams} query @returns {View} */
export function listView(query) {
  /** The token of each page that was visited. The last is that of the current page. */
  let pageTokens = [""];
  const input = (/** @type {string} */ key, placeholder = "") =>
    h("input", { type: "search", name: key, value: query.get(key) ?? "", placeholder, autocomplete: "off", autocapitalize: "off" });
  const filters = h(
    "form",
    { class: "filters", role: "search", input: filter, submit: (event) => event.preventDefault() },
    field("ID contains", input("id")),
    field(
      "State",
      h(
        "select",
        { name: "state" },
        h("option", { value: "" }, "any"),
        states.map((s) => h("option", { selected: s === query.get("state") }, s)),
      ),
    ),
    field("Name", input("name")),
    field("Label", input("label", "key=value")),
  );
  const rows = h("tbody");
  const below = h("div");

  function filter() {
    query = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value).map(([key, value]) => [key, String(value)]));
    history.replaceState(null, "", `#/workflows?${query}`);
    turn([""]);
  }

  /** @param {string[]} to */
  function turn(to) {
    pageTokens = to;
    requestRefresh();
  }

  async function refresh() {
    const asked = pageTokens;
    const { items, damaged, next } = await list("ListWorkflows", requestOf(query), (page) => page.workflows, pageSize, asked.at(-1));
    if (asked !== pageTokens) return;
    sync(
      rows,
      items.map((workflow) => ({ key: workflow.workflow_id, state: workflow, build: () => row(workflow) })),
    );
    let nothing = query.size ? "No workflow matches." : "There are no workflows yet.";
    if (next) nothing = "None matches so far. Older ones are still to be searched.";
    sync(below, [
      damagePart(damaged),
      items.length === 0 && { key: "empty", state: nothing, build: () => h("p", { class: "empty" }, nothing) },
      (!!next || asked.length > 1) && {
        key: "pager",
        state: [asked, next],
        build: () =>
          h(
            "div",
            { class: "pager" },
            h("button", { disabled: asked.length === 1, click: () => turn(asked.slice(0, -1)) }, "Newer"),
            h("button", { disabled: !next, click: () => turn([...asked, next]) }, "Older"),
          ),
      },
    ]);
  }

  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      ["Workflow", "State", "Name", "Progress", "Steps", "Updated"].map((title) => h("th", { scope: "col" }, title)),
    ),
  );
  return {
    title: "Workflows",
    refresh,
    node: h(
      "div",
      {},
      h("h1", {}, "Workflows"),
      filters,
      h("div", { class: "panel" }, h("table", { class: "workflows" }, head, rows)),
      below,
    ),
  };
}

/** @param {Api.Workflow} workflow */
function row(workflow) {
  return h(
    "tr",
    {},
    h("td", {}, workflowLink(workflow.workflow_id), " ", labels(workflow)),
    h("td", {}, badge(word(workflow.state)), workflow.uncertain_steps > 0 && [" ", badge("uncertain")]),
    h("td", {}, name(workflow.name)),
    h("td", {}, progress(workflow)),
    h("td", {}, workflow.steps.toLocaleString("en")),
    h("td", { class: "when" }, relative(workflow.update_time)),
  );
}
