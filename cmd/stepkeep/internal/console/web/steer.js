// What an admin can do to a whole workflow, and what the ledger advises.
import { call, may } from "./api.js";
import { choice, confirm, field, noteField, onlyFor, opener, textBox } from "./dialog.js";
import { h } from "./dom.js";
import { canResolve, resolveMismatch } from "./mismatch.js";
import { rewind } from "./rewind.js";
import { name, word } from "./words.js";

/**
 * The buttons that the workflow's state and the caller's role allow.
 * @param {Api.Workflow} workflow
 * @param {() => Api.Seen} seen
 */
export function steerButtons(workflow, seen) {
  const state = word(workflow.state);
  const { workflow_id: id, park } = workflow;
  if (!may.steer() || state === "completed" || state === "canceled") return [];
  const halted = state === "parked" || state === "failed" || workflow.pause_requested;
  const reason = word(park?.reason ?? "");
  const canResume = (halted || workflow.behind) && reason !== "budget";
  const resumeIsNext = halted && !workflow.uncertain_steps && ["", "paused", "crash loop", "restored"].includes(reason);
  return [
    reason === "budget" && opener("Raise the budget…", () => raiseBudget(workflow, seen()), "primary"),
    canResume && opener("Resume…", () => resume(workflow, seen()), resumeIsNext ? "primary" : ""),
    park && canResolve(park) && opener("Resolve…", () => resolveMismatch(id, park, seen())),
    !halted && opener("Pause…", () => pause(id, seen())),
    workflow.checkpoint > 0 && opener("Rewind…", () => rewind(id)),
    state !== "failed" && opener("Cancel…", () => cancel(id, seen())),
  ];
}

/** @param {Api.Ledger} ledger */
export function advice({ reason, next_command }) {
  return [
    h("p", { class: "reason" }, reason),
    next_command && !reason.endsWith(next_command) && h("p", {}, h("span", { class: "muted" }, "Next: "), h("code", {}, next_command)),
  ];
}

/** @param {Api.Workflow} workflow @param {Api.Seen} seen */
function resume({ workflow_id, state, park, behind }, seen) {
  const steps = h("fieldset", {}, textBox("Their IDs, one on each line", "steps"));
  const form = confirm({
    title: ["Resume ", name(workflow_id)],
    verb: "Resume",
    body: [
      park && h("p", { class: "callout warn" }, park.message),
      h("p", {}, "It keeps every recorded result, and goes on when its agent or a worker next takes it."),
      word(state) === "failed" &&
        h(
          "fieldset",
          {},
          h("legend", {}, "Which failed steps run again?"),
          choice("rearm", "last", "Those whose error ended it"),
          choice("rearm", "named", "Those that I name"),
          choice("rearm", "none", "None", "The code sees the same errors again."),
        ),
      steps,
      behind &&
        h(
          "fieldset",
          {},
          h("legend", {}, "It was restored or salvaged. Has it done more since?"),
          choice("backup", "behind", "It may have", "Each guarded step is first taken as uncertain."),
          choice(
            "backup",
            "caught up",
            "No, its history is complete",
            "Guarded steps run unchecked. If this is wrong, they may happen twice.",
          ),
        ),
    ],
    async act({ rearm, steps = "", backup }, request_id) {
      const step_ids = steps.split(/\r?\n/).filter(Boolean);
      await call("ResumeWorkflow", {
        workflow_id,
        step_ids,
        keep_failures: rearm === "none",
        caught_up: backup === "caught up",
        request_id,
        seen,
      });
      return ["Resumed ", name(workflow_id)];
    },
  });
  onlyFor(form, "rearm", "named", steps);
}

/** @param {Api.Workflow} workflow @param {Api.Seen} seen */
function raiseBudget({ workflow_id, spent, budgets }, seen) {
  const used = new Map(Object.entries(spent));
  const units = Object.entries(budgets).filter(([unit, limit]) => (used.get(unit) ?? 0) >= limit);
  confirm({
    title: ["Raise the budget of ", name(workflow_id)],
    verb: "Raise",
    body: units.map(([unit, limit], i) =>
      field(
        ["The new limit for ", name(unit), `, of which it has spent ${used.get(unit) ?? 0} of ${limit}`],
        h("input", { type: "number", name: `limit-${i}`, min: String(used.get(unit) ?? 0), step: "any", required: true }),
      ),
    ),
    async act(fields) {
      for (const [i, [unit]] of units.entries()) await call("SetBudget", { workflow_id, unit, limit: Number(fields[`limit-${i}`]), seen });
      return ["Raised the budget of ", name(workflow_id)];
    },
  });
}

/** @param {string} workflow_id @param {Api.Seen} seen */
function pause(workflow_id, seen) {
  confirm({
    title: ["Pause ", name(workflow_id)],
    verb: "Pause",
    body: h("p", {}, "It parks at its next step, until it is resumed."),
    async act() {
      await call("PauseWorkflow", { workflow_id, seen });
      return ["Asked ", name(workflow_id), " to pause"];
    },
  });
}

/** @param {string} workflow_id @param {Api.Seen} seen */
function cancel(workflow_id, seen) {
  confirm({
    title: ["Cancel ", name(workflow_id)],
    verb: "Cancel the workflow",
    danger: true,
    body: [
      h("p", { class: "callout bad" }, "This is final: it can never be resumed. Its running steps are stopped, and no effect is undone."),
      noteField("Reason", "reason"),
    ],
    async act({ reason }) {
      await call("CancelWorkflow", { workflow_id, reason, seen });
      return ["Canceled ", name(workflow_id)];
    },
  });
}
