// One step: its values, and resolving it.
import { call, may, seenAs } from "./api.js";
import { actionBlock } from "./approval.js";
import { choice, confirm, field, noteField, onlyFor, opener, show, textBox } from "./dialog.js";
import { h } from "./dom.js";
import { failureBlock, typedValue, valueBlock } from "./value.js";
import { badge, clock, facts, name, relative, word, workflowLink } from "./words.js";

/** @param {string} workflowId @param {string} stepId @param {number} [generation] */
export async function showStep(workflowId, stepId, generation) {
  const detail = await call("GetStep", { workflow_id: workflowId, step_id: stepId, generation });
  const { step, result, error } = detail;
  const state = word(step.state);
  const asked = step.approval_id ? await call("GetApproval", { approval_id: step.approval_id }) : undefined;
  const approval = asked?.reply.approval;
  const { dialog } = show(
    name(stepId),
    [
      facts({
        State: [badge(state), step.set_aside && " set aside by a rewind"],
        Kind: word(step.kind),
        Attempt: step.attempt > 0 && String(step.attempt),
        Began: step.begin_time && clock(step.begin_time),
        Ended: step.end_time && clock(step.end_time),
        Due: step.due_time && clock(step.due_time),
        Signal: step.signal && name(step.signal),
        Child: step.child_workflow_id && workflowLink(step.child_workflow_id),
        "Idempotency key": step.idempotency_key && h("code", {}, step.idempotency_key),
      }),
      asked &&
        approval && [
          h("h3", {}, "Approval ", badge(word(approval.state))),
          approval.decided_by && h("p", {}, "By ", name(approval.decided_by), approval.reason && [": ", approval.reason]),
          actionBlock(asked),
        ],
      result && [h("h3", {}, "Result"), valueBlock(workflowId, result)],
      error && [h("h3", {}, state === "uncertain" ? "Why it is uncertain" : "Error"), failureBlock(error)],
      lateOutcome(workflowId, detail),
    ],
    may.steer() &&
      !step.set_aside &&
      (state === "uncertain" || state === "failed") &&
      opener("Resolve…", () => resolve(workflowId, stepId), "primary"),
  );
  dialog.classList.add("wide");
}

/** @param {string} workflowId @param {Api.StepDetail} detail */
function lateOutcome(workflowId, { late_outcome: late }) {
  return (
    late && [
      h("h3", {}, "What a replaced owner reported too late"),
      late.result && valueBlock(workflowId, late.result),
      late.error && failureBlock(late.error),
    ]
  );
}

/**
 * After a restore, finding nothing under a step's key proves nothing.
 * @param {Api.Workflow} workflow
 */
function backupWarning({ behind, park }) {
  return (
    behind &&
    h(
      "p",
      { class: "callout warn" },
      "This workflow was restored or salvaged, so the step may have run under another key. " +
        "Look for the effect itself, and not only for the key.",
      park && ["\n\n", park.message],
    )
  );
}

/**
 * Until the attempt's timeout has passed, the destination's "no" proves nothing.
 * @param {Api.Step} step
 */
function stillOnItsWay({ due_time: due }) {
  return due && Date.parse(due) > Date.now() && h("p", {}, "Its request may still arrive until ", clock(due), ", so look after that.");
}

/** @param {Api.Workflow} workflow @param {Api.Step} step @returns {import("./dom.js").Part} */
export function uncertainCard(workflow, step) {
  const workflowId = workflow.workflow_id;
  const build = () =>
    h(
      "article",
      { class: "card" },
      h(
        "header",
        {},
        badge("uncertain"),
        h("h3", {}, name(step.step_id), " in ", workflowLink(workflowId)),
        h("span", { class: "when" }, step.begin_time && relative(step.begin_time)),
      ),
      h("p", {}, "It may or may not have had its effect. Look at the destination for the key ", h("code", {}, step.idempotency_key), "."),
      stillOnItsWay(step),
      backupWarning(workflow),
      h(
        "footer",
        {},
        may.steer() && opener("Resolve…", () => resolve(workflowId, step.step_id), "primary"),
        opener("Details", () => showStep(workflowId, step.step_id)),
      ),
    );
  return { key: JSON.stringify([workflowId, step.step_id]), state: [step, workflow.behind, workflow.park, may.steer()], build };
}

/** @param {string} workflowId @param {string} stepId */
export async function resolve(workflowId, stepId) {
  const target = { workflow_id: workflowId, step_id: stepId };
  const [shown, { workflow }] = await Promise.all([call("GetStep", target), call("GetWorkflow", { workflow_id: workflowId })]);
  const done = h("fieldset", {}, textBox("Its result, as JSON", "result"));
  const fail = h("fieldset", {}, field("The error's message", h("input", { name: "message", required: true, autocomplete: "off" })));
  const form = confirm({
    title: ["Resolve ", name(stepId), " in ", name(workflowId)],
    verb: "Resolve",
    body: [
      facts({
        State: badge(word(shown.step.state)),
        Attempt: String(shown.step.attempt),
        "Idempotency key": h("code", {}, shown.step.idempotency_key),
      }),
      backupWarning(workflow),
      shown.error && failureBlock(shown.error),
      lateOutcome(workflowId, shown),
      h(
        "fieldset",
        {},
        h("legend", {}, "What did you find at the destination?"),
        choice("found", "done", "It happened", "The workflow goes on with the result that you give."),
        choice("found", "retry", "It did not happen", "The step runs again. If it did happen, it may happen twice."),
        choice("found", "fail", "Give it up", "The step fails, and does not run again."),
      ),
      done,
      fail,
      noteField("Note for the history", "note"),
    ],
    async act({ found, result = "", message, note }, request_id) {
      const resolution = found === "done" ? { done: typedValue(result) } : found === "retry" ? { retry: true } : { fail: { message } };
      // A later attempt, or a late report from a replaced owner, may overturn what was found.
      const current = await call("GetStep", target);
      if (JSON.stringify(current) !== JSON.stringify(shown)) {
        throw new Error("The step has changed since this dialog opened. Close it, and look again.");
      }
      await call("ResolveStep", { ...target, ...resolution, note, request_id, seen: seenAs(workflow) });
      return ["Resolved ", name(stepId)];
    },
  });
  onlyFor(form, "found", "done", done);
  onlyFor(form, "found", "fail", fail);
}
