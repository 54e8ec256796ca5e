// The dialog for a workflow whose code has asked for something other than what is recorded.
import { call } from "./api.js";
import { choice, confirm, noteField } from "./dialog.js";
import { h } from "./dom.js";
import { resolve } from "./step.js";
import { name, word } from "./words.js";

/** @typedef {{label: Content, detail: string, request: Api.Request<"ResolveStep">}} Answer */

/**
 * Whether a person can settle this park.
 * @param {Api.Park} park
 */
export function canResolve(park) {
  return word(park.reason) === "mismatch" && Boolean(park.step_id || park.unreached_step_id);
}

/** @param {string} workflow_id @param {Api.Park} park @param {Api.Seen} seen */
export async function resolveMismatch(workflow_id, park, seen) {
  const answers = await answersTo(workflow_id, park);
  if (answers.length === 0) return resolve(workflow_id, park.step_id);
  confirm({
    title: ["Resolve the mismatch in ", name(workflow_id)],
    verb: "Resolve",
    body: [
      h("p", { class: "callout warn" }, park.message),
      h(
        "fieldset",
        {},
        h("legend", {}, "Which is true?"),
        answers.map(({ label, detail }, i) => choice("answer", String(i), label, detail)),
      ),
      noteField("Note for the history", "note"),
    ],
    async act({ answer, note }, request_id) {
      await call("ResolveStep", { workflow_id, ...answers[Number(answer)]?.request, note, request_id, seen });
      return ["Resolved the mismatch in ", name(workflow_id)];
    },
  });
}

/**
 * Returns the ways to resolve the mismatch. If there are none, the step needs an outcome instead.
 * @param {string} workflow_id
 * @param {Api.Park} park
 * @returns {Promise<Answer[]>}
 */
async function answersTo(workflow_id, { step_id, unreached_step_id: recorded, asked }) {
  const removed = {
    label: ["The recorded ", name(recorded), " is no longer needed"],
    detail: "Its effect stands, and the workflow goes on without it.",
    request: { step_id: recorded, removed: true },
  };
  const added = {
    label: [name(step_id), " is a new step, and both are wanted"],
    detail: "It runs. If it is really the recorded step, the effect happens twice.",
    request: { step_id, new: true },
  };
  const same = { detail: "It gets the recorded outcome, and does not run." };
  if (!asked) return recorded ? [removed] : [];
  if (recorded === step_id) {
    return [added, removed, { ...same, label: "It is the same step, with another input", request: { step_id, keep: true } }];
  }
  if (recorded) {
    return [
      { ...same, label: [name(step_id), " is ", name(recorded), ", renamed"], request: { step_id, renamed_from: recorded } },
      added,
      removed,
    ];
  }

  const { step } = await call("GetStep", { workflow_id, step_id });
  if (word(step.kind) !== "plain" || !["succeeded", "failed"].includes(word(step.state))) return [];
  return [
    {
      label: "The recorded outcomes still hold",
      detail: "This step and the later ones of its name keep them, whatever their inputs.",
      request: { step_id, keep: true },
    },
    {
      label: "The work must be done again from there",
      detail: "This step and every plain step after it run again. No guarded step does.",
      request: { step_id, redo: true },
    },
  ];
}
