// A window on a workflow's history. The page never holds more than one, so that a
// workflow of any length costs the same. It follows the newest events until it is moved.
import { call } from "./api.js";
import { requestRefresh } from "./dialog.js";
import { h, sync } from "./dom.js";

/** This must equal windowSize in calls.go. */
const size = 200;

/** @param {string} label what the scrolling part is, for a screen reader */
export function eventWindow(label) {
  /** The first event to show, or 0 for the newest. */
  let from = 0;
  let moved = true;
  let loaded = "";
  /** @type {Api.Entry[]} */
  let entries = [];
  const range = h("span", { class: "muted" });
  const buttons = h("span", { class: "buttons" });
  const rows = h("div", { class: "rows", role: "group", "aria-label": label, tabindex: "0" });

  /** @param {number} to */
  function move(to) {
    from = to;
    moved = true;
    requestRefresh();
  }

  return {
    pager: h("div", { class: "pager" }, range, buttons),
    rows,
    /**
     * @param {Api.Workflow} workflow
     * @param {(entries: Api.Entry[], isNewest: boolean) => import("./dom.js").Part[]} partsOf
     */
    async refresh(workflow, partsOf) {
      const total = Number(workflow.sequence);
      const newest = Math.max(1, total - size + 1);
      const asked = from;
      const first = Math.min(asked || newest, newest);
      const last = Math.min(total, first + size - 1);
      const wanted = `${workflow.create_time} ${first} ${last}`;
      if (wanted !== loaded) {
        entries = await call("WatchWorkflow", { workflow_id: workflow.workflow_id, from_sequence: first });
        loaded = wanted;
      }
      if (asked !== from) return;

      const atEnd = rows.scrollHeight - rows.scrollTop - rows.clientHeight < 8;
      sync(rows, partsOf(entries, first === newest));
      if (!from && (moved || atEnd)) rows.scrollTop = rows.scrollHeight;
      else if (from && moved) rows.scrollTop = 0;
      moved = false;

      const text = `Events ${first.toLocaleString("en")} to ${last.toLocaleString("en")} of ${total.toLocaleString("en")}`;
      if (range.textContent !== text) range.textContent = text;
      /** @type {[string, number, boolean][]} */
      const moves = [
        ["Oldest", 1, first > 1],
        ["Earlier", Math.max(1, first - size), first > 1],
        ["Later", first + size < newest ? first + size : 0, first < newest],
        ["Newest", 0, first < newest],
      ];
      sync(
        buttons,
        moves.map(
          ([key, to, able]) =>
            total > size && {
              key,
              state: [to, able],
              build: () => h("button", { "aria-disabled": String(!able), click: () => able && move(to) }, key),
            },
        ),
      );
    },
  };
}
