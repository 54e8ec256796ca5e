// An extra effect: one that a replaced owner had after the workflow had gone on without it.
import { call, may, seenAs } from "./api.js";
import { confirm, noteField, opener } from "./dialog.js";
import { h } from "./dom.js";
import { showStep } from "./step.js";
import { badge, name, relative, workflowLink } from "./words.js";

/** @param {Api.Workflow} workflow @param {Api.ExtraEffect} effect @returns {import("./dom.js").Part} */
export function extraEffectCard(workflow, effect) {
  const workflowId = workflow.workflow_id;
  const build = () =>
    h(
      "article",
      { class: "card" },
      h(
        "header",
        {},
        badge("extra effect", "bad"),
        h("h3", {}, name(effect.step_id), " in ", workflowLink(workflowId)),
        h("span", { class: "when" }, relative(effect.time)),
      ),
      h(
        "p",
        {},
        `Attempt ${effect.attempt} succeeded after it was taken not to have, so the effect may have happened twice. `,
        "Put that right at the destination, under the key ",
        h("code", {}, effect.idempotency_key),
        ".",
      ),
      h(
        "footer",
        {},
        may.steer() && opener("Acknowledge…", () => acknowledge(workflow, effect), "primary"),
        opener("Details", () => showStep(workflowId, effect.step_id, effect.generation)),
      ),
    );
  return { key: JSON.stringify([workflowId, effect.sequence]), state: [effect, workflow.sequence, may.steer()], build };
}

/** @param {Api.Workflow} workflow @param {Api.ExtraEffect} effect */
function acknowledge(workflow, { step_id }) {
  confirm({
    title: ["Acknowledge ", name(step_id), " in ", name(workflow.workflow_id)],
    verb: "Acknowledge",
    body: [
      h("p", {}, "This records that every extra effect of the step has been dealt with. It undoes nothing."),
      noteField("Note for the history", "note"),
    ],
    async act({ note }, request_id) {
      await call("ResolveStep", {
        workflow_id: workflow.workflow_id,
        step_id,
        acknowledge: true,
        note,
        request_id,
        seen: seenAs(workflow),
      });
      return ["Acknowledged ", name(step_id)];
    },
  });
}
