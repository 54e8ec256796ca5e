// The first page: what needs a person.
import { call, list, may, refusal, seenAs } from "./api.js";
import { approvalCards } from "./approval.js";
import { opener, requestRefresh } from "./dialog.js";
import { h, sync } from "./dom.js";
import { extraEffectCard } from "./extra.js";
import { advice, steerButtons } from "./steer.js";
import { uncertainCard } from "./step.js";
import { badge, damagePart, errorPart, relative, word, workflowLink } from "./words.js";

/** How many approvals, and how many parked workflows, are shown before a person asks for more. */
const batch = 20;

// A workflow with an uncertain step parks only when it is next opened, and no list has those that
// have not parked yet. So the page scans the newest workflows of these states from time to time.
const unparkedStates = ["PENDING", "WAITING", "FAILED", "CANCELED"];
const scanDepth = 250;
const scanInterval = 10e3;

/** @param {string} state @param {number} wanted */
function inState(state, wanted) {
  return list("ListWorkflows", { state: `WORKFLOW_STATE_${state}` }, (page) => page.workflows, wanted);
}

/** @param {string} title */
function section(title) {
  const tally = h("span", { class: "tally" });
  const cards = h("div", { class: "cards" });
  const node = h("section", { hidden: true }, h("h2", {}, title, tally), cards);
  return {
    node,
    /** @param {import("./dom.js").Part[]} parts @param {false | (() => void)} more */
    set(parts, more) {
      node.hidden = parts.length === 0 && !more;
      tally.textContent = `${parts.length}${more ? "+" : ""}`;
      sync(cards, [
        ...parts,
        more && {
          key: "more",
          build: () =>
            opener("Show more", () => {
              more();
              requestRefresh();
            }),
        },
      ]);
    },
  };
}

/** @returns {View} */
export function inboxView() {
  const approvals = section("Approvals");
  const uncertain = section("Uncertain steps");
  const parked = section("Parked workflows");
  const extra = section("Extra effects");
  const remarks = h("div");
  const cardsOf = approvalCards();
  let extraWanted = batch;
  let approvalsWanted = batch;
  let parkedWanted = batch;
  let unparkedWanted = batch;
  let scannedAt = -Infinity;
  let scannedAll = true;
  /** @type {Api.Workflow[]} */
  let unparked = [];
  /** @type {Map<string, Api.Ledger>} */
  let ledgers = new Map();

  async function scan() {
    const found = await Promise.all(unparkedStates.map((state) => inState(state, scanDepth)));
    unparked = found.flatMap(({ items }) => items).filter((w) => w.uncertain_steps > 0);
    scannedAll = found.every(({ next }) => !next);
    scannedAt = performance.now();
  }

  /** @param {Api.Workflow} workflow */
  function ledgerOf({ workflow_id, sequence, create_time, park }) {
    // Only the summaries of parked workflows are read on every refresh, so only their ledgers can be reused.
    const known = park && ledgers.get(workflow_id);
    if (known?.workflow.sequence === sequence && known.workflow.create_time === create_time) return known;
    return call("GetLedger", { workflow_id }).catch(refusal);
  }

  async function refresh() {
    const [repeated, pending, halted] = await Promise.all([
      list("ListWorkflows", { extra_effects: true }, (page) => page.workflows, extraWanted),
      list("ListApprovals", {}, (page) => page.approvals, approvalsWanted),
      inState("PARKED", parkedWanted),
      performance.now() - scannedAt > scanInterval && scan(),
    ]);
    const troubled = [...halted.items, ...unparked.slice(0, unparkedWanted), ...repeated.items];
    const [cards, read] = await Promise.all([cardsOf(pending.items), Promise.all(troubled.map(ledgerOf))]);
    ledgers = new Map(read.filter((ledger) => "workflow" in ledger).map((ledger) => [ledger.workflow.workflow_id, ledger]));
    const all = [...ledgers.values()];
    const steps = all.flatMap((ledger) => ledger.uncertain_steps.map((step) => uncertainCard(ledger.workflow, step)));
    const others = all.filter(
      ({ workflow: { park }, uncertain_steps }) => park && (word(park.reason) !== "uncertain" || uncertain_steps.length === 0),
    );

    const effects = all.flatMap((ledger) => ledger.extra_effects.map((effect) => extraEffectCard(ledger.workflow, effect)));
    extra.set(effects, !!repeated.next && (() => (extraWanted += batch)));
    approvals.set(cards, !!pending.next && (() => (approvalsWanted += batch)));
    uncertain.set(steps, unparked.length > unparkedWanted && (() => (unparkedWanted += batch)));
    parked.set(others.map(parkedCard), !!halted.next && (() => (parkedWanted += batch)));
    sync(remarks, [
      damagePart([...new Set([...pending.damaged, ...halted.damaged, ...repeated.damaged])]),
      ...read.filter((ledger) => ledger instanceof Error).map(errorPart),
      [extra, approvals, uncertain, parked].every(({ node }) => node.hidden) && { key: "empty", build: empty },
      !scannedAll && {
        key: "depth",
        build: () =>
          h(
            "p",
            { class: "muted remark" },
            `Among workflows that are not parked, only the newest ${scanDepth} of each state were searched for uncertain steps.`,
          ),
      },
    ]);
  }

  return {
    title: "Needs you",
    refresh,
    node: h("div", {}, h("h1", {}, "Needs you"), extra.node, approvals.node, uncertain.node, parked.node, remarks),
  };
}

function empty() {
  return h(
    "div",
    { class: "empty" },
    h("strong", {}, "Nothing needs you"),
    h(
      "p",
      {},
      "Approvals, uncertain steps, extra effects and parked workflows appear here. ",
      h("a", { href: "#/workflows" }, "See all workflows"),
    ),
  );
}

/** @param {Api.Ledger} ledger @returns {import("./dom.js").Part} */
function parkedCard(ledger) {
  const { workflow } = ledger;
  const build = () =>
    h(
      "article",
      { class: "card" },
      h(
        "header",
        {},
        badge(word(workflow.park?.reason ?? ""), "warn"),
        h("h3", {}, workflowLink(workflow.workflow_id)),
        h("span", { class: "when" }, relative(workflow.update_time)),
      ),
      advice(ledger),
      h(
        "footer",
        {},
        steerButtons(workflow, () => seenAs(workflow)),
      ),
    );
  return { key: workflow.workflow_id, state: [workflow, may.steer()], build };
}
