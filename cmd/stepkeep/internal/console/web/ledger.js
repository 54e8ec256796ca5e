// The ledger: what can be trusted, and what to do next.
import { may } from "./api.js";
import { opener } from "./dialog.js";
import { h, sync } from "./dom.js";
import { rewindTo } from "./rewind.js";
import { advice } from "./steer.js";
import { showStep } from "./step.js";
import { badge, duration, facts, name, relative, word } from "./words.js";

/** @param {string} id */
export function ledgerTab(id) {
  const node = h("div", { class: "cards" });
  return {
    node,
    /** @param {Api.WorkflowDetail} _ @param {Api.Ledger} ledger */
    async refresh(_, ledger) {
      const rewindable =
        may.steer() && word(ledger.decision) !== "done" && !["completed", "canceled"].includes(word(ledger.workflow.state));
      sync(node, [
        { key: "summary", state: { ...ledger, workflow: null }, build: () => summary(ledger) },
        ...ledger.checkpoints.toReversed().map((c) => {
          const trusted = c.number === ledger.trusted?.number;
          return { key: `${c.number} ${c.name}`, state: [c, trusted, rewindable], build: () => checkpointCard(id, c, trusted, rewindable) };
        }),
      ]);
    },
  };
}

/** @param {Api.Ledger} ledger */
function summary(ledger) {
  const seconds = parseFloat(ledger.saved_time ?? "0");
  const saved = [seconds > 0 && duration(1000 * seconds), ...Object.entries(ledger.saved_spend).map(([unit, n]) => `${n} ${unit}`)];
  return h(
    "article",
    { class: "card" },
    facts({
      Decision: word(ledger.decision),
      Objective: ledger.objective,
      "Trusted checkpoint": ledger.trusted ? [`${ledger.trusted.number} `, name(ledger.trusted.name)] : "none",
      "Saved by replay": saved.filter(Boolean).join(", "),
    }),
    advice(ledger),
  );
}

/** @param {string} id @param {Api.Checkpoint} c @param {boolean} trusted @param {boolean} rewindable */
function checkpointCard(id, c, trusted, rewindable) {
  return h(
    "article",
    { class: "card" },
    h(
      "header",
      {},
      badge(c.damage ? "damaged" : word(c.state)),
      h("h3", {}, c.number ? `Checkpoint ${c.number}, ` : "", name(c.name)),
      trusted && badge("trusted", "busy"),
      h("span", { class: "when" }, c.create_time && relative(c.create_time)),
    ),
    c.damage && h("p", { class: "callout bad" }, c.damage),
    c.audited_by && h("p", {}, "Audited by ", name(c.audited_by), c.audit_reason && [": ", c.audit_reason]),
    facts(c.evidence),
    c.missing_evidence.length > 0 && h("p", {}, "It lacks this evidence: ", c.missing_evidence.join(", ")),
    c.number > 0 &&
      h(
        "footer",
        {},
        c.step_id && opener("Its state", () => showStep(id, c.step_id)),
        rewindable && opener("Rewind to here…", () => rewindTo(id, String(c.number))),
      ),
  );
}
